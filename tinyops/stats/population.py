"""A population describes how the reference models answer one scenario, by a curve per item and residual factors."""

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
from scipy.special import expit, logit

GRID = np.linspace(-6, 5, 45)
"""The abilities at which the curves are kept."""
SHAPES, SHAPE_ABILITIES = 5, 12
"""The size of the basis for how the curves change with ability, and the number of abilities that it is made from."""
SCORE_MARGIN = 0.005
"""Scores are kept this far from 0 and 1, so that their abilities are finite."""
TRUSTED_QUANTILE = 0.97
"""The top of the reference range. The few strongest models are too few to vouch for their own level."""
LEAST_VARIANCE = 0.02
"""This is added to an item's variance in standardising residuals, so that a lucky answer does not set a pattern."""


def ability_of(score: np.ndarray | float) -> np.ndarray:
    """Return the ability that goes with a true score: its logit, kept finite at 0 and 1."""
    return logit(SCORE_MARGIN + (1 - 2 * SCORE_MARGIN) * np.clip(score, 0, 1))


def at(curves: np.ndarray, ability: np.ndarray | float) -> np.ndarray:
    """Return (grid, ...) values, interpolated at one ability or several."""
    place = np.clip((np.asarray(ability) - GRID[0]) / (GRID[1] - GRID[0]), 0, len(GRID) - 1.001)
    below = place.astype(int)
    share = (place - below).astype(np.float32)[..., None]
    return curves[below] * (1 - share) + curves[below + 1] * share


def residual_scale(chance: np.ndarray) -> np.ndarray:
    """Return the standard deviation by which the residuals of items with these chances are standardised."""
    return np.sqrt(chance * (1 - chance) + np.float32(LEAST_VARIANCE))


@dataclass(frozen=True)
class Population:
    """A population holds each item's curve over ability, and how each reference model departs from the curves."""

    logits: np.ndarray  # (grid, items) of each item's expected score
    loadings: np.ndarray  # (items, factors) of the standardised residuals
    likeness: np.ndarray  # (items, features) whose products say which items an unfamiliar model would treat alike
    factors: np.ndarray  # (models, factors)
    scores: np.ndarray  # (models,) the true ones
    votes: np.ndarray  # (models,) near-duplicates share one
    dispersion: np.ndarray  # (models,) residual variance, as a share of that of right-or-wrong answers

    def __post_init__(self) -> None:
        for field in fields(self):
            object.__setattr__(self, field.name, np.asarray(getattr(self, field.name), dtype=np.float32))

    def arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays to store. The large ones are in half precision, which is far finer than they are known."""
        half = ("logits", "loadings", "likeness")
        return {f.name: getattr(self, f.name).astype("f2" if f.name in half else "f4") for f in fields(self)}

    @cached_property
    def abilities(self) -> np.ndarray:
        return ability_of(self.scores.astype(float))

    @cached_property
    def known_range(self) -> tuple[float, float]:
        """Return the lowest and the highest ability that the reference models vouch for."""
        return float(self.abilities.min()), float(np.quantile(self.abilities, TRUSTED_QUANTILE))

    @cached_property
    def curves(self) -> np.ndarray:
        return expit(self.logits)

    @cached_property
    def slopes(self) -> np.ndarray:
        return np.gradient(self.curves, float(GRID[1] - GRID[0]), axis=0)

    @cached_property
    def shapes(self) -> np.ndarray:
        """Return an (items, SHAPES) basis for how the curves change within the reference range."""
        curves = at(self.curves, np.linspace(self.abilities.min(), self.abilities.max(), SHAPE_ABILITIES))
        return np.ascontiguousarray(np.linalg.svd(curves - curves.mean(axis=0), full_matrices=False)[2][:SHAPES].T)

    @cached_property
    def shape_factors(self) -> np.ndarray:
        """Return the curves' (grid, SHAPES) coordinates in the basis of `shapes`."""
        return self.curves @ self.shapes

    def expected(self) -> np.ndarray:
        """Return the reference models' (models, items) answers, as far as the curves and factors keep them."""
        chance = at(self.curves, self.abilities)
        return chance + residual_scale(chance) * (self.factors @ self.loadings.T)
