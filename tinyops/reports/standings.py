"""A run's checkpoints are compared to find the best, those that tie with it, and the items that changed."""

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
    """A scored checkpoint has an estimate, and a full result if it was asked every item."""

    step: int
    origin: Origin
    estimate: Result
    full: Result | None
    read_answers: Callable[[], Sequence[Answer]]
    """Loads the answers from which `result` was computed."""

    @property
    def result(self) -> Result:
        return self.full or self.estimate

    @cached_property
    def answers(self) -> dict[str, Answer]:
        """Return one answer per item: among several trials, the one whose score is nearest to their mean."""
        scores = self.result.answers
        graded = [one for one in self.read_answers() if one.item_id in scores and not np.isnan(one.score)]
        return {one.item_id: one for one in sorted(graded, key=lambda one: -abs(one.score - scores[one.item_id]))}

    def question(self, item_id: str) -> str:
        """Return an item's prompt without the opening paragraphs that other prompts share, such as shots."""
        *opening, last = self.answers[item_id].prompt.split("\n\n")
        return "\n\n".join([*dropwhile(lambda paragraph: self._paragraph_counts[paragraph] > 1, opening), last])

    @cached_property
    def _paragraph_counts(self) -> Counter[str]:
        return Counter(paragraph for one in self.answers.values() for paragraph in one.prompt.split("\n\n"))


@dataclass(frozen=True)
class Change:
    """A change lists the items that a later checkpoint answered better or worse than an earlier one."""

    before: Scored
    after: Scored
    compared: int
    """The number of items that both checkpoints were asked."""
    gained: list[str]
    lost: list[str]
    """This and `gained` hold item ids, with each scenario's largest changes first."""


@dataclass(frozen=True)
class Standings:
    """The standings rank the scored checkpoints of one run."""

    checkpoints: Sequence[Scored]
    """The checkpoints, in order of step."""

    @cached_property
    def is_exact(self) -> bool:
        """Return whether every checkpoint was asked every item."""
        return all(one.full for one in self.checkpoints)

    def compared(self, one: Scored) -> Result:
        """Return the result by which a checkpoint is compared with all the others.

        A run's estimates share much of their error, so an estimate and a true score are never compared.
        """
        return one.result if self.is_exact else one.estimate

    @cached_property
    def ranked(self) -> list[Scored]:
        """Return the checkpoints, best first.

        They are ordered by estimate, and by true score among those that have one. In a tie, the later comes first.
        """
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
        """Return the steps of the other checkpoints that may truly be the best."""
        fully_scored = [one for one in self.checkpoints if one.full]
        beaten = set(fully_scored) - _may_be_best({one: one.result for one in fully_scored})
        still_open = _may_be_best({one: self.compared(one) for one in self.checkpoints}) - beaten
        return sorted(one.step for one in still_open - {self.best})

    @property
    def progress(self) -> float:
        """Return the latest checkpoint's mean minus the first one's, from true scores if both have them."""
        first, latest = self.checkpoints[0], self.checkpoints[-1]
        if first.full and latest.full:
            return latest.full.mean.score - first.full.mean.score
        return latest.estimate.mean.score - first.estimate.mean.score

    @cached_property
    def changes(self) -> list[Change]:
        """Return the changes from the first checkpoint to the best, and from the best to the latest.

        If the latest is the best, the second change starts from the checkpoint before it.
        """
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
