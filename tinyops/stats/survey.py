"""Survey sampling draws stratified random items, and gives estimates that assume nothing about the model."""

import numpy as np

from tinyops.stats.anchors import AnchorSet
from tinyops.stats.constants import BETWEEN_SUBSCENARIOS, MOST_UNANSWERED, TINY


def stratified_sample(
    weights: np.ndarray, subscenarios: np.ndarray, difficulty: np.ndarray, count: int, rng: np.random.Generator
) -> AnchorSet:
    """Draw a systematic sample in proportion to weight, along the items in order of subscenario and difficulty."""
    if count >= len(weights):
        return AnchorSet(np.arange(len(weights)), weights)
    sizes, rate = _with_every_subscenario(weights, subscenarios, count)
    chances = sizes * rate
    while chances.max() > 1:
        sure = chances >= 1
        chances = np.where(sure, 1, sizes * (count - sure.sum()) / sizes[~sure].sum())
    order = np.lexsort((rng.random(len(weights)), difficulty, subscenarios))
    places = np.searchsorted(np.cumsum(chances[order]), rng.uniform(TINY, 1 - TINY) + np.arange(count))
    positions = np.unique(order[places])
    shares = weights[positions] / chances[positions]
    return AnchorSet(positions, shares / shares.sum())


def _with_every_subscenario(weights: np.ndarray, subscenarios: np.ndarray, count: int) -> tuple[np.ndarray, float]:
    """Return the weights, raised to draw from each subscenario if `count` allows, and the draws per unit weight."""
    totals = np.bincount(subscenarios, weights)
    raised, rate = np.zeros(len(totals), bool), float(count)
    while np.sum(totals > 0) <= count and (short := (totals > 0) & (totals * rate < 1 - TINY) & ~raised).any():
        raised |= short
        rate = (count - raised.sum()) / totals[~raised].sum()
    return weights / np.where(raised, totals * rate, 1)[subscenarios], rate


def answer_weights(asked: np.ndarray, weights: np.ndarray, subscenarios: np.ndarray, design: AnchorSet) -> np.ndarray:
    """Return what each answer stands for: its weight in the `design` or, beyond that, its share of its subscenario."""
    groups = subscenarios[asked]
    planned = design.weights[np.isin(design.positions, asked)].sum() > 1 - MOST_UNANSWERED
    # Equal shares within subscenarios are right only if none is left out.
    if planned and (np.isin(asked, design.positions).all() or not np.isin(subscenarios, groups).all()):
        return pooled_weights(asked, design, 1)
    shares = np.bincount(subscenarios, weights)[groups] / np.bincount(groups)[groups]
    return shares / shares.sum()


def pooled_weights(asked: np.ndarray, design: AnchorSet, worth: float) -> np.ndarray:
    """Return weights for the design's items, each `worth` that many random ones, and for others drawn by weight."""
    shares = np.ones(max(asked.max(), design.positions.max()) + 1)
    shares[design.positions] = design.weights * len(design.positions) * worth
    return shares[asked] / shares[asked].sum()


def survey_spread(
    given: np.ndarray, shares: np.ndarray, asked: np.ndarray, weights: np.ndarray, subscenarios: np.ndarray
) -> float:
    """Return the standard deviation of `shares @ given` about the score, taking no credit for strata of difficulty."""
    mean = shares @ given
    # One made-up answer at each extreme keeps a few like answers from passing for certainty.
    variance = (len(given) * shares @ (given - mean) ** 2 + (mean**2 + (1 - mean) ** 2) / 2) / (len(given) + 1)
    misweighted = weights.copy()
    misweighted[asked] -= shares
    by_subscenario = np.bincount(subscenarios, misweighted)
    imbalance = BETWEEN_SUBSCENARIOS**2 * by_subscenario @ by_subscenario
    return float(np.sqrt(variance * misweighted @ misweighted + imbalance))


def random_error(scores: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
    """Return each model's expected absolute error with the mean of `count` random items, by a normal approximation."""
    variance = np.maximum(scores**2 @ weights - (scores @ weights) ** 2, 0)
    return np.sqrt(2 / np.pi * variance / count * max(0, 1 - count / len(weights)))


def interval(score: float, half_width: float) -> tuple[float, float]:
    """Return about `score ± half_width`, leaning away from 0 and 1 as Wilson's interval does."""
    if half_width <= 0:
        return score, score
    shrinkage = half_width**2 / max(score * (1 - score), half_width / 2)
    centre = (score + shrinkage / 2) / (1 + shrinkage)
    half = np.sqrt(shrinkage * score * (1 - score) + shrinkage**2 / 4) / (1 + shrinkage)
    return float(np.clip(centre - half, 0, score)), float(np.clip(centre + half, score, 1))


def effective_share(shares: np.ndarray) -> float:
    """Return Kish's effective sample size, as a share of the number of answers."""
    return float(shares.sum() ** 2 / (shares @ shares) / len(shares))
