"""The scores of a few of a run's steps, estimated together, give each step's result, its changes and its falls."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from tinyops.procedures.history.scenario import Margins, ScenarioHistory
from tinyops.procedures.history.step import Step
from tinyops.results import Change, Estimate, Fall, Interval
from tinyops.stats.constants import ESTIMATOR_VERSION, NORMAL_HALF_WIDTH
from tinyops.stats.history.levels import Levels, smoothed

MOST_UNEXPLAINED = {"log_likelihoods": 0.4, "scores": 0.7}
"""A run moves too fast if its other steps leave more than this share of the variance unexplained."""
FEWEST_SHARED = 30
"""With scores alone, that is judged only on at least this many items that two neighbours share."""
NEIGHBOURS_SHARE = 0.8
"""The share of the chance of a false fall that is spent on neighbouring steps. The rest goes to slow declines."""
_LASTING_FLAGS = ("other_protocol", "missing_answers")
"""These hold whatever made the estimate. The other flags are about the bank's."""


@dataclass(frozen=True)
class Findings:
    """One scenario's scores at some steps, as estimated for the step `around`."""

    history: ScenarioHistory
    steps: Mapping[int, Step]
    around: int

    @cached_property
    def margins(self) -> Margins | None:
        return self.history.margins(self.steps, self.around)

    @property
    def numbers(self) -> list[int]:
        """The steps that have a score here, in order."""
        return self._measured[0]

    @cached_property
    def levels(self) -> Levels:
        # Kriging follows smooth moves already, and smoothing it again would flatten a run that swings.
        return self._measured[1] if self.margins else smoothed(self._measured[1])

    def level(self, step: int) -> Interval:
        """Return the score at a step."""
        score, deviation = self.levels.level(self.numbers.index(step))
        score, below, above = float(np.clip(score, 0, 1)), *[NORMAL_HALF_WIDTH * deviation] * 2
        if self._leans_on_bank:  # the bank's error may be the same at every step, so smoothing cannot narrow it
            alone = self.steps[step].alone[self.history.scenario]
            below, above = alone.score - alone.low, alone.high - alone.score
        return Interval(score, max(0.0, score - below), min(1.0, score + above))

    def change(self, earlier: int, later: int) -> Interval:
        """Return the later step's score less the earlier one's."""
        score, deviation = self.levels.change(self.numbers.index(earlier), self.numbers.index(later))
        return Interval(score, score - NORMAL_HALF_WIDTH * deviation, score + NORMAL_HALF_WIDTH * deviation)

    def estimate(self) -> Estimate:
        """Return the estimate at the step `around`."""
        scenario, step = self.history.scenario, self.steps[self.around]
        alone, asked = step.alone[scenario], len(step.answers[scenario].positions)
        if alone.asked == len(self.history.weights) or len(self.numbers) == 1:
            return alone
        level = self.level(self.around)
        parts = {name: float(np.clip(x + level.score - alone.score, 0, 1)) for name, x in alone.subscenarios.items()}
        found = replace(alone, **vars(level), asked=asked, subscenarios=parts, estimator=f"history/{ESTIMATOR_VERSION}")
        if self._leans_on_bank:
            return found
        raised = {"missing_answers": self.margins and self.margins.failed, "fast_moving": self._is_too_fast}
        flags = (*(flag for flag in _LASTING_FLAGS if flag in alone.flags), *filter(raised.get, raised))
        return replace(
            found, flags=tuple(dict.fromkeys(flags)), anchor_mean=None, p_irt=None, effective_sample_size=None
        )

    def falls(self, alpha: float) -> Iterator[Fall]:
        """Yield the falls that the step `around` shows, wrongly with a chance of at most `alpha`.

        A fall into or out of the step comes first. Failing that, one from the best step since the last fall counts.
        """
        numbers, now = self.numbers, self.numbers.index(self.around)
        pairs = [(numbers[n - 1], numbers[n]) for n in (now, now + 1) if 0 < n < len(numbers)]
        falls = [pair for pair in pairs if self._has_fallen(*pair, NEIGHBOURS_SHARE * alpha / len(pairs))]
        if (
            not falls
            and now > 1
            and self._has_fallen(self.peak, self.around, (1 - NEIGHBOURS_SHARE) * alpha / (now - 1))
        ):
            falls = [(self.peak, self.around)]
        for since, step in falls:
            change = self.change(since, step)
            yield Fall(-change.score, -change.high, -change.low, self.history.scenario, since, step)

    @cached_property
    def peak(self) -> int:
        """The best step since the last fall, up to `around`. One that is less surely good counts for less."""
        numbers = [number for number in self.numbers if number <= self.around]
        last = self.steps[numbers[-2]].design.peaks.get(self.history.scenario, 0) if len(numbers) > 1 else 0
        since = {n: np.subtract(*self.levels.level(index)) for index, n in enumerate(numbers) if n >= last}
        return max(since, key=since.__getitem__)

    def hindsight(self) -> dict[int, Interval]:
        """Return the scores of the other steps that were estimated together with `around`."""
        return {n: self.level(n) for n in (self.margins.steps if self.margins else self.numbers) if n != self.around}

    @cached_property
    def _measured(self) -> tuple[list[int], Levels]:
        if not (margins := self.margins):
            return self.history.from_scores(self.steps)
        scenario = self.history.scenario
        numbers = [number for number, step in self.steps.items() if scenario in step.alone]
        levels = margins.levels().among(np.isin(numbers, margins.steps))
        for index, number in enumerate(numbers):
            step = self.steps[number]
            if number not in margins.steps or (self.history.has_bank and not step.answers[scenario].is_targeted.any()):
                found = step.alone[scenario]
                levels = levels.or_better(index, found.score, (found.high - found.low) / (2 * NORMAL_HALF_WIDTH))
        return numbers, levels

    def _has_fallen(self, earlier: int, later: int, alpha: float) -> bool:
        change, deviation = self.levels.change(self.numbers.index(earlier), self.numbers.index(later))
        # Even where every item is asked, the flip of one or two is no news.
        return bool(change < ndtri(alpha) * max(deviation, self.history.weights.max()))

    @property
    def _leans_on_bank(self) -> bool:
        return self.history.has_bank and self.history.baseline(self.steps) is None

    @property
    def _is_too_fast(self) -> bool:
        """Whether the other steps predicted this one so poorly that random items would have done about as well."""
        index, scenario = self.numbers.index(self.around), self.history.scenario
        if self.margins:
            return bool(
                self.margins.model.unexplained[self.margins.steps.index(self.around)]
                > MOST_UNEXPLAINED["log_likelihoods"]
            )
        own, other = (self.steps[self.numbers[n]].answers[scenario] for n in (index, index - 1 if index else 1))
        _, here, there = np.intersect1d(own.positions, other.positions, return_indices=True)
        if len(here) < FEWEST_SHARED:
            return False
        first, second = own.scores[here], other.scores[there]
        return bool(np.var(first - second) > MOST_UNEXPLAINED["scores"] * (first.var() + second.var()))


def mean_change(since: int, changes: Mapping[str, Interval]) -> Change:
    """Return the change of the scenarios' mean, whose errors are independent, with the scenarios' own changes."""
    score = float(np.mean([one.score for one in changes.values()]))
    half_width = float(np.linalg.norm([one.high - one.score for one in changes.values()])) / len(changes)
    return Change(score, score - half_width, score + half_width, since, dict(changes))
