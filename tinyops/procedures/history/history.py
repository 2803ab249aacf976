"""A history measures each checkpoint of one run, from the answers of a few steps around it."""

from bisect import bisect_left, insort
from collections.abc import Callable, Collection, Sequence
from numbers import Integral

import numpy as np

from tinyops.bank.bank import Bank
from tinyops.errors import InputError
from tinyops.procedures.history.estimator import RunEstimator, change_between
from tinyops.procedures.history.step import Step
from tinyops.records import Ask
from tinyops.results import Change, Result

WINDOW = 16
"""How many of the nearest steps a step is estimated from, besides the first and the landmarks."""


class History:
    """The checkpoints of one training run, each of which is measured with the help of the others' answers.

    Args:
        bank: A bank with or without reference models, as from `load_bank` or `new_bank`.
        seed: The seed that draws the items.
        audit: How many random items each step is asked per scenario, besides as many as the bank has anchors.
        baseline_items: The most items per scenario that the first step is asked, where that pays. 0 turns it off.

    Example:
        >>> history = tinyops.History(tinyops.load_bank("starter"))
        >>> for step, score in [(100, 1), (200, 0)]:
        ...     result = history.measure(lambda item_ids: [score] * len(item_ids), step)
        >>> history.change(100, 200).high < -0.8
        True
    """

    def __init__(self, bank: Bank, seed: int = 0, *, audit: int = 25, baseline_items: int = 2000) -> None:
        if not isinstance(bank, Bank):
            raise InputError("History takes a bank. Give one from `tinyops.load_bank` or `tinyops.new_bank`.")
        if not all(isinstance(one, Integral) and one >= 0 for one in (seed, audit, baseline_items)):
            raise InputError("seed, audit and baseline_items must be whole numbers from 0.")
        self._seed, self._estimator = seed, RunEstimator(bank, seed, audit, baseline_items)
        self._steps: dict[int, Step] = {}
        self._order: list[int] = []

    def measure(self, ask: Ask, step: int) -> Result:
        """Ask the checkpoint at `step`, and estimate its scores. Steps may come in any order, and again.

        Args:
            ask: A function from item ids to scores, as for `tinyops.measure`. `Evidence` makes estimates much closer.
            step: The checkpoint's training step.

        Returns:
            A result, which also has `since_start`, `since_previous` and `falls`.
        """
        if not isinstance(step, Integral) or step < 0:
            raise InputError(f"The step is {step!r}. Give a whole number from 0.")
        step = int(step)
        others = nearby(self._order, step, self._load)
        # The model that estimated the last step is still at hand, if the items are picked from the same steps.
        known = others | self._load({*others[max(others)].design.steps} - {step}) if others else {}
        seed = int(np.random.SeedSequence([self._seed, step]).generate_state(1)[0])
        measured = self._estimator.ask(ask, step, known, seed)
        if step not in self._steps:
            insort(self._order, step)
        self._steps[step] = measured
        result = self._estimator.result(step, others | {step: measured}, len(self._order) - 1)
        measured.design = result.design or measured.design
        return result

    def change(self, earlier_step: int, later_step: int) -> Change:
        """Return the later step's mean score less the earlier one's, by all that is known now.

        It has `score`, `low` and `high`, and the same for each of its `scenarios`.
        """
        findings = self._estimator.findings(self._around(earlier_step, later_step), later_step)
        if not (change := change_between(findings, earlier_step, later_step)):
            raise InputError(f"Steps {earlier_step} and {later_step} have too few answers in common to be compared.")
        return change

    def estimate(self, step: int) -> Result:
        """Return a measured step's result in hindsight, using the steps that have been measured since."""
        return self._estimator.result(step, self._around(step), len(self._order) - 1)

    def _around(self, *wanted: int) -> dict[int, Step]:
        if unknown := [step for step in wanted if step not in self._steps]:
            raise InputError(f"Step {unknown[0]} has not been measured. Call `measure` for it first.")
        near = (nearby(self._order, step, self._load) for step in wanted)
        return self._load(sorted(set(wanted).union(*near)))

    def _load(self, numbers: Collection[int]) -> dict[int, Step]:
        return {number: self._steps[number] for number in numbers}


def nearby(steps: Sequence[int], step: int, load: Callable[[Collection[int]], dict[int, Step]]) -> dict[int, Step]:
    """Load those of the sorted `steps`, other than `step`, that it is estimated from."""
    start = max(0, min(bisect_left(steps, step) - WINDOW // 2, len(steps) - WINDOW))
    near = load({*steps[:1], *steps[start : start + WINDOW]} - {step})
    wanted = {number for one in near.values() for number in one.design.baselines}
    if earlier := [number for number in near if number < step]:
        wanted |= near[max(earlier)].design.landmarks
    return near | load({number for number in wanted - {step} if number in steps})
