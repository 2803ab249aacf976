"""The best of several models is the one that holds the lead against all the others.

A short race puts the models in order, so that the likeliest leads. It decides nothing: the leader then meets each of
the others on newly drawn items, and one that beats it takes over.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field, PositiveInt

from tinyops.bank.bank import Bank
from tinyops.config import Frozen
from tinyops.errors import InputError
from tinyops.procedures.compare.difference import PairResult, compare_pair
from tinyops.procedures.prompts.race import FEWEST_ITEMS, MOST_TEMPLATES, race
from tinyops.records import Ask

RACE_ITEMS = 50
"""The average number of answers per model and scenario in the race that orders them."""


class Stopping(Frozen):
    """When a comparison ends."""

    margin: Annotated[float, Field(ge=0, lt=1)] = 0.01
    """A difference that is shown to be smaller than this is a tie. One point is 0.01."""
    alpha: Annotated[float, Field(gt=0, lt=0.5)] = 0.05
    """The most that the chance of a wrong finding may be."""
    budget: PositiveInt | None = None
    """The most items to draw for a pair of models. By default it is that of a gate."""


@dataclass(frozen=True)
class Ranking:
    """The outcome of a comparison of two or more models."""

    pairs: tuple[PairResult, ...]
    """Every pair that was tested, in order."""
    unbeaten: tuple[str, ...]
    """The leader, and after it the models that were not shown to be worse."""
    margin: float
    alpha: float

    @property
    def best(self) -> str | None:
        """The model that is better than every other, if there is one."""
        return None if self.tied else self.unbeaten[0]

    @property
    def tied(self) -> tuple[str, ...]:
        """The models that were not shown to be worse than another, if there are several."""
        return self.unbeaten if len(self.unbeaten) > 1 else ()

    @property
    def finding(self) -> str:
        """The outcome in one sentence, which names a winner only if there is one."""
        if len(self.pairs) == 1:
            return self._finding_of(self.pairs[0])
        leader, *others = self.unbeaten
        count = len({name for pair in self.pairs for name in (pair.first, pair.second)})
        if not others:
            return f"{leader} is the best of the {count} checkpoints."
        names = f"{', '.join(self.unbeaten[:-1])} and {others[-1]}"
        worse = count - len(self.unbeaten)
        rest = "" if not worse else ", and the other one is worse" if worse == 1 else f", and {worse} others are worse"
        if any(pair.outcome == "undecided" and pair.first == leader for pair in self.pairs):
            return f"It is undecided between {names}{rest}."
        return f"It is a tie between {names}, all within {self._margin_text} of the first{rest}."

    def _finding_of(self, pair: PairResult) -> str:
        first, second, items = pair.first, pair.second, f"from {pair.mean.asked} item{'s' * (pair.mean.asked != 1)}"
        return {
            "better": f"{second} is better than {first}: {pair.mean}, {items}.",
            "worse": f"{first} is better than {second}: {-pair.mean}, {items}.",
            "tie": f"It is a tie: {second} is within {self._margin_text} of {first}, at {pair.mean}, {items}.",
            "undecided": f"It is undecided: {second} differs from {first} by {pair.mean}, {items}.",
        }[pair.outcome]

    @property
    def _margin_text(self) -> str:
        return "1 point" if self.margin == 0.01 else f"{100 * self.margin:g} points"


def find_best(bank: Bank, asks: Mapping[str, Ask], stopping: Stopping, seed: int = 0, at_once: int = 1) -> Ranking:
    """Compare models, given an `ask` for each. Where answers are sampled, each call must draw anew.

    `at_once` is as in `decide`.
    """
    check_count(len(asks))
    leader, *waiting = asks if len(asks) == 2 else _in_order(bank, asks, stopping, seed, at_once)
    pairs: list[PairResult] = []
    level: list[str] = []
    leaders = 1
    while waiting:
        # The shares of the first, second and later leaders add up to 1, and each splits its own among its rivals.
        share = 1 if len(asks) == 2 else 1 / (leaders * (leaders + 1) * (len(asks) - leaders))
        rival, rng = waiting.pop(0), np.random.default_rng([seed, 1 + len(pairs)])
        two = {leader: asks[leader], rival: asks[rival]}
        pairs.append(compare_pair(bank, two, stopping.margin, share * stopping.alpha, stopping.budget, rng, at_once))
        if pairs[-1].outcome == "better":
            leader, leaders, waiting, level = rival, leaders + 1, waiting + level, []
        elif pairs[-1].outcome != "worse":
            level.append(rival)
    return Ranking(tuple(pairs), (leader, *level), stopping.margin, stopping.alpha)


def check_count(count: int) -> None:
    """Refuse too few or too many checkpoints."""
    if not 2 <= count <= MOST_TEMPLATES:
        raise InputError(
            f"A comparison takes 2 to {MOST_TEMPLATES} checkpoints, not {count}. "
            "Name those to compare, or give one run as runs:/ID to compare its checkpoints."
        )


def _in_order(bank: Bank, asks: Mapping[str, Ask], stopping: Stopping, seed: int, at_once: int) -> list[str]:
    """Return the models' names, with the likeliest to be the best first."""
    items = min(RACE_ITEMS, (stopping.budget or len(bank.items)) // len(bank.scenarios))
    items, sampled = max(items, FEWEST_ITEMS), list(asks) if bank.sampled_scenarios else []
    # Each model is a call of its own, so where one call holds all of its items, further rounds would only wait.
    found = race(bank, asks, items, seed, even=at_once >= items, sampled=sampled)
    return [standing.template for standing in found.standings]
