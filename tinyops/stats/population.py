"""How the reference models answer one scenario: a curve per item over ability, and how they depart from the curves."""

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
from scipy.special import expit, logit

from tinyops.stats.constants import LEAST_VARIANCE, SCORE_MARGIN, SHAPE_ABILITIES, SHAPES, TRUSTED_QUANTILE

GRID = np.linspace(-6, 5, 45)
"""The abilities at which the curves are kept."""


def ability_of(score: np.ndarray | float) -> np.ndarray:
    """Ability is the logit of the true score, kept finite at 0 and 1."""
    return logit(SCORE_MARGIN + (1 - 2 * SCORE_MARGIN) * np.clip(score, 0, 1))


def at(curves: np.ndarray, ability: np.ndarray | float) -> np.ndarray:
    """Interpolate (grid, ...) values."""
    place = np.clip((np.asarray(ability) - GRID[0]) / (GRID[1] - GRID[0]), 0, len(GRID) - 1.001)
    below = place.astype(int)
    share = (place - below).astype(np.float32)[..., None]
    return curves[below] * (1 - share) + curves[below + 1] * share


def residual_scale(chance: np.ndarray) -> np.ndarray:
    return np.sqrt(chance * (1 - chance) + np.float32(LEAST_VARIANCE))


@dataclass(frozen=True)
class Population:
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
        """For storing. Half precision is far finer than any item's parameters are known."""
        half = ("logits", "loadings", "likeness")
        return {f.name: getattr(self, f.name).astype("f2" if f.name in half else "f4") for f in fields(self)}

    @cached_property
    def abilities(self) -> np.ndarray:
        return ability_of(self.scores.astype(float))

    @cached_property
    def known_range(self) -> tuple[float, float]:
        """The lowest and the highest ability that the reference models vouch for."""
        return float(self.abilities.min()), float(np.quantile(self.abilities, TRUSTED_QUANTILE))

    @cached_property
    def curves(self) -> np.ndarray:
        return expit(self.logits)

    @cached_property
    def slopes(self) -> np.ndarray:
        return np.gradient(self.curves, float(GRID[1] - GRID[0]), axis=0)

    @cached_property
    def shapes(self) -> np.ndarray:
        """(items, SHAPES): a basis for how the curves change within the reference range."""
        curves = at(self.curves, np.linspace(self.abilities.min(), self.abilities.max(), SHAPE_ABILITIES))
        return np.ascontiguousarray(np.linalg.svd(curves - curves.mean(axis=0), full_matrices=False)[2][:SHAPES].T)

    @cached_property
    def shape_factors(self) -> np.ndarray:
        """(grid, SHAPES): the curves in that basis."""
        return self.curves @ self.shapes

    def expected(self) -> np.ndarray:
        """(models, items): the reference models' answers, as far as the curves and factors keep them."""
        chance = at(self.curves, self.abilities)
        return chance + residual_scale(chance) * (self.factors @ self.loadings.T)
