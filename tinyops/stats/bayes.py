"""Bayes@N (Hariri et al., 2025, arXiv 2510.04265) and Pass@k, from repeated trials of the same items."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri

from tinyops.errors import InputError


@dataclass(frozen=True, slots=True)
class Posterior:
    """The expected score on the asked items, with its 95% credible interval."""

    mean: float
    std: float
    low: float
    high: float


def bayes_at_n(outcomes: ArrayLike, weights: ArrayLike | None = None, prior: ArrayLike | None = None) -> Posterior:
    """`outcomes` is (items, trials) of categories 0, 1, ..., with NaN for a trial that is missing.

    `weights` is what each category is worth, [0, 1] by default. `prior` holds earlier trials of the same items.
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
    """`counts` is (items, categories). Each item has a uniform Dirichlet prior."""
    totals = (counts + 1).sum(axis=1, keepdims=True)
    chances = (counts + 1) / totals
    means = chances @ worth
    variances = (chances * (worth - means[:, None]) ** 2 / (totals + 1)).sum(axis=1)
    mean, std = float(means.mean()), float(np.sqrt(variances.sum()) / len(counts))
    low, high = np.clip(mean + ndtri([0.025, 0.975]) * std, worth.min(), worth.max()).tolist()
    return Posterior(mean, std, low, high)


def pass_at_k(outcomes: ArrayLike, k: int) -> float:
    """The chance that one of `k` trials is right, averaged over items. `outcomes` is (items, trials) of 0, 1 or NaN."""
    counts = _count(outcomes, 2, "outcomes")
    wrong, trials = counts[:, :1], counts.sum(axis=1, keepdims=True)
    if not counts.size or not 1 <= k <= trials.min():
        raise InputError(f"Pass@{k} needs a k between 1 and the number of trials of every item.")
    earlier = np.arange(k)
    return float(1 - np.prod((wrong - earlier) / (trials - earlier), axis=1).mean())


def rank_with_ties(posteriors: Sequence[Posterior], confidence: float = 0.95) -> list[int]:
    """Ranks in the manner of 1, 2, 2, 4. Neighbours tie unless their order has `confidence`."""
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
    table = np.atleast_2d(_numbers(outcomes, name))
    if table.ndim != 2:
        raise InputError(f"The {name} must have a row per item and a column per trial, not the shape {table.shape}.")
    if len(strays := np.setdiff1d(table[~np.isnan(table)], np.arange(categories))):
        raise InputError(
            f"The {name} must be categories from 0 to {categories - 1}, not {strays[0]:g}. "
            "Number the categories, and give a weight for each."
        )
    return np.stack([(table == category).sum(axis=1) for category in range(categories)], axis=1)
