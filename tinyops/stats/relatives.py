"""A model's log-likelihoods forecast where a relative of it, such as a later checkpoint, answers differently.

Within an item, the relative's normalised log-likelihoods are a regression on the model's own, on the choices' lengths
and places and on which is right, plus noise. Both are learned from the items that the relative has answered. An
item's score can change only if its margin is small beside that noise.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from tinyops.stats.choices import Choices

RIDGE = 2.0
"""How many choices' worth of evidence holds each coefficient at the value that means no change."""
LENGTH_POWER = 0.25
"""The noise in a choice's log-likelihood grows with its length to this power."""
NOISE_WIDTH = 0.6
"""The scale of the logistic noise, in units of the residuals' mean size."""
LEAST_NOISE = 1e-3
"""The smallest noise, as a share of the spread of an item's choices, which matters when the two models are equal."""
_NODES, _NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(5)


class Movement(NamedTuple):
    """What a relative's answers so far say about its other answers."""

    chances: np.ndarray
    """Its chance of being right on each item, as (items,)."""
    noise: float
    """The size of the movement that is left unexplained, as a share of how far apart its choices lie."""


def forecast_movement(choices: Choices, own: np.ndarray, relative: np.ndarray) -> Movement:
    """Forecast a relative's answers. Both arrays are (items, choices) log-likelihoods, with NaN in unanswered rows.

    The relative must have answered some of the items that the model has.
    """
    present, divisors = choices.present, choices.divisors
    spreads = choices.lengths**LENGTH_POWER / divisors
    precisions = present / spreads**2

    def centred(values: np.ndarray) -> np.ndarray:
        values = np.where(present, values, 0)
        return values - (precisions * values).sum(axis=-1, keepdims=True) / precisions.sum(axis=-1, keepdims=True)

    before, after = centred(own / divisors), centred(relative / divisors)
    places = np.eye(present.shape[1])[:, None, :] * spreads
    features = centred(
        np.concatenate([[before, 1 / divisors, choices.lengths / divisors, choices.right * spreads], places])
    )
    seen = present & np.isfinite(after - before)
    design, target = (features / spreads)[:, seen], ((after - before) / spreads)[seen]
    gram = design @ design.T
    coefficients = np.linalg.solve(gram + np.diag(RIDGE * gram.diagonal() / len(target) + 1e-9), design @ target)

    # Centring takes one degree of freedom from each item, and the fit a few more.
    freedom = max(len(target) - seen.any(axis=1).sum() - len(coefficients) / 2, 1)
    apart = np.abs(after / spreads)[seen].mean() + 1e-9
    noise = max(np.abs(target - coefficients @ design).mean() * np.sqrt(len(target) / freedom), LEAST_NOISE * apart)
    expected = before + np.tensordot(coefficients, features, 1)
    return Movement(_chances_of_right(choices, expected, NOISE_WIDTH * noise * spreads), float(noise / apart))


def _chances_of_right(choices: Choices, expected: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """Return the chance that the right choice is highest, by quadrature over its own noise."""
    deviations = scales[choices.right] * np.pi / np.sqrt(3)
    right = expected[choices.right] + _NODES[:, None] * deviations  # (nodes, items)
    beats = np.where(choices.present & ~choices.right, expit((right[..., None] - expected) / scales), 1)
    return _NODE_WEIGHTS @ beats.prod(axis=-1) / _NODE_WEIGHTS.sum()
