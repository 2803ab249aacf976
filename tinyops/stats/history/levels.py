"""A run's scores at several steps have a joint normal distribution, which smoothing can narrow.

Smoothing assumes that most steps of a run are alike in size, and that any one may be a jump of any size. So a small
difference is shrunk toward the run's trend, and one that the answers leave no doubt about is kept.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

STEP_SIZES = np.array([0.004, 0.012, 0.035, 0.12, 0.35])
"""The standard deviations that a step's change of score may have."""
STEP_CHANCES = np.array([0.12, 0.12, 0.12, 0.54, 0.1])
"""Their chances before anything is known of the run, which count as `PRIOR_STEPS` of its steps."""
PRIOR_STEPS = 4
JUMP_CHANCE = 0.4
"""The least chance of a large step, however calm the run has been. It is high so that falls are not hidden."""
TREND_SIZE = 0.005
"""The size of a change that all steps share."""
EARLY_PACE = 0.08
"""The size of a change that the first steps share, and that fades as 1 / step. Most runs start fast."""
SWEEPS = 6
_JITTER = 1e-10


@dataclass(frozen=True)
class Levels:
    """The estimated scores of a run's steps, with the covariance of their errors."""

    means: np.ndarray  # (steps,)
    covariance: np.ndarray  # (steps, steps)

    def level(self, step: int) -> tuple[float, float]:
        """Return the score at the step with this index, and its standard deviation."""
        return float(self.means[step]), float(np.sqrt(max(self.covariance[step, step], 0)))

    def change(self, earlier: int, later: int) -> tuple[float, float]:
        """Return the difference between two steps' scores, and its standard deviation."""
        contrast = np.zeros(len(self.means))
        contrast[later] += 1
        contrast[earlier] -= 1
        return float(contrast @ self.means), float(np.sqrt(max(contrast @ self.covariance @ contrast, 0)))

    def among(self, known: np.ndarray) -> Levels:
        """Return these levels as the `known` ones of more steps. Nothing is known of the others."""
        means, covariance = np.zeros(len(known)), np.diag(np.where(known, 0, np.inf))
        means[known], covariance[np.ix_(known, known)] = self.means, self.covariance
        return Levels(means, covariance)

    def or_better(self, step: int, score: float, deviation: float) -> Levels:
        """Return these levels with one step's replaced by an independent estimate, if that is the more precise."""
        if deviation >= self.level(step)[1]:
            return self
        means, covariance = self.means.copy(), self.covariance.copy()
        covariance[step], covariance[:, step] = 0, 0
        means[step], covariance[step, step] = score, deviation**2
        return Levels(means, covariance)


def smoothed(measured: Levels) -> Levels:
    """Return the posterior of the scores, by expectation propagation over the size of each step."""
    if (count := len(measured.means) - 1) < 1:
        return measured
    differences = np.diff(np.eye(count + 1), axis=0)
    cross = measured.covariance @ differences.T
    pace = EARLY_PACE / (1 + np.arange(count))
    seen = differences @ measured.means
    noise = differences @ cross + TREND_SIZE**2 + np.outer(pace, pace) + _JITTER * np.eye(count)
    # Each step's prior is stood in for by a normal one, which gives the same posterior mean and variance.
    centres, variances, chances = np.zeros(count), np.full(count, STEP_SIZES[-2] ** 2), STEP_CHANCES
    for _ in range(SWEEPS):
        inverse = np.linalg.inv(noise + np.diag(variances))
        own_variance = np.maximum(1 / inverse.diagonal() - variances, _JITTER)
        own_mean = centres + inverse @ (seen - centres) / inverse.diagonal()
        totals = own_variance[:, None] + STEP_SIZES**2
        shares = softmax(
            np.log(chances) - (own_mean[:, None] ** 2 / totals + np.log(totals)) / 2,
            axis=1,
        )
        kept = STEP_SIZES**2 / totals
        mean_kept = np.sum(shares * kept, axis=1)
        spread = np.sum(shares * kept**2, axis=1) - mean_kept**2
        remaining = np.minimum(mean_kept + own_mean**2 * spread / own_variance, 0.99)
        variances = own_variance * remaining / (1 - remaining)
        centres = own_mean * (mean_kept - remaining) / (1 - remaining)
        chances = (shares.sum(axis=0) + PRIOR_STEPS * STEP_CHANCES) / (count + PRIOR_STEPS)
        chances[-2] = max(chances[-2], JUMP_CHANCE)
    gain = np.linalg.solve(noise + np.diag(variances), cross.T).T
    return Levels(measured.means - gain @ (seen - centres), measured.covariance - gain @ cross.T)
