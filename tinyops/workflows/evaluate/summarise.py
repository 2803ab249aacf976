"""A pure function turns a transcript into an evaluation, whether a model has just answered or a run is replayed."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from tinyops.bank.bank import Bank
from tinyops.procedures.measure.estimate import estimate
from tinyops.procedures.measure.sampling import Samples, average, summarise_trials
from tinyops.records import Answer, Evidence, Origin
from tinyops.results import Estimate, Result
from tinyops.workflows.evaluate.diagnostics import Diagnostics, diagnose, raised_flags
from tinyops.workflows.evaluate.transcript import Transcript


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

    def summary(self) -> dict[str, Any]:
        """Return everything but the answers, as JSON."""
        scores = {name: value for name, value in self.to_dict().items() if name not in ("answers", "audit", "opening")}
        return {
            **asdict(self.origin),
            "run_id": self.run_id,
            "step": self.step,
            **scores,
            "diagnostics": self.diagnostics,
            "full": self.full and {name: found.score for name, found in self.full.with_mean.items()},
            "samples": {name: found.to_dict() for name, found in self.samples.items()},
            "seconds": self.seconds,
        }


def summarise(bank: Bank, transcript: Transcript) -> Evaluation:
    """Estimate the scores from a transcript's answers, and diagnose them."""
    diagnostics, trials = diagnose(transcript.answers, transcript.opening), trials_of(transcript.answers)
    opening = tuple(dict.fromkeys(answer.item_id for answer in transcript.opening))
    result = replace(_result(bank, transcript.answers), audit=tuple(transcript.audit), opening=opening)
    repeated = sorted(trials.keys() - set(transcript.audit)) if transcript.has_samples else ()
    samples = summarise_trials(bank, {item: trials[item] for item in repeated})
    return Evaluation(
        **vars(result),
        origin=transcript.origin,
        run_id=transcript.place.run_id,
        step=transcript.place.step,
        diagnostics=diagnostics,
        full=_result(bank, transcript.full) if transcript.full else None,
        samples={name: found for name, found in samples.items() if name in bank.sampled_scenarios},
        seconds=transcript.seconds,
    )


def trials_of(answers: Iterable[Answer]) -> dict[str, list[Evidence]]:
    """Return the evidence of each item's trials, in their order."""
    trials = defaultdict(list)
    for answer in sorted(answers, key=lambda answer: answer.trial):
        trials[answer.item_id].append(answer.evidence)
    return trials


def _result(bank: Bank, answers: Sequence[Answer]) -> Result:
    """Estimate from each item's average, and add the flags that the diagnostics call for."""
    trials, diagnostics = trials_of(answers), diagnose(answers)
    counts = [
        [len(own) for item, own in trials.items() if bank.item(item).scenario == name]
        for name in bank.sampled_scenarios
    ]
    samples = min(map(max, filter(None, counts)), default=1)
    result = estimate(bank, {item: average(own) for item, own in trials.items()}, samples=samples)

    def flagged(found: Estimate, *names: str) -> Estimate:
        return replace(found, flags=found.flags + raised_flags(*(diagnostics.get(name, {}) for name in names)))

    scenarios = {name: flagged(found, name) for name, found in result.items()}
    return replace(result, scenarios=scenarios, mean=flagged(result.mean, *result))
