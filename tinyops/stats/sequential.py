"""A weighted total is tested by betting, which is valid at any time (Waudby-Smith and Ramdas, arXiv 2010.09686).

Each item drawn gives an unbiased estimate of the total: what is known, plus what is expected of the rest, plus the
item's surprise over its chance of being drawn. Bets on these estimates cannot be expected to gain unless the total is
beyond the threshold, so by Ville's inequality they multiply their stake by 1/α with a chance of α at most. The
forecast sets chances and bets before each draw: a bad one costs items, and never validity.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import expit

EFFECTS = np.array([0.015, 0.06, 0.16])
"""The distances from the threshold that are bet on, in standard deviations of one draw."""
STAKES = np.array([0.02, 0.05, 0.93])
"""The share of the first stake that is bet on each of the `EFFECTS`."""
MAX_AT_RISK = 0.9
"""The largest share of its wealth that a bet can lose on one draw."""
LEAST_CHANCE = 0.75
"""The floor of an item's chance, relative to its weight. A rare draw can surprise greatly, which keeps bets small."""
COVERED_EFFECT = 0.1
"""Under a sharp forecast, the floor of an item's chance just allows a bet on this distance, as in `EFFECTS`."""
HIGHEST_FLOOR = 4
"""The most that this floor can be, relative to the item's weight. At that, the forecast hardly steers the draws."""
LEAN = 4
"""How fast the floor that serves the less likely finding falls, in log-odds per standard error of the draws' lead."""
LEAST_COVER = 0.05
"""The share of its floor that the less likely finding keeps."""
BATCH_DIVISOR = 5
"""A batch is this many times smaller than the draws in which chance alone would be likely to settle the test."""
FORECAST_WORTH = 1.2
"""The squared surprise that the forecast's variance counts as, against the observed one: about 8 draws."""
TRIES, EXHAUSTIVE_TRIES = 4, 40
"""The draws with replacement that are made for each item of a batch."""


@dataclass(frozen=True)
class Forecast:
    """A forecast gives the expected mean and variance of each item's value, as (items,)."""

    mean: np.ndarray
    variance: np.ndarray
    sharp: np.ndarray | bool = False
    """A mask of the items that were forecast from their margins, which leave most of them nearly certain."""


class _Draws(NamedTuple):
    """These (draws,) arrays hold what the bets are placed on."""

    estimate: np.ndarray
    worst: np.ndarray
    """The least that the estimate could have been."""
    variance: np.ndarray
    spread: np.ndarray
    """The standard deviation that a draw would have if no item were known yet."""


class _LowerBound:
    """This gathers evidence that a total is above any threshold. An upper bound is the lower bound of its negative."""

    def __init__(self, certain: float) -> None:
        self.certain = certain
        """The least that the total can be."""
        self.draws = _Draws(*np.empty((4, 0)))

    def wealth(self, threshold: float) -> np.ndarray:
        """Return the wealth from betting that the total is above `threshold`, at the start and after each draw."""
        estimate, worst, variance, spread = self.draws
        distances = EFFECTS[:, None] * spread
        bets = np.minimum(distances / (variance + distances**2), MAX_AT_RISK / np.maximum(threshold - worst, 1e-9))
        growth = np.log1p(bets * (estimate - threshold)).cumsum(axis=1)
        return np.append(1, STAKES @ np.exp(np.clip(growth, -100, 100)))

    def exceeds(self, threshold: float, alpha: float) -> bool:
        return bool(self.certain > threshold or self.wealth(threshold).max() >= 1 / alpha)

    def value(self, alpha: float, highest: float) -> float:
        """Return the largest threshold that the total is shown to exceed."""
        low, high = self.certain, highest
        while high - low > 1e-5:
            middle = (low + high) / 2
            low, high = (middle, high) if self.exceeds(middle, alpha) else (low, middle)
        return low


