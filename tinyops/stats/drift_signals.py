"""What one evaluation says against a bank, and how that adds up over a run. docs/drift.md has the reasons."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

LEVELS = np.arange(-7.95, 8, 0.1)
"""The values that a signal's lasting level may take, in tolerances."""
OWN_SPREAD = 2 / 3
"""Of the error that each checkpoint has for itself, relative to that which a calm run's checkpoints share."""
DRIFT_AT_START, DRIFT_LATER, CHANGE = 0.3, 0.003, 0.001
"""The prior chances of drift from the first evaluation, of drift from any other, and of a new calm level."""
OUTLIER = 0.002
"""The likelihood that any reading has at least, so that one odd model counts for little."""
FEWEST_READINGS = 3
QUIET_ODDS, CLOSING_ODDS = 0.01, 0.1
OVERDISPERSION = 1.2
"""Held-out models' residuals have about this much more variance than the reference models' own."""
STRATA = 6


class Reading(NamedTuple):
    value: float
    variance: float


@dataclass(frozen=True)
class Track:
    odds: float
    """That the signal's level is beyond the tolerance now."""
    raised: bool
    """Whether the odds have passed the limit, and have not fallen to `CLOSING_ODDS` since."""
    onset: int
    """The first of the readings that speak for drift."""


def track(readings: Sequence[Reading], tolerance: float, spread: float, limit: float, two_sided: bool) -> Track:
    """Filter a level that stays as it is from one reading to the next, or now and then jumps.

    `spread` is the level's standard deviation among calm runs.
    """
    spread = max(spread / tolerance, 0.1)
    beyond = (np.abs(LEVELS) if two_sided else LEVELS) > 1
    calm = _normalised(~beyond * np.exp(-((LEVELS / spread) ** 2) / 2))
    drifted = _normalised(beyond * (np.exp(-((np.log(np.abs(LEVELS) / 2) / 0.25) ** 2) / 2) + 0.01))
    prior = (1 - DRIFT_AT_START) * calm + DRIFT_AT_START * drifted
    odds, raised, onset = 0.0, False, 0
    for count, (value, variance) in enumerate(readings, 1):
        level = np.clip(value / tolerance, LEVELS[0] if two_sided else 0, LEVELS[-1])
        noise = np.sqrt(variance / tolerance**2 + (OWN_SPREAD * spread) ** 2)
        belief = _normalised(prior * (np.exp(-(((level - LEVELS) / noise) ** 2) / 2) / noise + OUTLIER))
        odds = float(belief[beyond].sum() / belief[~beyond].sum())
        onset = count if odds < QUIET_ODDS else onset
        raised = odds > CLOSING_ODDS if raised else odds > limit and count - onset >= FEWEST_READINGS
        prior = (1 - DRIFT_LATER - CHANGE) * belief + DRIFT_LATER * drifted + CHANGE * calm
    return Track(odds, raised, onset)


def pooled(readings: Sequence[Reading]) -> Reading:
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
    """The estimate minus the true score, by the difference estimator, which is unbiased whatever is `expected`.

    Arrays are (items,). The mask `audited` was drawn by weight from the mask `rest`, the items that are no anchors.
    """
    residuals, share = (scores - expected)[audited], weights[rest].sum()
    truth = weights @ np.where(rest, expected, scores) + share * residuals.mean()
    # What calm would give. The answers' own variance grows with the drift, and would hide it.
    variance = OVERDISPERSION * dispersion * np.average(expected * (1 - expected), weights=weights * rest)
    return Reading(float(score - truth), float(share**2 * variance * (1 / len(residuals) - 1 / rest.sum())))


def misfit(given: np.ndarray, curve: np.ndarray) -> Reading | None:
    """One minus the slope of the answers on the items' curves: 0 as expected, 1 if unrelated, 2 if reversed."""
    centred = curve - curve.mean()
    if (information := centred @ centred) < 0.1:
        return None
    return Reading(float(1 - centred @ given / information), float(max(given.var(), 0.05) / information))


def anchor_excess(given: np.ndarray, is_anchor: np.ndarray, curve: np.ndarray) -> Reading | None:
    """How far anchors score above other items of like difficulty, with Mantel and Haenszel's weights for strata."""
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
