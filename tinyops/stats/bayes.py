"""Bayes@N (Hariri et al., 2025, arXiv 2510.04265) and Pass@k summarise repeated trials of the same items."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri

from tinyops.errors import InputError


@dataclass(frozen=True, slots=True)
class Posterior:
    """A posterior gives a model's expected score on the asked items, with its 95% credible interval."""

    mean: float
    std: float
    low: float
    high: float


def bayes_at_n(outcomes: ArrayLike, weights: ArrayLike | None = None, prior: ArrayLike | None = None) -> Posterior:
    """Return the posterior of a model's expected score, from repeated trials of the same items.

    Args:
        outcomes: An (items, trials) table of categories 0, 1, ..., with NaN for a missing trial.
        weights: The score that each category is worth. By default there are two, worth 0 and 1.
        prior: Earlier trials of the same items, in the same form as `outcomes`.

    Returns:
        The posterior's `mean` and `std`, and the `low` and `high` ends of its 95% credible interval.

    Example:
        >>> posterior = tinyops.bayes_at_n([[1, 1, 0], [1, 1, 1]])
        >>> round(posterior.mean, 2), round(posterior.std, 2)
        (0.7, 0.13)
    """
    worth = _numbers((0, 1) if weights is None else weights, "weights")
    if worth.ndim != 1 or not len(worth) or not np.isfinite(worth).all():
        raise InputError("The weights must be a list with a finite number for each category, such as [0, 0.5, 1].")
    counts = _count(outcomes, len(worth), "outcomes")
    if not counts.size or not counts.any(axis=1).all():
        raise InputError("The outcomes need at least one item, and a trial of every item. Remove items without one.")
    if prior is not None:
        earlier = _count(prior, len(worth), "prior")
        if len(earlier) != len(counts):
            raise InputError(f"The prior has {len(earlier)} items and the outcomes {len(counts)}. Give the same items.")
        counts += earlier
    return posterior_from_counts(counts, worth)


def posterior_from_counts(counts: np.ndarray, worth: np.ndarray) -> Posterior:
    """Return the posterior from (items, categories) counts, under a uniform Dirichlet prior for each item."""
    totals = (counts + 1).sum(axis=1, keepdims=True)
    chances = (counts + 1) / totals
    means = chances @ worth
    variances = (chances * (worth - means[:, None]) ** 2 / (totals + 1)).sum(axis=1)
    mean, std = float(means.mean()), float(np.sqrt(variances.sum()) / len(counts))
    low, high = np.clip(mean + ndtri([0.025, 0.975]) * std, worth.min(), worth.max()).tolist()
    return Posterior(mean, std, low, high)


def pass_at_k(outcomes: ArrayLike, k: int) -> float:
    """Return the chance that at least one of `k` trials of an item is right, averaged over the items.

    Args:
        outcomes: An (items, trials) table of 0 and 1, with NaN for a missing trial.
        k: The number of attempts. Every item needs at least that many trials.

    Returns:
        The unbiased estimate of Pass@k, from 0 to 1.

    Example:
        >>> tinyops.pass_at_k([[1, 0, 0, 0], [1, 1, 1, 1]], k=2)
        0.75
    """
    counts = _count(outcomes, 2, "outcomes")
    wrong, trials = counts[:, :1], counts.sum(axis=1, keepdims=True)
    if not counts.size or not 1 <= k <= trials.min():
        raise InputError(f"Pass@{k} needs a k between 1 and the number of trials of every item.")
    earlier = np.arange(k)
    return float(1 - np.prod((wrong - earlier) / (trials - earlier), axis=1).mean())


def rank_with_ties(posteriors: Sequence[Posterior], confidence: float = 0.95) -> list[int]:
    """Rank models by their posterior means, and let neighbours tie where their order is uncertain.

    Args:
        posteriors: One result of `bayes_at_n` per model.
        confidence: How sure the order of two neighbours must be for their ranks to differ.

    Returns:
        Each model's rank, in the order given. Ties are numbered as in 1, 2, 2, 4.

    Example:
        >>> posteriors = [tinyops.bayes_at_n([[1] * right + [0] * (20 - right)]) for right in (2, 18, 17)]
        >>> tinyops.rank_with_ties(posteriors)
        [3, 1, 1]
    """
    order = sorted(range(len(posteriors)), key=lambda index: -posteriors[index].mean)
    ranks = [1] * len(order)
    for place, (above, below) in enumerate(pairwise(order), start=2):
        first, second = posteriors[above], posteriors[below]
        apart = first.mean - second.mean > ndtri(confidence) * np.hypot(first.std, second.std)
        ranks[below] = place if apart else ranks[above]
    return ranks


def _numbers(values: ArrayLike, name: str) -> np.ndarray:
    try:
        return np.asarray(values, dtype=float)
    except TypeError, ValueError:
        raise InputError(f"The {name} must be numbers, in rows of equal length. Fill gaps with NaN.") from None


def _count(outcomes: ArrayLike, categories: int, name: str) -> np.ndarray:
    """Return the (items, categories) counts of a table of outcomes, which errors call `name`."""
    table = np.atleast_2d(_numbers(outcomes, name))
    if table.ndim != 2:
        raise InputError(f"The {name} must have a row per item and a column per trial, not the shape {table.shape}.")
    if len(strays := np.setdiff1d(table[~np.isnan(table)], np.arange(categories))):
        raise InputError(
            f"The {name} must be categories from 0 to {categories - 1}, not {strays[0]:g}. "
            "Number the categories, and give a weight for each."
        )
    return np.stack([(table == category).sum(axis=1) for category in range(categories)], axis=1)
