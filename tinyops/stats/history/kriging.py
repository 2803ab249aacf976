"""Kriging fills in what each item would have shown at the checkpoints that did not ask it.

    value[item, step] = features[item] @ coefficients[step] + residual[item, step]

An item's residuals are normal, with one covariance over the steps for all items, and independent of other items'. The
coefficients are fitted by generalised least squares. Which items were asked may depend on any earlier values.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

ROBUST_FITS = 3
"""How often a fit is made in all, each time with less weight on the outliers of the last."""


@dataclass(frozen=True)
class Kriging:
    """The posterior of every value. An item has several values at a step if it has several choices."""

    means: np.ndarray  # (items, steps, choices)
    trend: np.ndarray  # (items, steps, choices) what the features explain
    residuals: np.ndarray  # (items, steps, choices) of the asked values, and 0 elsewhere
    gains: np.ndarray  # (items, steps, steps) how a step's mean moves with each step's value
    scales: np.ndarray  # (items, 1)
    coefficients: np.ndarray  # (steps, features)
    coefficient_covariance: np.ndarray  # (steps * features, steps * features)


def krige(
    values: np.ndarray,
    asked: np.ndarray,
    features: np.ndarray,
    covariance: np.ndarray,
    prior: np.ndarray,
    rescale: Callable[[np.ndarray], np.ndarray] | None = None,
) -> Kriging:
    """Return the posterior of all values.

    Args:
        values: (items, steps, choices), with any finite number where an item was not asked.
        asked: (items, steps) mask.
        features: (items, choices, features).
        covariance: (steps, steps) of an item's residuals.
        prior: (steps * features, steps * features) the prior precision of the coefficients, whose mean is 0.
        rescale: From each item's squared Mahalanobis distance to a factor on its covariance. With it, the fit is
            repeated, so that outliers count for little.
    """
    items, steps, count = len(values), len(covariance), features.shape[2]
    precisions, residuals = _precisions(asked, covariance), values * asked[:, :, None]
    products = (features.mT @ features).reshape(items, -1)
    projected = (precisions @ values @ features).reshape(items, -1)
    for _ in range(ROBUST_FITS if rescale else 1):
        surprises = np.sum(precisions @ residuals * residuals, axis=(1, 2))
        scales = rescale(surprises)[:, None] if rescale else np.ones((items, 1))
        information = (precisions.reshape(items, -1).T @ (products / scales)).reshape(steps, steps, count, count)
        coefficient_covariance = np.linalg.inv(information.transpose(0, 2, 1, 3).reshape(prior.shape) + prior)
        coefficients = (coefficient_covariance @ np.sum(projected / scales, axis=0)).reshape(steps, count)
        trend = coefficients @ features.mT
        residuals = (values - trend) * asked[:, :, None]
    gains = np.tensordot(precisions, covariance, 1).mT
    return Kriging(trend + gains @ residuals, trend, residuals, gains, scales, coefficients, coefficient_covariance)


def _precisions(asked: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    precisions, counts = np.zeros((len(asked), *covariance.shape)), asked.sum(axis=1)
    for count in np.unique(counts[counts > 0]):  # items that were asked equally often are inverted together
        rows = np.flatnonzero(counts == count)
        steps = np.nonzero(asked[rows])[1].reshape(len(rows), count)
        block = steps[:, :, None], steps[:, None, :]
        precisions[rows[:, None, None], *block] = np.linalg.inv(covariance[block])
    return precisions
