"""The `--full` evaluations in MLflow can serve as reference models' responses."""

from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from typing import Any

import pandas as pd

from tinyops.errors import InputError
from tinyops.progress import log
from tinyops.readers.tables import Source
from tinyops.tracking.record import Record
from tinyops.workflows.banks.prepare import PreparedBank
from tinyops.workflows.services import Services

SCHEMES = ("runs:/", "experiments:/")


def response_sources(services: Services, refs: Sequence[str], prepared: Callable[[], PreparedBank]) -> list[Source]:
    """Return the files among `refs`, and a table of the full evaluations in the runs and experiments among them."""
    stored = [ref for ref in refs if ref.startswith(SCHEMES)]
    files: list[Source] = [ref for ref in refs if ref not in stored]
    return [*files, _full_responses(services, stored, prepared())] if stored else files


def _full_responses(services: Services, refs: Sequence[str], prepared: PreparedBank) -> pd.DataFrame:
    """Return a row of scores for each set of weights that was asked the bank's very prompts."""
    rows: dict[str, dict[str, Any]] = {}
    skipped = 0
    for run_id in dict.fromkeys(run_id for ref in refs for run_id in _run_ids(services, ref)):
        run_log = services.run_log(run_id)
        for record in run_log.records("full"):
            same = record.bank.has_protocols_of(prepared.identity) and {
                answer.item_id for answer in filter(prepared.would_ask, run_log.answers(record))
            }
            if same:
                scores = {item: score for item, score in record.result.answers.items() if item in same}
                rows.setdefault(record.origin.fingerprint, labels_of(record) | scores)
            skipped += not same
    other = f"{skipped} full evaluations are of other items or under another protocol"
    if not rows:
        raise InputError(
            f"{', '.join(refs)} holds nothing to fit to ({other}). Run `tinyops eval --full` with these options."
        )
    if skipped:
        log.warning("%s, and are left out.", other)
    return pd.DataFrame(rows.values())


def _run_ids(services: Services, ref: str) -> Iterator[str]:
    kind, _, name = ref.partition(":/")
    yield from [name.strip("/")] if kind == "runs" else services.store.run_ids(name)


def labels_of(record: Record) -> dict[str, Any]:
    """Return the model's name, date, run and step, as a table of responses has them."""
    return {
        "model": f"{record.origin.checkpoint.rstrip('/').rpartition('/')[2]} {record.origin.fingerprint[:8]}",
        "date": datetime.fromtimestamp(record.time / 1000, UTC).date().isoformat(),
        "run": record.run_id,
        "step": record.step,
    }
