"""Drift signals measure how far one evaluation disagrees with its bank, and a filter accumulates them over a run.

docs/drift.md has the reasons.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

LEVELS = np.arange(-7.95, 8, 0.1)
"""The values that a signal's lasting level may take, in tolerances."""
OWN_SPREAD = 2 / 3
"""The spread of each checkpoint's own error, relative to the error that all checkpoints of a calm run share."""
DRIFT_AT_START, DRIFT_LATER, CHANGE = 0.3, 0.003, 0.001
"""The prior chances of drift from the first evaluation, of drift from any other, and of a new calm level."""
OUTLIER = 0.002
"""The likelihood that any reading has at least, so that one odd model counts for little."""
FEWEST_READINGS = 3
QUIET_ODDS, CLOSING_ODDS = 0.01, 0.1
OVERDISPERSION = 1.2
"""Held-out models' residuals have about this much more variance than the reference models' own."""
STRATA = 6
"""The number of bands of difficulty within which anchors are compared with other items."""
DRIFTED_LEVEL, DRIFTED_LOG_SPREAD, DRIFTED_FLOOR = 2, 0.25, 0.01
"""A drifted level is log-normal about this many tolerances, with a floor that keeps every level possible."""
LEAST_SPREAD, LEAST_INFORMATION, LEAST_VARIANCE = 0.1, 0.1, 0.05
"""The floors of calm runs' spread in tolerances, of the curves' sum of squares, and of the answers' variance."""


class Reading(NamedTuple):
    """A reading is one evaluation's value of a signal, with its sampling variance."""

    value: float
    variance: float


@dataclass(frozen=True)
class Track:
    """A track is what a signal's readings say so far about drift."""

    odds: float
    """The odds that the signal's level is now beyond the tolerance."""
    raised: bool
    """Whether the odds have passed the limit, and have not fallen to `CLOSING_ODDS` since."""
    onset: int
    """The first of the readings that speak for drift."""


def track(readings: Sequence[Reading], tolerance: float, spread: float, limit: float, two_sided: bool) -> Track:
    """Return the state of a signal after its readings, by filtering a level that is steady but may now and then jump.

    `spread` is the level's standard deviation among calm runs.
    """
    spread = max(spread / tolerance, LEAST_SPREAD)
    beyond = (np.abs(LEVELS) if two_sided else LEVELS) > 1
    calm = _normalised(~beyond * np.exp(-((LEVELS / spread) ** 2) / 2))
    distance = np.log(np.abs(LEVELS) / DRIFTED_LEVEL) / DRIFTED_LOG_SPREAD
    drifted = _normalised(beyond * (np.exp(-(distance**2) / 2) + DRIFTED_FLOOR))
    prior = (1 - DRIFT_AT_START) * calm + DRIFT_AT_START * drifted
    values, variances = np.array(readings).reshape(-1, 2).T[:, :, None]
    levels = np.clip(values / tolerance, LEVELS[0] if two_sided else 0, LEVELS[-1])
    noises = np.sqrt(variances / tolerance**2 + (OWN_SPREAD * spread) ** 2)
    likelihoods = np.exp(-(((levels - LEVELS) / noises) ** 2) / 2) / noises + OUTLIER  # (readings, levels)
    sides, jumps = np.array([beyond, ~beyond], float), DRIFT_LATER * drifted + CHANGE * calm
    odds, raised, onset = 0.0, False, 0
    for count, likelihood in enumerate(likelihoods, 1):
        joint = prior * likelihood
        outside, within = (sides @ joint).tolist()
        odds = outside / within
        onset = count if odds < QUIET_ODDS else onset
        raised = odds > CLOSING_ODDS if raised else odds > limit and count - onset >= FEWEST_READINGS
        prior = (1 - DRIFT_LATER - CHANGE) / (outside + within) * joint + jumps
    return Track(odds, raised, onset)


def pooled(readings: Sequence[Reading]) -> Reading:
    """Return the mean of independent readings, with its variance."""
    values, variances = np.array(readings).T
    return Reading(float(values.mean()), float(variances.mean() / len(values)))


def audit_error(
    score: float,
    scores: np.ndarray,
    audited: np.ndarray,
    rest: np.ndarray,
    expected: np.ndarray,
    weights: np.ndarray,
    dispersion: float,
) -> Reading:
    """Return the estimate minus the true score, by the difference estimator, which is unbiased for any `expected`.

    Arrays are (items,). The mask `audited` was drawn by weight from the mask `rest`, the items that are no anchors.
    """
    residuals, share = (scores - expected)[audited], weights[rest].sum()
    truth = weights @ np.where(rest, expected, scores) + share * residuals.mean()
    # What calm would give. The answers' own variance grows with the drift, and would hide it.
    variance = OVERDISPERSION * dispersion * np.average(expected * (1 - expected), weights=weights * rest)
    return Reading(float(score - truth), float(share**2 * variance * (1 / len(residuals) - 1 / rest.sum())))


def misfit(given: np.ndarray, curve: np.ndarray) -> Reading | None:
    """Return one minus the slope of the answers on the items' curves: 0 as expected, 1 if unrelated, 2 if reversed."""
    centred = curve - curve.mean()
    if (information := centred @ centred) < LEAST_INFORMATION:
        return None
    return Reading(float(1 - centred @ given / information), float(max(given.var(), LEAST_VARIANCE) / information))


def anchor_excess(given: np.ndarray, is_anchor: np.ndarray, curve: np.ndarray) -> Reading | None:
    """Return how far anchors score above other items of like difficulty, with Mantel–Haenszel weights for strata."""
    strata, residuals = curve.argsort(stable=True).argsort() * STRATA // len(curve), given - curve
    gaps, sizes = [], []
    for stratum in range(STRATA):
        anchors, others = (residuals[(strata == stratum) & side] for side in (is_anchor, ~is_anchor))
        if len(anchors) and len(others):
            gaps.append(anchors.mean() - others.mean())
            sizes.append(1 / (1 / len(anchors) + 1 / len(others)))
    return Reading(float(np.average(gaps, weights=sizes)), float(residuals.var() / sum(sizes))) if gaps else None


def _normalised(weights: np.ndarray) -> np.ndarray:
    return weights / weights.sum()
