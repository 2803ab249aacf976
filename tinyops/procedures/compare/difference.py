"""Two models answer the same items until their difference is decided, or is shown to be under a margin.

The gate's test gives an interval that holds whenever it is looked at. Every finding is read from that one interval,
so a finding is wrong only if the interval has missed the truth.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tinyops.bank.bank import Bank
from tinyops.errors import EngineError
from tinyops.procedures.gate.decide import (
    FIRST_BATCH,
    ROUNDING,
    default_budget,
    filling_batch,
    rule_weights,
    sampled_items,
)
from tinyops.procedures.gate.pair import ModelPair
from tinyops.procedures.gate.policy import MEAN, Policy
from tinyops.procedures.measure.observations import MOST_MISSING
from tinyops.records import Ask
from tinyops.stats.sequential import TotalTest, draw

LEAST_GROWTH = 0.1
"""A batch adds at least this share to the items asked, since each may cost a change of weights."""

Outcome = Literal["better", "worse", "tie", "undecided"]


@dataclass(frozen=True, slots=True)
class Difference:
    """One score less another, with its interval. The estimate is None if no item was drawn."""

    score: float | None
    low: float
    high: float
    asked: int

    def __neg__(self) -> Difference:
        return Difference(self.score and -self.score, -self.high, -self.low, self.asked)

    def __str__(self) -> str:
        if self.score is not None and self.high - self.low < ROUNDING:
            return f"{100 * self.score:+z.1f} points (exact)"
        interval = f"{100 * self.low:+z.1f} to {100 * self.high:+z.1f}"
        return f"{interval} points" if self.score is None else f"{100 * self.score:+z.1f} points ({interval})"


@dataclass(frozen=True)
class PairResult:
    """What the same items showed about two models. Everything is said of the second, against the first."""

    first: str
    second: str
    outcome: Outcome
    """A `tie` is a difference under the margin."""
    mean: Difference
    scenarios: Mapping[str, Difference]
    gained: tuple[str, ...]
    """The ids of the drawn items on which the second scored higher."""
    lost: tuple[str, ...]
    missing: int
    """How many of the drawn items lack an answer from either model."""


def compare_pair(
    bank: Bank,
    asks: Mapping[str, Ask],
    margin: float,
    alpha: float,
    budget: int | None,
    rng: np.random.Generator,
    at_once: int = 1,
) -> PairResult:
    """Compare the two models in `asks` on the mean of the scenarios, from at most `budget` answers of each.

    `at_once` is as in `decide`.
    """
    (first, ask_first), (second, ask_second) = asks.items()
    sampled = sampled_items(bank, Policy())
    budget = budget or default_budget(sampled)
    models = ModelPair(bank, ask_second, ask_first, ~sampled, whole=None if budget >= len(bank.items) else False)

    def new_test(scenario: str) -> TotalTest:
        return TotalTest(rule_weights(bank, scenario), models.limits()[1], sampled, 0, (alpha / 2, alpha / 2))

    overall, parts = new_test(MEAN), {scenario: new_test(scenario) for scenario in bank.scenarios}
    counts, missing = np.zeros(len(bank.items), int), 0
    while (outcome := _outcome(overall, margin)) == "undecided" and overall.open.any() and models.asked < budget:
        models.ask_ahead(overall.open)
        for test in (overall, *parts.values()):
            test.narrow(models.limits()[1])
        chances = overall.chances(forecast := models.forecasts()[1])
        size = min(FIRST_BATCH + models.asked // 2, overall.safe_batch(margin))
        size = max(size, filling_batch(at_once, models.asked), FIRST_BATCH, int(LEAST_GROWTH * models.asked))
        drawn = draw(chances, sampled, min(size, budget - models.asked), rng, exhaustive=at_once > 1)
        values = models.ask(drawn, overall.open)[1]
        for test in (overall, *parts.values()):
            test.observe(drawn, chances, forecast, values)
        np.add.at(counts, drawn, 1)
        missing += int((values[0] < values[1]).sum())
        if missing > MOST_MISSING * max(models.asked, bank.anchors):
            raise EngineError(
                f"{missing} of {models.asked} items got no answer or no grade from {first} or {second}, which is too "
                "many to compare them. Check the log of the models, or of their grader."
            )

    mean = Difference(*overall.summary(), models.asked)
    scenarios = {name: Difference(*parts[name].summary(), int(counts[own].sum())) for name, own in bank.columns.items()}
    return PairResult(first, second, outcome, mean, scenarios, models.changed(1), models.changed(-1), missing)


def _outcome(test: TotalTest, margin: float) -> Outcome:
    if test.is_above(ROUNDING):
        return "better"
    if test.is_below(-ROUNDING):
        return "worse"
    # A difference that equals the margin is not under it, but equal scores tie under any margin.
    bound = max(margin - ROUNDING, ROUNDING)
    return "tie" if test.is_above(-bound) and test.is_below(bound) else "undecided"
