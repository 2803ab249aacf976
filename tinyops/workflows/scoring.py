"""Scoring one checkpoint: ask it on a worker, estimate, and post the result to MLflow."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import PurePath
from time import perf_counter

import xxhash

from tinyops.checkpoints.locate import Source
from tinyops.cluster.loaded import LoadedCheckpoint
from tinyops.errors import DiskError, InputError, LoginError, TrackingError, UnreachableError
from tinyops.procedures.sampling import measure_sampled, sampled_scenarios
from tinyops.progress import task
from tinyops.records import Answer, Ask, Origin
from tinyops.results import Result
from tinyops.tracking.record import Record
from tinyops.tracking.run_log import count_metric
from tinyops.workflows.asking import AskableBank
from tinyops.workflows.evaluation import Evaluation, diagnose, estimate_metrics, flagged, full_metrics, sample_metrics
from tinyops.workflows.services import Services


@dataclass(frozen=True)
class Effort:
    """How much to ask."""

    full: bool = False
    samples: int = 1
    width: float | None = None
    """With samples, the Bayes@N interval at which to stop sampling. Else the one at which an adaptive bank stops."""


@dataclass(frozen=True)
class Scoring:
    services: Services
    askable: AskableBank
    effort: Effort = Effort()

    def __post_init__(self) -> None:
        if self.effort.samples > 1 and not sampled_scenarios(self.askable.bank.protocols):
            raise InputError("--samples needs a protocol that samples. Set `temperature` above 0 in its scoring.")

    @classmethod
    def beside(cls, services: Services, askable: AskableBank, run_id: str, source: str) -> "Scoring":
        """For metrics apart from the series `source`. Unless the user has named them, they are named after the bank."""
        series = services.settings.series
        series = f"{source[:54]}-{askable.bank.digest[:6]}" if series in (source, "tinyops") else series
        apart = Services(services.settings.model_copy(update={"series": series}))
        log = apart.run_log(run_id)
        log.check_bank(askable.identity, log.pinned_bank())
        return cls(apart, askable)

    def score(self, source: Source, place: Callable[[Origin], tuple[str, int]], stamp: str = "") -> Evaluation:
        """`place` gives the run and step once the checkpoint is open. In an outage the result stays in the outbox."""
        start, settings, effort, bank = perf_counter(), self.services.settings, self.effort, self.askable.bank
        answers: dict[tuple[str, int], Answer] = {}
        rounds: list[Sequence[str]] = []
        with task(PurePath(source.name).name, self._most_answers()) as advance, self.services.pool.worker() as worker:
            checkpoint = LoadedCheckpoint(worker, source, settings)
            run_id, step = place(checkpoint.origin)
            ask_for_trial = partial(self._asker, checkpoint, answers, rounds, advance)
            seed = self.audit_seed(checkpoint.origin)
            width = {"sample_width" if effort.samples > 1 else "width": effort.width}
            result, samples = measure_sampled(
                bank, ask_for_trial, effort.samples, audit=settings.audit, seed=seed, **width
            )
            estimated = list(answers.values())
            full = measure_sampled(bank, ask_for_trial, effort.samples, full=True)[0] if effort.full else None
            seconds = worker.seconds

        common = set(rounds[0]).difference(result.audit)
        diagnostics = diagnose(estimated, common)
        result = flagged(result, diagnostics)
        samples = (
            {name: samples[name] for name in sampled_scenarios(self.askable.bank.protocols)}
            if effort.samples > 1
            else {}
        )
        post = partial(self.post, run_id, step, checkpoint.origin, stamp)
        post("estimate", result, estimate_metrics(result, diagnostics) | checkpoint.grading.counts, estimated, seconds)
        if samples:
            post("samples", result, sample_metrics(samples), estimated)
        if full:
            full = flagged(full, diagnose(answers.values(), common))
            post("full", full, full_metrics(full), list(answers.values()))
        try:
            self.services.outbox.send(run_id)
        except (UnreachableError, TrackingError, DiskError) as error:
            if isinstance(error, LoginError):
                raise
        return Evaluation(
            **vars(result),
            origin=checkpoint.origin,
            run_id=run_id,
            step=step,
            diagnostics=diagnostics,
            full=full,
            samples=samples,
            seconds=seconds | {"total": perf_counter() - start},
        )

    def audit_seed(self, origin: Origin) -> int:
        """Return a seed that gives each checkpoint audit items of its own, and the same ones at every scoring."""
        return xxhash.xxh32_intdigest(f"{self.services.settings.seed}/{origin.fingerprint}".encode())

    def _asker(
        self,
        checkpoint: LoadedCheckpoint,
        answers: dict[tuple[str, int], Answer],
        rounds: list[Sequence[str]],
        advance: Callable[[int], None],
        trial: int,
    ) -> Ask:
        """A protocol that does not sample gives every trial the first one's answer."""
        bank, sampled = self.askable.bank, sampled_scenarios(self.askable.bank.protocols)
        first, own = (checkpoint.asker(self.askable.prompt_for, answers, number, advance) for number in (0, trial))

        def ask(item_ids: Sequence[str]) -> list[float]:
            rounds.append(item_ids)
            if not trial:
                return list(first(item_ids))
            varying = [item for item in item_ids if bank.items[bank.column_of[item]].scenario in sampled]
            scores = dict(zip(item_ids, first(item_ids), strict=True)) | dict(zip(varying, own(varying), strict=True))
            return [scores[item] for item in item_ids]

        return ask

    def post(
        self,
        run_id: str,
        step: int,
        origin: Origin,
        stamp: str,
        kind: str,
        result: Result,
        metrics: dict[str, float],
        answers: Sequence[Answer],
        seconds: dict[str, float] | None = None,
    ) -> None:
        metrics = metrics | {count_metric(kind): len(answers)}
        series, identity = self.services.settings.series, self.askable.identity
        record = Record(run_id, series, kind, step, origin, identity, result.to_dict(), metrics, stamp, seconds or {})
        self.services.outbox.put(record, answers, self.askable.bank.private)

    def _most_answers(self) -> int:
        bank, sampled = self.askable.bank, sampled_scenarios(self.askable.bank.protocols)
        most = len(bank.items) if self.effort.full else bank.anchors + self.services.settings.audit
        return sum(
            min(most, len(part)) * (self.effort.samples if name in sampled else 1)
            for name, part in bank.columns.items()
        )
