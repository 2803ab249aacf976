"""A pure function turns a transcript into an evaluation, whether a model has just answered or a run is replayed."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from tinyops.bank.bank import Bank
from tinyops.procedures.history.estimator import RunEstimator
from tinyops.procedures.history.step import Step
from tinyops.procedures.measure.sampling import Samples, average, summarise_trials
from tinyops.records import Answer, Evidence, Origin
from tinyops.results import Design, Estimate, Result
from tinyops.workflows.evaluate.diagnostics import Diagnostics, diagnose, raised_flags
from tinyops.workflows.evaluate.transcript import Transcript

_DETAILS = ("answers", "audit", "opening", "hindsight", "inferred", "design")


@dataclass(frozen=True, kw_only=True)
class Evaluation(Result):
    """A checkpoint's result, with where it came from and where it is logged."""

    origin: Origin
    run_id: str
    step: int
    diagnostics: Diagnostics
    full: Result | None
    """The true scores, if every item was asked."""
    samples: Mapping[str, Samples]
    """What repeated trials say, by scenario."""
    seconds: Mapping[str, float]
    """The time in `total`, and of that in `load` and in `model`."""
    work: Mapping[str, int]
    """The engine's sequential `steps` and computed `tokens`, where it counts them."""

    @property
    def headline(self) -> str:
        """The step's scores, change, time and flags, in one line."""
        scores = ", ".join(
            f"{name} {100 * one.score:.1f} ({100 * one.low:.1f} to {100 * one.high:.1f})" for name, one in self.items()
        )
        change = f", {self.since_previous}" if self.since_previous else ""
        flags = "".join(f" [{flag}]" for flag in self.mean.flags)
        return f"Step {self.step}: {scores}{change} in {self.seconds['total']:.1f} s{flags}"

    def summary(self) -> dict[str, Any]:
        """Return everything but the answers, as JSON."""
        scores = {name: value for name, value in self.to_dict().items() if name not in _DETAILS}
        return {
            **asdict(self.origin),
            "run_id": self.run_id,
            "step": self.step,
            **scores,
            "diagnostics": self.diagnostics,
            "full": self.full and {name: found.score for name, found in self.full.with_mean.items()},
            "samples": {name: found.to_dict() for name, found in self.samples.items()},
            "seconds": self.seconds,
            "work": self.work,
        }


def summarise(bank: Bank, transcript: Transcript) -> Evaluation:
    """Estimate the scores from a transcript's answers, and diagnose them."""
    diagnostics, trials = diagnose(transcript.answers, transcript.opening), trials_of(transcript.answers)
    result = _flagged(_estimated(bank, transcript), diagnostics)
    full = step_of(bank, transcript.full, Design()).alone if transcript.full else None
    repeated = sorted(trials.keys() - set(transcript.audit)) if transcript.has_samples else ()
    samples = summarise_trials(bank, {item: trials[item] for item in repeated})
    return Evaluation(
        **vars(result),
        origin=transcript.origin,
        run_id=transcript.place.run_id,
        step=transcript.place.step,
        diagnostics=diagnostics,
        full=None if full is None else _flagged(full, diagnose(transcript.full)),
        samples={name: found for name, found in samples.items() if name in bank.sampled_scenarios},
        seconds=transcript.seconds,
        work=transcript.work,
    )


def trials_of(answers: Iterable[Answer]) -> dict[str, list[Evidence]]:
    """Return the evidence of each item's trials, in their order."""
    trials = defaultdict(list)
    for answer in sorted(answers, key=lambda answer: answer.trial):
        trials[answer.item_id].append(answer.evidence)
    return trials


def step_of(bank: Bank, answers: Iterable[Answer], design: Design) -> Step:
    """Return each item's average over its trials, as a run's history keeps it."""
    trials, most_trials = trials_of(answers), dict.fromkeys(bank.sampled_scenarios, 0)
    for item, own in trials.items():
        if (scenario := bank.item(item).scenario) in most_trials:
            most_trials[scenario] = max(most_trials[scenario], len(own))
    samples = min(filter(None, most_trials.values()), default=1)
    return Step(bank, {item: average(own) for item, own in trials.items()}, design, samples)


def _estimated(bank: Bank, transcript: Transcript) -> Result:
    own, number = step_of(bank, transcript.answers, transcript.design or Design()), transcript.place.step
    if transcript.design:
        return RunEstimator(bank).result(number, {**transcript.others, number: own}, transcript.design.looks)
    opening = tuple(dict.fromkeys(answer.item_id for answer in transcript.opening))
    return replace(own.alone, audit=tuple(transcript.audit), opening=opening)


def _flagged(result: Result, diagnostics: Diagnostics) -> Result:
    """Add the flags that the diagnostics call for."""

    def flagged(found: Estimate, *names: str) -> Estimate:
        return replace(found, flags=found.flags + raised_flags(*(diagnostics.get(name, {}) for name in names)))

    scenarios = {name: flagged(found, name) for name, found in result.items()}
    return replace(result, scenarios=scenarios, mean=flagged(result.mean, *result))
