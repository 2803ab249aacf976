"""Prompt templates are raced on one model, with most of the answers spent on those that could be best."""

import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from tinyops.bank.bank import Bank
from tinyops.errors import EngineError, InputError
from tinyops.procedures.measure.observations import MOST_MISSING, Observations
from tinyops.procedures.measure.predict import expected_scores
from tinyops.records import Ask
from tinyops.stats.template_scores import chances_of_best, posterior_scores, ranks

ITEMS = 100
FEWEST_ITEMS = 10
MOST_TEMPLATES = 100
OPENING = 0.4
"""The share of the budget that is spread evenly."""
SHARED = 0.25
"""The share of the opening's items that all templates answer. The others differ, to cover more of the scenario."""
ROUNDS = 6
"""The rounds after the opening, where they are not too small to fill the engine."""
CONTENDING = 0.3
"""A template stays in the race with this share of the leader's chance."""


@dataclass(frozen=True, slots=True)
class Standing:
    """One template's mean score over the scenarios, with its 95% interval."""

    template: str
    score: float
    low: float
    high: float
    rank: int
    """1 + the number of templates that are clearly better, so that ties share a rank."""
    chance_of_best: float
    asked: int


@dataclass(frozen=True)
class Race:
    """The templates' standings at the end of a race."""

    standings: tuple[Standing, ...]
    """The best first."""
    spread: float
    """The first template's score less the last one's."""
    spread_low: float
    spread_high: float

    @property
    def best(self) -> Standing:
        return self.standings[0]

    @property
    def tied(self) -> tuple[str, ...]:
        """The templates that no other clearly beats, if there are several."""
        first = tuple(one.template for one in self.standings if one.rank == 1 or one is self.best)
        return first if len(first) > 1 else ()

    @property
    def finding(self) -> str:
        """The outcome in one sentence, which names a winner only if there is one."""
        last = self.standings[-1]
        if len(self.tied) == len(self.standings):
            return f"It is a tie: none of the {len(self.tied)} templates is clearly better than another."
        lead = f"It is a tie between {', '.join(self.tied)}" if self.tied else f"{self.best.template} is best"
        if last.rank == 1:
            return f"{lead}."
        gap = f"{100 * self.spread:.1f} points behind ({100 * self.spread_low:.1f} to {100 * self.spread_high:.1f})"
        return f"{lead}, and the last, {last.template}, is {gap}."

    def to_dict(self) -> dict[str, Any]:
        """Return the standings and the finding as JSON."""
        return asdict(self) | {"tied": list(self.tied), "finding": self.finding}


def race(
    bank: Bank,
    asks: Mapping[str, Ask],
    items: int = ITEMS,
    seed: int = 0,
    *,
    scenarios: Sequence[str] = (),
    even: bool = False,
    sampled: Collection[str] = (),
    at_once: int = 1,
    prefetch: Callable[[Mapping[str, list[str]]], object] = lambda items: None,
) -> Race:
    """Rank templates, given an `ask` for each, from an average of `items` answers per template and scenario.

    With `even`, every template gets that many. `sampled` names the templates whose answers are drawn at random.
    `prefetch` is told all templates' items at the start of each round, and `at_once` is as in `decide`.
    """
    check_size(len(asks), items)
    rng, names = np.random.default_rng(seed), list(asks)
    parts = [bank.columns[scenario] for scenario in scenarios or bank.scenarios]
    observed = [Observations(bank) for _ in asks]
    asked = np.zeros((len(asks), len(bank.items)), dtype=bool)
    is_sampled = np.array([name in sampled for name in asks])
    keys = rng.exponential(size=len(bank.items)) / bank.weights
    orders = [part[np.argsort(keys[part])] for part in parts]

    def ask(queues: Mapping[int, list[np.ndarray]], count: int) -> None:
        """Ask one round: `count` new items from each of these templates' queues."""
        due = {n: np.concatenate([queue[~asked[n, queue]][:count] for queue in own]) for n, own in queues.items()}
        prefetch({names[template]: bank.ids_of(columns) for template, columns in due.items()})
        for template, columns in due.items():
            asked[template, columns] = True
            observed[template].ask(asks[names[template]], columns)
            if (answered := int(observed[template].counts.sum())) < (1 - MOST_MISSING) * asked[template].sum():
                raise EngineError(
                    f"{names[template]!r} got answers to only {answered} of {asked[template].sum()} items. "
                    "Check the model's log."
                )

    def posterior() -> np.ndarray:
        scores = np.array([one.scores for one in observed])
        expected = expected_scores(bank, np.ma.masked_invalid(scores).mean(axis=0).filled(np.nan))
        draws = [posterior_scores(scores[:, p], expected[p], bank.weights[p], is_sampled, rng) for p in parts]
        return np.mean(draws, axis=0).clip(0, 1)

    even = even or items >= max(map(len, parts))
    opening = items if even else int(OPENING * items)
    shared = int(SHARED * opening)
    turns = {template: template * (opening - shared) for template in range(len(asks))}
    ask({n: [np.r_[o[:shared], np.roll(o[shared:], -turn)] for o in orders] for n, turn in turns.items()}, opening)
    draws = posterior()
    for number in itertools.count():
        chances = chances_of_best(draws)
        unfinished = np.flatnonzero(~asked[:, np.concatenate(parts)].all(axis=1))
        order = unfinished[np.lexsort((-draws.mean(axis=0)[unfinished], -chances[unfinished]))]
        contenders = order[: max(2, (chances[order] >= CONTENDING * chances.max()).sum())]
        left = len(asks) * sum(min(items, len(part)) for part in parts) - int(asked.sum())
        if even or not 0 < len(contenders) * len(parts) <= left or (number and 2 * left < at_once):
            break
        to_go = max(1, min(ROUNDS - number, left // at_once))
        ask(dict.fromkeys(contenders.tolist(), orders), max(1, left // (to_go * len(contenders) * len(parts))))
        draws = posterior()
    return _standings(names, draws, [int(one.counts.sum()) for one in observed])


def check_size(templates: int, items: int) -> None:
    """Refuse too few or too many templates, or too few items for each."""
    if not 2 <= templates <= MOST_TEMPLATES:
        raise InputError(f"A comparison takes 2 to {MOST_TEMPLATES} templates, not {templates}. Change the list.")
    if items < FEWEST_ITEMS:
        raise InputError(f"A comparison needs at least {FEWEST_ITEMS} items per template, not {items}. Ask for more.")


def _standings(names: list[str], draws: np.ndarray, asked: list[int]) -> Race:
    low, high = np.quantile(draws, [0.025, 0.975], axis=0).tolist()
    scores, chances = np.median(draws, axis=0).tolist(), chances_of_best(draws).tolist()
    standings = list(map(Standing, names, scores, low, high, ranks(draws).tolist(), chances, asked, strict=True))
    standings.sort(key=lambda one: -one.score)
    first, last = standings[0], standings[-1]
    gaps = draws[:, names.index(first.template)] - draws[:, names.index(last.template)]
    return Race(tuple(standings), first.score - last.score, *np.quantile(gaps, [0.025, 0.975]).tolist())
