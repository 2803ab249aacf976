"""A verdict is what a gate found, rule by rule."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

from tinyops.procedures.gate.policy import Rule

Outcome = Literal["pass", "fail", "inconclusive"]


@dataclass(frozen=True)
class RuleResult:
    """The evidence on one rule. Its numbers are of the candidate's score for a floor, else of candidate − champion."""

    rule: Rule
    outcome: Outcome | Literal["skipped"]
    estimate: float | None = None
    low: float | None = None
    high: float | None = None
    asked: int = 0
    note: str = ""

    @property
    def exact(self) -> bool:
        """Whether every item is known."""
        return self.low is not None and self.high is not None and self.high - self.low < 1e-9


@dataclass(frozen=True)
class Verdict:
    """The results of a gate's rules, and the `outcome` that follows from the blocking ones."""

    checks: tuple[RuleResult, ...]
    asked: int
    """How many answers the candidate gave."""
    gained: tuple[str, ...]
    """Ids of the asked items on which the candidate scored higher than the champion."""
    lost: tuple[str, ...]
    alpha: float
    seed: int
    champion_asked: int = 0
    """How many answers the champion gave, cached ones included."""

    @property
    def outcome(self) -> Outcome:
        outcomes = {check.outcome for check in self.checks if check.rule.blocking}
        return "fail" if "fail" in outcomes else "inconclusive" if "inconclusive" in outcomes else "pass"

    def doubting(self, reason: Callable[[RuleResult], str]) -> Verdict:
        """Return the verdict with every result made inconclusive for which `reason` gives a text."""
        checks = (
            replace(check, outcome="inconclusive", note=note)
            if check.outcome != "skipped" and (note := reason(check))
            else check
            for check in self.checks
        )
        return replace(self, checks=tuple(checks))

    def to_dict(self) -> dict[str, Any]:
        """Return the verdict as JSON."""
        checks = [vars(check) | {"rule": check.rule.model_dump(exclude_none=True)} for check in self.checks]
        return {"outcome": self.outcome} | asdict(self) | {"checks": checks}
