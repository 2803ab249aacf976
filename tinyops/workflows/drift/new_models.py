"""A refit learns from recent checkpoints, which are kept, chosen, and asked every item here."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any

import pandas as pd

from tinyops.answering.asker import Asker
from tinyops.answering.grading import Grading
from tinyops.bank.bank import Bank
from tinyops.checkpoints.holding import Holding
from tinyops.checkpoints.locate import Source
from tinyops.cluster.model import WorkerModel
from tinyops.cluster.sharing import WorkerSharing
from tinyops.errors import CheckpointError
from tinyops.progress import log, task
from tinyops.records import Answer
from tinyops.settings import Settings
from tinyops.tracking.record import Record
from tinyops.tracking.run_log import IN_TRAINING, RunLog
from tinyops.workflows.banks.full_results import labels_of
from tinyops.workflows.banks.prepare import PreparedBank
from tinyops.workflows.evaluate.publish import publish
from tinyops.workflows.evaluate.summarise import summarise
from tinyops.workflows.evaluate.transcript import Place, Transcript
from tinyops.workflows.saves import is_unchanged
from tinyops.workflows.services import Services
from tinyops.workflows.sources import find_source

MOST_CHECKPOINTS = 8
MOST_STORED = 8
"""The most full evaluations that are taken from one run."""
ITEMS_PER_TURN = 256


def kept_for_refit(folder: Path, run_id: str, settings: Settings) -> Holding:
    """Return the place where a run's checkpoints are kept from deletion until a refit has used them."""
    return Holding(folder, f"refit-{settings.series}-{run_id}", settings.held_gb)


@dataclass(frozen=True)
class NewModels:
    """The checkpoints that a refit will learn from."""

    stored: Sequence[Record]
    """Full evaluations that MLflow has already."""
    to_ask: Sequence[tuple[Record, Source]]

    def __len__(self) -> int:
        return len(self.stored) + len(self.to_ask)


def choose_models(
    services: Services, bank: Bank, first_steps: dict[RunLog, int], others: Sequence[RunLog]
) -> NewModels:
    """Take the newest checkpoints of each run in turn, from its first step on, until the item budget is spent."""
    full = (one.record(claim) for one in (*first_steps, *others) for claim in one.claims("full")[-MOST_STORED:])
    stored = {record.origin.fingerprint: record for record in full if _is_new(bank, record)}
    by_run = (_available(services, bank, run_log, first, set(stored)) for run_log, first in first_steps.items())
    count = min(MOST_CHECKPOINTS, services.settings.refit_items // len(bank.items))
    chosen = islice(filter(None, chain.from_iterable(zip_longest(*by_run))), count)
    return NewModels(list(stored.values()), list({pair[0].origin.fingerprint: pair for pair in chosen}.values()))


def responses_of(
    services: Services, bank: Bank, models: NewModels, prepared: PreparedBank | None, sharing: WorkerSharing
) -> pd.DataFrame:
    """Return the models' answers to the bank's items. `prepared` is needed only if there are checkpoints to ask."""
    rows: list[dict[str, Any]] = [
        labels_of(record) | {item: record.result.answers.get(item) for item in bank.column_of}
        for record in models.stored
    ]
    for record, source in models.to_ask:
        assert prepared
        try:
            items = [item for item in bank.column_of if item in prepared.bank.column_of]
            answers = _ask_all(services, prepared, items, record, source, sharing)
        except CheckpointError as error:
            log.warning("The refit goes on without step %d: %s", record.step, error)
            continue
        scores = {answer.item_id: answer.score for answer in answers}
        rows.append(labels_of(record) | scores)
        if record.bank.grades_like(prepared.identity) and len(scores) == len(prepared.bank.items):
            transcript = Transcript(
                record.origin, Place(record.run_id, record.step, record.stamp), answers, full=answers
            )
            publish(services, prepared, transcript, summarise(prepared.bank, transcript), ["full"])
            services.outbox.send(record.run_id)
    return pd.DataFrame(rows)


def _is_new(bank: Bank, record: Record) -> bool:
    """Return whether the record is of a model that the bank lacks, and was asked under the bank's protocols."""
    found = record.result
    alike = all(name in found and "other_protocol" not in found[name].flags for name in bank.scenarios)
    return alike and labels_of(record)["model"] not in bank.models


def _available(
    services: Services, bank: Bank, run_log: RunLog, first: int, known: set[str]
) -> Iterator[tuple[Record, Source]]:
    """Yield the run's checkpoints that still exist, newest first. Old ones are seldom kept, so few are tried."""
    claims = [claim for claim in run_log.current_claims().values() if claim.step >= first]
    saves = {step: save.path for step, save in run_log.saves().items() if step >= first and is_unchanged(save)}
    claims = [claim for claim in claims if claim.stamp != IN_TRAINING or claim.step in saves]
    for claim in claims[::-1][: 2 * MOST_CHECKPOINTS]:
        if claim.fingerprint in known or not _is_new(bank, record := run_log.record(claim)):
            continue
        name = saves.get(claim.step, record.origin.checkpoint)
        kept = kept_for_refit(Path(name).parent, record.run_id, services.settings).held()
        places = (saved.place for saved in kept if (saved.step, saved.stamp) == (claim.step, claim.stamp))
        place = next(places, name)
        # Deleted. On a cluster, `find_source` would leave that for a worker to find, at the cost of a slot.
        if Path(place).is_absolute() and Path(place).parent.is_dir() and not Path(place).exists():
            continue
        with contextlib.suppress(CheckpointError):
            yield record, find_source(services, place)


def _ask_all(
    services: Services, prepared: PreparedBank, items: list[str], record: Record, source: Source, sharing: WorkerSharing
) -> list[Answer]:
    answers: list[Answer] = []
    with task(f"Step {record.step} in full", len(items)) as advance:
        while len(answers) < len(items):
            with sharing.spare(), services.pool.worker() as worker:
                model = WorkerModel(worker, source)
                if record.stamp != IN_TRAINING and model.origin.fingerprint != record.origin.fingerprint:
                    raise CheckpointError(f"{source.name} holds other weights than those that were scored.")
                asker = Asker(model, prepared.prompt_for, Grading(services.settings), advance)
                for start in range(len(answers), len(items), ITEMS_PER_TURN):
                    asker.ask(items[start : start + ITEMS_PER_TURN])
                    if sharing.wanted:
                        break
            answers += asker.answers
    return answers
