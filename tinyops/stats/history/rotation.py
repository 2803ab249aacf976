"""With scores alone, a run is a repeated survey with a rotating panel.

An item's score at one step predicts its score at the next. So items that are asked again show the change, and new ones
improve the level. Which items are asked does not depend on any score, so the estimates are unbiased.
"""

import numpy as np

from tinyops.stats.history.kriging import krige
from tinyops.stats.history.levels import Levels

GROUP_PRIOR = 4
"""A subscenario's mean is shrunk as if it had this many more items of average score."""
LINK_PRIOR = 60
"""The correlation of two neighbouring steps is shrunk toward the run's as if they shared this many more items."""
MOST_CORRELATION = 0.98
UNEXPLAINED = 0.7
"""The share of the variance between items that a bank is taken to leave unexplained."""
_FLAT = 1e-6


def survey_levels(scores: np.ndarray, positions: np.ndarray, weights: np.ndarray, subscenarios: np.ndarray) -> Levels:
    """Return each step's score.

    Args:
        scores: (positions, steps), NaN where an item was not asked.
        positions: The places of those items among all of the scenario's.
        weights: Each of the scenario's items' share of the score.
        subscenarios: Each one's subscenario, numbered from 0.
    """
    asked, steps, own = ~np.isnan(scores), scores.shape[1], weights[positions]
    values = scores - _explained(scores, positions, weights, subscenarios)
    covariance = _covariance(values, asked)
    fit = krige(
        np.nan_to_num(values)[:, :, None], asked, np.ones((len(scores), 1, 1)), covariance, _FLAT * np.eye(steps)
    )
    reliance = np.eye(steps) - np.tensordot(own, fit.gains, 1)
    unexplained = weights @ weights * covariance - np.tensordot(own**2, fit.gains, 1) @ covariance
    means = own @ fit.means[:, :, 0] + (1 - own.sum()) * fit.coefficients[:, 0]
    return Levels(means, unexplained + reliance @ fit.coefficient_covariance @ reliance.T)


def overlap_correlations(scores: np.ndarray) -> np.ndarray:
    """Return the correlations of the errors of a bank's estimates, from the (items, steps) scores behind them.

    Two steps share an error as far as they were asked the same items and answered them alike.
    """
    asked, steps = ~np.isnan(scores), scores.shape[1]
    differences = np.diff(scores, axis=1)
    flips = (np.nansum(differences**2) + 1) / (np.isfinite(differences).sum() + 2)
    likeness = np.clip(1 - flips / (2 * UNEXPLAINED * np.nanvar(scores) + _FLAT), 0, MOST_CORRELATION)
    shared = asked.T.astype(float) @ asked / np.sqrt(np.outer(asked.sum(axis=0), asked.sum(axis=0)))
    return likeness * shared + (1 - likeness) * np.eye(steps)


def _explained(scores: np.ndarray, positions: np.ndarray, weights: np.ndarray, subscenarios: np.ndarray) -> np.ndarray:
    """Return the part of each score that its subscenario explains, which sums to 0 over the scenario."""
    spreads, asked = np.nanstd(scores, axis=0), ~np.isnan(scores)
    centred, repeats = np.nan_to_num(scores - np.nanmean(scores, axis=0)), np.maximum(asked.sum(axis=1), 1)
    parts = centred @ spreads, asked @ spreads**2
    # An item counts once, however often it was asked.
    totals, sizes = (np.bincount(subscenarios[positions], x / repeats, subscenarios.max() + 1) for x in parts)
    effects = (totals / (sizes + GROUP_PRIOR * np.mean(spreads**2) + _FLAT))[subscenarios]
    return np.outer((effects - weights @ effects)[positions], spreads)


def _covariance(values: np.ndarray, asked: np.ndarray) -> np.ndarray:
    """Return the covariance over steps: a lasting part that each step's training erodes, and noise."""
    counts = asked.sum(axis=0)
    centred = np.nan_to_num(values - np.nanmean(values, axis=0))
    # One made-up answer at each extreme keeps a few like answers from passing for certainty.
    spreads = np.sqrt((np.sum(centred**2, axis=0) + 0.5) / (counts + 1))
    standard, seen = centred / spreads, asked.astype(float)
    squares, shared = (standard**2).T @ seen, seen.T @ seen
    distances = (squares + squares.T) / 2 - standard.T @ standard
    power = np.sum(standard**2, axis=0) / counts
    distances += shared * (1 - (power + power[:, None]) / 2)

    def correlation(lag: int) -> float:
        return float(1 - (np.trace(distances, lag) + 1) / (np.trace(shared, lag) + 2))

    near = np.clip(correlation(1), 0.05, MOST_CORRELATION)
    lags = [lag for lag in range(2, 5) if lag < len(spreads)]
    lasting = np.mean([(max(correlation(lag), 0.01) / near) ** (1 / (lag - 1)) for lag in lags] or [near**0.5])
    reliability = min(near / np.clip(lasting, near, 0.995), MOST_CORRELATION)
    own = 1 - (distances.diagonal(1) + LINK_PRIOR * (1 - near)) / (shared.diagonal(1) + LINK_PRIOR)
    ages = np.append(0, -np.log(np.clip(own / reliability, 0.01, 0.998)).cumsum())
    correlations = reliability * np.exp(-np.abs(ages - ages[:, None])) + (1 - reliability) * np.eye(len(spreads))
    return correlations * np.outer(spreads, spreads)
