"""What the evaluation of a checkpoint found, and the metrics that stand for it."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from tinyops.procedures.measure.sampling import Samples
from tinyops.records import Origin
from tinyops.results import Estimate, Result
from tinyops.workflows.banks.prepare import metric_name
from tinyops.workflows.evaluate.summarise import Diagnostics


@dataclass(frozen=True, kw_only=True)
class Evaluation(Result):
    """A checkpoint's result, with where it came from and where it was logged."""

    origin: Origin
    run_id: str
    step: int
    diagnostics: Diagnostics
    full: Result | None = None
    samples: Mapping[str, Samples] = field(default_factory=dict)
    seconds: Mapping[str, float] = field(default_factory=dict)
    """In `total`, and of that in `load` and in `model`."""

    def summary(self) -> dict[str, Any]:
        """Everything but the answers, as JSON."""
        scores = {name: value for name, value in self.to_dict().items() if name not in ("answers", "audit", "opening")}
        return {
            **asdict(self.origin),
            "run_id": self.run_id,
            "step": self.step,
            **scores,
            "diagnostics": self.diagnostics,
            "full": self.full and {name: found.score for name, found in with_mean(self.full).items()},
            "samples": {name: found.to_dict() for name, found in self.samples.items()},
            "seconds": self.seconds,
        }


def with_mean(result: Result) -> dict[str, Estimate]:
    return {**result, "mean": result.mean}


def estimate_metrics(result: Result, diagnostics: Diagnostics) -> dict[str, float]:
    return _by_name(
        {
            name: {"gp_irt": found.score, "low": found.low, "high": found.high}
            | _flag_metrics(found)
            | _notable(diagnostics.get(name, {}))
            for name, found in with_mean(result).items()
        }
    )


def full_metrics(result: Result) -> dict[str, float]:
    return _by_name({name: {"full": found.score} for name, found in with_mean(result).items()})


def sample_metrics(samples: Mapping[str, Samples]) -> dict[str, float]:
    return _by_name(
        {
            name: {
                "bayes_at_n": found.bayes.mean,
                "bayes_at_n_low": found.bayes.low,
                "bayes_at_n_high": found.bayes.high,
                "avg_at_n": found.average,
                **{f"pass_at_{k}": value for k, value in found.pass_at.items()},
            }
            for name, found in samples.items()
        }
    )


def _flag_metrics(found: Estimate) -> dict[str, float]:
    """Return whether the point is flagged, and its score under each flag's name, to mark it on the score's chart."""
    return {"flagged": bool(found.flags)} | {f"flags/{flag}": found.score for flag in found.flags}


def _notable(diagnostics: Mapping[str, float]) -> dict[str, float]:
    """Hardly any run has truncated prompts, and the others need no chart of zeros."""
    return {name: value for name, value in diagnostics.items() if name != "truncated" or value}


def _by_name(by_scenario: Diagnostics) -> dict[str, float]:
    return {f"{metric_name(part)}/{name}": float(x) for part, own in by_scenario.items() for name, x in own.items()}
