"""This module implements the p-IRT and gp-IRT estimators of Maia Polo et al. (2024), arXiv 2402.14992."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

ABILITY_PRECISION = 0.25
"""The precision of a weak prior, without which the ability diverges when all answers are right or wrong."""
NEWTON_STEPS, TOLERANCE = 50, 1e-8
ANCHOR_VARIANCE_SHARE = 0.25
"""The paper takes a mean over anchors to have a quarter of the variance of one over random items."""


@dataclass(frozen=True)
class Irt:
    """An item response model gives the chance of a right answer as sigmoid(discrimination · ability − difficulty)."""

    discrimination: np.ndarray  # (items, dimensions)
    difficulty: np.ndarray  # (items,)
    typical_ability: np.ndarray  # (dimensions,)
    thresholds: np.ndarray  # (items,) from which a score counts as right

    def predict(self, scores: np.ndarray) -> np.ndarray:
        """Return a model's chance of a right answer on every item, from its (items,) scores or NaN."""
        right = binarise(scores, self.thresholds)
        seen = ~np.isnan(right)
        slopes, difficulty, outcome = self.discrimination[seen].astype(float), self.difficulty[seen], right[seen]

        def loss(ability: np.ndarray) -> float:
            logits = slopes @ ability - difficulty
            prior = ABILITY_PRECISION * np.sum((ability - self.typical_ability) ** 2) / 2
            return prior + np.sum(np.logaddexp(0, logits) - outcome * logits)

        ability = self.typical_ability.astype(float)
        for _ in range(NEWTON_STEPS):
            chance = expit(slopes @ ability - difficulty)
            gradient = slopes.T @ (outcome - chance) - ABILITY_PRECISION * (ability - self.typical_ability)
            curvature = (slopes.T * chance * (1 - chance)) @ slopes + ABILITY_PRECISION * np.eye(len(ability))
            step, before = np.linalg.solve(curvature, gradient), loss(ability)
            if step @ gradient < TOLERANCE:
                break
            while loss(ability + step) > before:
                step /= 2
            ability += step
        return expit(self.discrimination @ ability - self.difficulty)


def threshold(scores: np.ndarray) -> float:
    """Return the cut-off at which rounding scores to right or wrong best keeps their total."""
    seen = scores[~np.isnan(scores)]
    values, counts = np.unique(seen[seen > 0], return_counts=True)
    if not len(values) or values[0] == 1:
        return 0.5
    at_or_above = counts[::-1].cumsum()[::-1]
    return float(values[np.abs(at_or_above - seen.sum()).argmin()])


def binarise(scores: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """Return 1 where a score reaches its item's threshold, 0 where it does not, and NaN where there is none."""
    return np.where(np.isnan(scores), np.float32("nan"), scores.astype(np.float32) >= thresholds.astype(np.float32))


def p_irt(scores: np.ndarray, predicted: np.ndarray, weights: np.ndarray) -> float:
    """Return the scenario's score, with predictions standing in for the items that were not answered."""
    return float(weights @ np.where(np.isnan(scores), predicted, scores))


def blend(bias: float, variance: float, asked: int, clustered: bool) -> float:
    """Return λ, the anchor mean's share of gp-IRT, from the IRT model's error and the variance of one item's score."""
    sampling = variance * (ANCHOR_VARIANCE_SHARE if clustered else 1) / asked
    return bias**2 / (bias**2 + sampling) if bias else 0.0
