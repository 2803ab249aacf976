"""A checkpoint is scored in three steps: `collect_answers` from a model, `summarise` them, and `publish`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import PurePath
from time import perf_counter
from typing import Any

import xxhash

from tinyops.answering.asker import Asker, Model, Trial
from tinyops.answering.grading import Grading
from tinyops.bank.bank import Bank
from tinyops.checkpoints.locate import Source
from tinyops.errors import PASSING_FAULTS, InputError, LoginError
from tinyops.procedures.history.estimator import RunEstimator
from tinyops.procedures.history.step import Step
from tinyops.procedures.measure.sampling import measure_sampled
from tinyops.progress import log, task
from tinyops.records import Ask, Evidence, Origin
from tinyops.results import Result
from tinyops.settings import Settings
from tinyops.workflows.banks.prepare import PreparedBank
from tinyops.workflows.evaluate.publish import publish
from tinyops.workflows.evaluate.run_history import RunHistory
from tinyops.workflows.evaluate.summarise import Evaluation, step_of, summarise
from tinyops.workflows.evaluate.transcript import Place, Transcript, answers_to
from tinyops.workflows.models import Models
from tinyops.workflows.services import Services
from tinyops.workflows.webhook import announce_fall


@dataclass(frozen=True)
class Effort:
    """How much to ask beyond the bank's anchors."""

    full: bool = False
    samples: int = 1
    width: float | None = None
    """With samples, the Bayes@N interval at which to stop sampling. Else the estimate's interval to ask for."""


@dataclass(frozen=True)
class Scoring:
    """The scoring of any number of checkpoints with one bank."""

    services: Services
    prepared: PreparedBank
    effort: Effort = Effort()
    _histories: dict[str, RunHistory] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        if self.effort.samples > 1 and not self.prepared.bank.sampled_scenarios:
            raise InputError("--samples needs a protocol that samples. Set `temperature` above 0 in its scoring.")

    def score(self, source: Source, place_of: Callable[[Origin], Place]) -> Evaluation:
        """Score a checkpoint or a hosted model. `place_of` is called once it is open."""
        start, models = perf_counter(), Models(self.services, self.prepared.bank.protocols.values())
        with task(PurePath(source.name).name, self.most_answers) as advance, models:
            model = models.open(source)
            transcript = self.collect_answers(model, place_of(model.origin), advance)
            transcript = replace(transcript, seconds=model.seconds)
        evaluation = self.conclude(transcript)
        return replace(evaluation, seconds={**evaluation.seconds, "total": perf_counter() - start})

    def collect_answers(self, model: Model, place: Place, advance: Callable[[int], None]) -> Transcript:
        """Ask any model the items that the bank picks. `advance` is told how many answers have come."""
        settings, effort, bank = self.services.settings, self.effort, self.prepared.bank
        asker = Asker(model, self.prepared.prompt_for, grading := Grading(settings), advance)
        long, sampled, picked = bank.long_scenarios(settings.long_output), bank.sampled_scenarios, set[Trial]()

        def in_trial(item: str, trial: int) -> Trial:
            # A protocol that does not sample gives every trial the first one's answer.
            return item, trial if bank.item(item).scenario in sampled else 0

        def prefetch(item_ids: Sequence[str]) -> None:
            # Under a width, each trial decides whether there is another.
            trials = range(1 if effort.width else effort.samples)
            asker.prefetch(in_trial(item, trial) for trial in trials for item in item_ids)

        def ask(item_ids: Sequence[str], trial: int) -> list[Evidence]:
            prefetch(item_ids)
            picked.update(trials := [in_trial(item, trial) for item in item_ids])
            return asker.ask_trials(trials)

        if effort.full:  # the bank's picks then wait for nothing
            prefetch([item.item_id for item in bank.items])
        width: dict[str, Any] = {"sample_width" if effort.samples > 1 else "width": effort.width}
        seed = audit_seed(settings, model.origin)
        others: dict[int, Step] = {}
        if settings.history and not (place.is_alone or effort.width):
            others, looks = self.history(place.run_id).around(place.step, model.origin.fingerprint)
            along_run = partial(self._ask_along_run, place.step, others, looks, seed)
            asked = measure_sampled(bank, ask, effort.samples, measure=along_run, one_round=long)[0]
        else:
            asked = measure_sampled(
                bank, ask, effort.samples, audit=settings.audit, seed=seed, one_round=long, **width
            )[0]
        # With more trials a bank may pick other items, and those that it has dropped do not count.
        counted = [one for one in asker.answers if (one.item_id, one.trial) in picked]
        counted = [one for one in counted if one.item_id in asked.answers or one.failure]
        if effort.full:
            measure_sampled(bank, ask, effort.samples, full=True)
        opening, full = answers_to(asked.opening, counted), asker.answers if effort.full else ()
        transcript = Transcript(
            model.origin, place, counted, asked.audit, opening, full, effort.samples > 1, grading.counts
        )
        return replace(transcript, design=asked.design, others=others, work=dict(model.work))

    def record(self, transcript: Transcript) -> Evaluation:
        """Summarise a transcript, and put its records in the outbox."""
        evaluation = summarise(self.prepared.bank, transcript)
        publish(self.services, self.prepared, transcript, evaluation)
        if evaluation.design:
            measured = step_of(self.prepared.bank, transcript.answers, evaluation.design)
            self.history(evaluation.run_id).add(evaluation.step, evaluation.origin.fingerprint, measured)
        for fall in evaluation.falls:
            log.warning("At step %d, %s.", fall.step, fall)
        return evaluation

    def conclude(self, transcript: Transcript) -> Evaluation:
        """Record a transcript, and send the result. In an outage it stays in the outbox."""
        evaluation = self.record(transcript)
        for fall in evaluation.falls:
            announce_fall(self.services.settings, evaluation.run_id, fall)
        try:
            self.services.outbox.send(evaluation.run_id)
        except PASSING_FAULTS as error:
            if isinstance(error, LoginError):
                raise
        return evaluation

    def history(self, run_id: str) -> RunHistory:
        """Return the run's other steps, as far as this process knows them."""
        return self._histories.setdefault(run_id, RunHistory(self.prepared.bank, self.services.run_log(run_id)))

    def _ask_along_run(
        self, step: int, others: Mapping[int, Step], looks: int, seed: int, bank: Bank, ask: Ask, **options: Any
    ) -> Result:
        """Ask as the run's history calls for. Only the answers and the design of what is returned count."""
        settings = self.services.settings
        estimator = RunEstimator(bank, settings.seed, settings.audit, settings.baseline_items)
        measured = estimator.ask(ask, step, others, seed, **options)
        design = replace(measured.design, looks=looks)
        return replace(measured.alone, answers=measured.scores, audit=design.audit, opening=design.panel, design=design)

    @property
    def most_answers(self) -> int:
        """How many answers a checkpoint is expected to take."""
        bank = self.prepared.bank
        most = len(bank.items) if self.effort.full else bank.anchors + self.services.settings.audit
        trials = dict.fromkeys(bank.sampled_scenarios, self.effort.samples)
        return sum(min(most, len(part)) * trials.get(name, 1) for name, part in bank.columns.items())


def audit_seed(settings: Settings, origin: Origin) -> int:
    """Return a seed that gives each checkpoint audit items of its own, and the same ones at every scoring."""
    return xxhash.xxh32_intdigest(f"{settings.seed}/{origin.fingerprint}".encode())
