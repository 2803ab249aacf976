"""This module finds which of several estimates may belong to the truly best model."""

from statistics import NormalDist

import numpy as np


def may_be_best(scores: np.ndarray, lows: np.ndarray, highs: np.ndarray, confidence: float = 0.95) -> np.ndarray:
    """Return a mask that includes the truly best with at least this confidence, from scores and their 95% intervals.

    This is subset selection (Gupta, 1965) with Bonferroni's bound. The highest of many estimates owes some of its
    lead to luck, so the gap that counts as a tie grows with their number.
    """
    normal, best = NormalDist(), scores.argmax()
    spreads = np.hypot(scores[best] - lows[best], highs - scores) / normal.inv_cdf(0.975)
    return scores[best] - scores <= normal.inv_cdf(1 - (1 - confidence) / max(len(scores) - 1, 1)) * spreads + 1e-9
