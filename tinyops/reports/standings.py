"""A run's checkpoints side by side: the best, those that tie with it, and the items that changed between them."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress, dropwhile

import numpy as np

from tinyops.records import Answer, Origin
from tinyops.results import Result
from tinyops.stats.ties import may_be_best


@dataclass(frozen=True, eq=False)
class Scored:
    """One checkpoint."""

    step: int
    origin: Origin
    estimate: Result
    full: Result | None
    read_answers: Callable[[], Sequence[Answer]]
    """Those behind `result`."""

    @property
    def result(self) -> Result:
        return self.full or self.estimate

    @cached_property
    def answers(self) -> dict[str, Answer]:
        """Of an item's trials, the one nearest to their average."""
        scores = self.result.answers
        graded = [one for one in self.read_answers() if one.item_id in scores and not np.isnan(one.score)]
        return {one.item_id: one for one in sorted(graded, key=lambda one: -abs(one.score - scores[one.item_id]))}

    def question(self, item_id: str) -> str:
        """The prompt without the opening paragraphs that other prompts have too, such as shots."""
        *opening, last = self.answers[item_id].prompt.split("\n\n")
        return "\n\n".join([*dropwhile(lambda paragraph: self._uses[paragraph] > 1, opening), last])

    @cached_property
    def _uses(self) -> Counter[str]:
        return Counter(paragraph for one in self.answers.values() for paragraph in one.prompt.split("\n\n"))


@dataclass(frozen=True)
class Change:
    before: Scored
    after: Scored
    compared: int
    """How many items both were asked."""
    gained: list[str]
    lost: list[str]
    """Like `gained`, item ids, with each scenario's largest changes first."""


@dataclass(frozen=True)
class Standings:
    checkpoints: Sequence[Scored]
    """In order of step."""

    @cached_property
    def is_exact(self) -> bool:
        """Whether every checkpoint was asked every item."""
        return all(one.full for one in self.checkpoints)

    def compared(self, one: Scored) -> Result:
        """Return the result by which a checkpoint stands beside all others.

        A run's estimates share much of their error, so an estimate and a true score are never compared.
        """
        return one.result if self.is_exact else one.estimate

    @cached_property
    def ranked(self) -> list[Scored]:
        """In order of estimate, and of true score among those that have one. Of equals, the later comes first."""
        by_estimate = sorted(self.checkpoints, key=lambda one: (-one.estimate.mean.score, -one.step))
        by_truth = iter(
            sorted((one for one in by_estimate if one.full), key=lambda one: (-one.result.mean.score, -one.step))
        )
        return [next(by_truth) if one.full else one for one in by_estimate]

    @property
    def best(self) -> Scored:
        return self.ranked[0]

    @cached_property
    def tied(self) -> list[int]:
        """The other steps that may truly be the best."""
        whole = [one for one in self.checkpoints if one.full]
        beaten = set(whole) - _may_be_best({one: one.result for one in whole})
        still_open = _may_be_best({one: self.compared(one) for one in self.checkpoints}) - beaten
        return sorted(one.step for one in still_open - {self.best})

    @property
    def progress(self) -> float:
        """The latest checkpoint's mean less the first one's, from true scores if both have them."""
        first, latest = self.checkpoints[0], self.checkpoints[-1]
        if first.full and latest.full:
            return latest.full.mean.score - first.full.mean.score
        return latest.estimate.mean.score - first.estimate.mean.score

    @cached_property
    def changes(self) -> list[Change]:
        """From the first to the best, and to the latest from the best or else from the one before it."""
        first, latest = self.checkpoints[0], self.checkpoints[-1]
        earlier = self.checkpoints[-2:][0] if self.best is latest else self.best
        pairs = dict.fromkeys([(first, self.best), (earlier, latest)])
        return [_change(before, after) for before, after in pairs if before is not after]


def _may_be_best(results: Mapping[Scored, Result]) -> set[Scored]:
    means = np.array([(one.mean.score, one.mean.low, one.mean.high) for one in results.values()])
    return set(compress(results, may_be_best(*means.T))) if results else set()


def _change(before: Scored, after: Scored) -> Change:
    old, new = before.result.answers, after.result.answers
    moved = {item: new[item] - old[item] for item in new if item in old}
    # Taking turns among the scenarios lets a short list show them all.
    turns: dict[tuple[str, bool], list[str]] = {}
    for item in sorted((item for item in moved if moved[item]), key=lambda item: -abs(moved[item])):
        turns.setdefault((after.answers[item].scenario, moved[item] > 0), []).append(item)
    order = [item for _, item in sorted(pair for own in turns.values() for pair in enumerate(own))]
    return Change(before, after, len(moved), [i for i in order if moved[i] > 0], [i for i in order if moved[i] < 0])
