"""Kriging fills in what each item would have shown at the checkpoints that did not ask it.

    value[item, step] = features[item] @ coefficients[step] + residual[item, step]

An item's residuals are normal, with one covariance over the steps for all items, and independent of other items'. The
coefficients are fitted by generalised least squares. Which items were asked may depend on any earlier values.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array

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
    # Few items are asked at any step, so the work is done on the answers alone, with sparse matrices.
    item, step = np.nonzero(asked)
    given, own = values[item, step], features[item]
    precision = _precision(step, asked.sum(axis=1), covariance)
    (rows, columns), by_step = precision.coords, np.eye(steps)[step].T
    by_pair = coo_array((precision.data, (step[rows] * steps + step[columns], item[rows])), (steps**2, items))
    products = (features.mT @ features).reshape(items, -1)
    projected, left, scales = np.einsum("ac,acf->af", precision @ given, own), given, np.ones((items, 1))
    for _ in range(ROBUST_FITS if rescale else 1):
        if rescale:
            scales = rescale(np.bincount(item, np.einsum("ac,ac->a", precision @ left, left), items))[:, None]
        information = (by_pair @ (products / scales)).reshape(steps, steps, count, count)
        coefficient_covariance = np.linalg.inv(information.transpose(0, 2, 1, 3).reshape(prior.shape) + prior)
        coefficients = (coefficient_covariance @ (by_step @ (projected / scales[item])).ravel()).reshape(steps, count)
        left = given - np.einsum("acf,af->ac", own, coefficients[step])
    trend, (residuals, weighted) = coefficients @ features.mT, np.zeros((2, *values.shape))
    residuals[item, step], weighted[item, step] = left, precision @ left
    gains = np.zeros((items, steps, steps))
    gains[item, :, step] = precision @ covariance[step]
    return Kriging(trend + covariance @ weighted, trend, residuals, gains, scales, coefficients, coefficient_covariance)


def _precision(steps: np.ndarray, counts: np.ndarray, covariance: np.ndarray) -> coo_array:
    """Return the inverse covariance of answers at these steps, which come item by item, so many for each."""
    starts, parts = counts.cumsum() - counts, []
    for count in np.unique(counts[counts > 0]):  # items that were asked equally often are inverted together
        answers = starts[counts == count, None] + np.arange(count)
        rows, columns = np.broadcast_arrays(answers[:, :, None], answers[:, None, :])
        parts.append((np.linalg.inv(covariance[steps[rows], steps[columns]]), rows, columns))
    entries, rows, columns = (np.concatenate(part, axis=None) for part in zip(*parts, strict=True))
    return coo_array((entries, (rows, columns)), (len(steps), len(steps)))
