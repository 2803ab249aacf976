"""Scoring one checkpoint: ask it on a worker, estimate, and post the result to MLflow."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import PurePath
from time import perf_counter

import xxhash

from tinyops.checkpoints.locate import Source
from tinyops.cluster.model import LoadedCheckpoint
from tinyops.errors import DiskError, InputError, LoginError, TrackingError, UnreachableError
from tinyops.procedures.measure.sampling import measure_sampled, sampled_scenarios
from tinyops.progress import task
from tinyops.records import Answer, Ask, Origin
from tinyops.tracking.record import Record
from tinyops.tracking.run_log import count_metric, series_beside
from tinyops.workflows.banks.prepare import PreparedBank
from tinyops.workflows.evaluate.publish import Evaluation, estimate_metrics, full_metrics, sample_metrics
from tinyops.workflows.evaluate.summarise import Summary, answers_to, summarise
from tinyops.workflows.services import Services


@dataclass(frozen=True)
class Effort:
    """How much to ask."""

    full: bool = False
    samples: int = 1
    width: float | None = None
    """With samples, the Bayes@N interval at which to stop sampling. Else the estimate's interval to ask for."""


@dataclass(frozen=True)
class Place:
    """Where a checkpoint's records go, and whose they are."""

    run_id: str
    step: int
    origin: Origin
    stamp: str = ""


@dataclass(frozen=True)
class Scoring:
    services: Services
    prepared: PreparedBank
    effort: Effort = Effort()

    def __post_init__(self) -> None:
        if self.effort.samples > 1 and not sampled_scenarios(self.prepared.bank.protocols):
            raise InputError("--samples needs a protocol that samples. Set `temperature` above 0 in its scoring.")

    @classmethod
    def beside(cls, services: Services, prepared: PreparedBank, run_id: str, source: str) -> Scoring:
        """For metrics apart from the series `source`. Unless the user has named them, they are named after the bank."""
        series = services.settings.series
        series = series_beside(source, prepared.identity) if series in (source, "tinyops") else series
        apart = Services(services.settings.model_copy(update={"series": series}))
        log = apart.run_log(run_id)
        log.check_bank(prepared.identity, log.pinned_bank())
        return cls(apart, prepared)

    def score(self, source: Source, place: Callable[[Origin], tuple[str, int]], stamp: str = "") -> Evaluation:
        """`place` gives the run and step once the checkpoint is open. In an outage the result stays in the outbox."""
        start, settings, effort, bank = perf_counter(), self.services.settings, self.effort, self.prepared.bank
        answers: dict[tuple[str, int], Answer] = {}
        with task(PurePath(source.name).name, self._most_answers()) as advance, self.services.pool.worker() as worker:
            checkpoint = LoadedCheckpoint(worker, source, settings)
            where = Place(*place(checkpoint.origin), checkpoint.origin, stamp)
            ask_for_trial = partial(self._asker, checkpoint, answers, advance)
            width = {"sample_width" if effort.samples > 1 else "width": effort.width}
            seed = self.audit_seed(checkpoint.origin)
            asked = measure_sampled(bank, ask_for_trial, effort.samples, audit=settings.audit, seed=seed, **width)[0]
            # With more trials a bank may pick other items, and those that it has dropped do not count.
            counted = [one for one in answers.values() if one.item_id in asked.answers or one.failure]
            if effort.full:
                measure_sampled(bank, ask_for_trial, effort.samples, full=True)
            seconds = worker.seconds

        estimate = summarise(bank, counted, asked.audit, answers_to(asked.opening, counted))
        full = summarise(bank, answers.values()) if effort.full else None
        evaluation = self.publish(where, estimate, full, effort.samples > 1, checkpoint.grading.counts, seconds)
        try:
            self.services.outbox.send(where.run_id)
        except (UnreachableError, TrackingError, DiskError) as error:
            if isinstance(error, LoginError):
                raise
        return replace(evaluation, seconds=seconds | {"total": perf_counter() - start})

    def publish(
        self,
        place: Place,
        estimate: Summary,
        full: Summary | None = None,
        with_samples: bool = False,
        counts: Mapping[str, float] | None = None,
        seconds: dict[str, float] | None = None,
    ) -> Evaluation:
        """Put a checkpoint's records into the outbox. `counts` are further metrics, such as a judge's calls."""
        metrics = estimate_metrics(estimate.result, estimate.diagnostics) | dict(counts or {})
        self._post(place, "estimate", estimate, metrics, seconds)
        if samples := estimate.samples if with_samples else {}:
            self._post(place, "samples", estimate, sample_metrics(samples))
        if full:
            self.publish_full(place, full)
        return Evaluation(
            **vars(estimate.result),
            origin=place.origin,
            run_id=place.run_id,
            step=place.step,
            diagnostics=estimate.diagnostics,
            full=full.result if full else None,
            samples=samples,
        )

    def publish_full(self, place: Place, full: Summary) -> None:
        """Put the record of a checkpoint's answers to every item into the outbox."""
        self._post(place, "full", full, full_metrics(full.result))

    def audit_seed(self, origin: Origin) -> int:
        """Return a seed that gives each checkpoint audit items of its own, and the same ones at every scoring."""
        return xxhash.xxh32_intdigest(f"{self.services.settings.seed}/{origin.fingerprint}".encode())

    def _asker(
        self,
        checkpoint: LoadedCheckpoint,
        answers: dict[tuple[str, int], Answer],
        advance: Callable[[int], None],
        trial: int,
    ) -> Ask:
        """A protocol that does not sample gives every trial the first one's answer."""
        bank, sampled = self.prepared.bank, sampled_scenarios(self.prepared.bank.protocols)
        first, own = (checkpoint.asker(self.prepared.prompt_for, answers, number, advance) for number in (0, trial))

        def ask(item_ids: Sequence[str]) -> list[float]:
            if not trial:
                return list(first(item_ids))
            varying = [item for item in item_ids if bank.items[bank.column_of[item]].scenario in sampled]
            scores = dict(zip(item_ids, first(item_ids), strict=True)) | dict(zip(varying, own(varying), strict=True))
            return [scores[item] for item in item_ids]

        return ask

    def _post(
        self,
        place: Place,
        kind: str,
        summary: Summary,
        metrics: dict[str, float],
        seconds: dict[str, float] | None = None,
    ) -> None:
        record = Record(
            **vars(place),
            series=self.services.settings.series,
            kind=kind,
            bank=self.prepared.identity,
            result=summary.result.to_dict(),
            metrics=metrics | {count_metric(kind): len(summary.answers)},
            seconds=seconds or {},
        )
        self.services.outbox.put(record, summary.answers, self.prepared.bank.private)

    def _most_answers(self) -> int:
        bank, sampled = self.prepared.bank, sampled_scenarios(self.prepared.bank.protocols)
        most = len(bank.items) if self.effort.full else bank.anchors + self.services.settings.audit
        return sum(
            min(most, len(part)) * (self.effort.samples if name in sampled else 1)
            for name, part in bank.columns.items()
        )