class TotalTest:
    """This tests whether Σ weights × values is above or below `threshold`. `alphas` bound each wrong finding's chance.

    `limits` is (2, items): the least and the most that each value can be. An item that is `sampled` has a new value
    every time, and counts by its expectation. The others are drawn once.
    """

    def __init__(
        self,
        weights: np.ndarray,
        limits: np.ndarray,
        sampled: np.ndarray,
        threshold: float,
        alphas: tuple[float, float],
    ) -> None:
        self._weights, self._limits, self._sampled = weights, limits, sampled
        self._threshold, self._alphas = threshold, alphas
        self._above, self._below = _LowerBound(weights @ limits[0]), _LowerBound(-weights @ limits[1])
        self._surprise = self._forecast_surprise = FORECAST_WORTH
        self.open = weights > 0
        """The items that can still be drawn."""

    def narrow(self, limits: np.ndarray) -> None:
        """Take in closer limits for the items that can still be drawn, which were learned outside the draws."""
        limits = np.where(self.open, limits, self._limits)
        self._above.certain += self._weights @ (limits[0] - self._limits[0])
        self._below.certain += self._weights @ (self._limits[1] - limits[1])
        self._limits = limits

    def chances(self, forecast: Forecast) -> np.ndarray:
        """Return the best chances to draw by: higher where an item weighs more, and where its value is less certain."""
        weights, spreads = self._weights * self.open, np.sqrt(forecast.variance)
        if (forecast.sharp & self.open).any():
            least = self._least_for_bets(forecast)
        else:
            largest_surprise = np.abs(self._limits - forecast.mean).max(axis=0)
            least = LEAST_CHANCE * largest_surprise / np.average(largest_surprise, weights=weights)
        chances = weights * np.maximum(spreads / np.average(spreads, weights=weights), least)
        return chances / chances.sum()

    def safe_batch(self, margin: float = 0) -> int:
        """Return a number of draws that is unlikely to settle the test before the last of them.

        With a `margin`, showing that the total is that near to the threshold settles it too.
        """
        wealths = self._above.wealth(self._threshold)[-1], self._below.wealth(-self._threshold)[-1]
        to_go = -np.log(np.multiply(wealths, self._alphas).max())
        if margin:
            ends = self._above.wealth(self._threshold - margin), self._below.wealth(-self._threshold - margin)
            to_go = min(to_go, max(0, -np.log(np.multiply(np.max(ends, axis=1), self._alphas).min())))
        return int((to_go / EFFECTS.max()) ** 2 / BATCH_DIVISOR)

    def observe(self, drawn: np.ndarray, chances: np.ndarray, forecast: Forecast, values: np.ndarray) -> None:
        """Update the test with a batch of items, in the order in which they were drawn by `chances`.

        `values` is (2, drawn): the least and the most that each can be, which differ if an answer is missing.
        """
        mine = self.open[drawn]
        drawn, values = drawn[mine], values[:, mine]
        if len(drawn) and chances[self.open].all():
            self._bet(drawn, chances, forecast, values)
        settled = self._weights[drawn] * ~self._sampled[drawn]
        self._above.certain += settled @ (values[0] - self._limits[0, drawn])
        self._below.certain += settled @ (self._limits[1, drawn] - values[1])
        self.open[drawn] = self._sampled[drawn]

    def side(self) -> int:
        """Return 1 if the total is shown to be above the threshold, −1 if below, and otherwise 0."""
        return -1 if self.is_below(self._threshold) else int(self.is_above(self._threshold))

    def is_above(self, value: float) -> bool:
        """Return whether the total is shown to be above `value`. What is certain overrules the bets."""
        return bool(-self._below.certain >= value) and self._above.exceeds(value, self._alphas[0])

    def is_below(self, value: float) -> bool:
        """Return whether the total is shown to be below `value`."""
        return bool(self._above.certain <= value) and self._below.exceeds(-value, self._alphas[1])

    def summary(self) -> tuple[float | None, float, float]:
        """Return an estimate of the total, and the lowest and highest values that the draws leave plausible."""
        above, below = self._above, self._below
        ends = above.value(self._alphas[0], -below.certain), -below.value(self._alphas[1], -above.certain)
        low, high = sorted(map(float, ends))
        if not self.open.any():
            return (low + high) / 2, low, high
        if not len(above.draws.estimate):
            return None, low, high
        precision = above.draws.spread**2 / above.draws.variance
        estimate = np.average(above.draws.estimate - below.draws.estimate, weights=precision) / 2
        return float(np.clip(estimate, low, high)), low, high

    def _least_for_bets(self, forecast: Forecast) -> np.ndarray:
        """Return the floors of the chances under which the bets on the likelier finding need not be held back.

        A bet is limited by the worst surprise that a draw could bring. Only a fall can hurt a bet on "above", and only
        a rise one on "below". As the uncertain items run out the bets grow, and with them the floors.
        """
        weights, spreads = self._weights * self.open, np.sqrt(forecast.variance)
        bet = COVERED_EFFECT * (self._weights @ spreads) / (weights @ spreads) ** 2
        precisions = 1 / self._above.draws.variance
        estimates = (self._above.draws.estimate - self._below.draws.estimate) / 2
        lead = precisions @ (estimates - self._threshold) / np.sqrt(precisions.sum()) if len(precisions) else 0
        covers = np.clip(2 * expit(LEAN * lead * np.array([1, -1])), LEAST_COVER, 1)
        surprises = covers[:, None] * np.abs(self._limits - forecast.mean)
        return np.asarray(min(bet * weights.sum(), HIGHEST_FLOOR) * surprises.max(axis=0))

    def _bet(self, drawn: np.ndarray, chances: np.ndarray, forecast: Forecast, values: np.ndarray) -> None:
        def so_far(changes: np.ndarray) -> np.ndarray:
            return np.append(0, changes[:-1].cumsum())

        rest, once, weights = self.open, ~self._sampled[drawn], self._weights
        leverage = np.divide(weights, chances, out=np.zeros(len(weights)), where=rest)
        chance_left = chances[rest].sum() - so_far(chances[drawn] * once)

        surprises, expected = (values.mean(axis=0) - forecast.mean[drawn]) ** 2, forecast.variance[drawn]
        scale = (self._surprise + so_far(surprises)) / (self._forecast_surprise + so_far(expected))
        self._surprise += surprises.sum()
        self._forecast_surprise += expected.sum()
        shares = weights * leverage * forecast.variance
        variance = scale * chance_left * (shares.sum() - so_far(shares[drawn] * once))
        spread = np.sqrt(scale) * (weights @ np.sqrt(forecast.variance))

        for bound, sign, seen, limit in zip((self._above, self._below), (1, -1), values, self._limits, strict=True):
            room, surprise = sign * (forecast.mean - limit), sign * (seen - forecast.mean[drawn])
            centre = bound.certain + weights[rest] @ room[rest] + so_far(weights[drawn] * surprise * once)
            estimate = centre + chance_left * leverage[drawn] * surprise
            worst = centre - chance_left * (leverage * room).max()
            bound.draws = _Draws(*np.hstack([bound.draws, [estimate, worst, variance, spread]]))


def draw(
    chances: np.ndarray, sampled: np.ndarray, count: int, rng: np.random.Generator, exhaustive: bool = False
) -> np.ndarray:
    """Draw up to `count` items by `chances`, from those that are left. Only `sampled` items can be drawn again.

    Near the end that gives fewer than are left. An `exhaustive` draw tries harder, where another call would be dear.
    """
    drawn = rng.choice(len(chances), (EXHAUSTIVE_TRIES if exhaustive else TRIES) * count, p=chances)
    kept = sampled[drawn]
    kept[np.unique(drawn, return_index=True)[1]] = True
    return drawn[kept][:count]
