"""Several prompt templates' scores on one scenario are estimated together, from a mostly empty table of answers.

A template's answer is a line in the bank's expectation for the item, plus a surprise. The templates' lines are drawn
from one population, and their surprises on an item are correlated, so that every answer informs every template.
"""

import numpy as np

DRAWS = 2000
SPREADS = np.geomspace(0.012, 0.25, 10)
"""How far apart the templates' scores may lie, as standard deviations, each as likely as the next."""
SLOPE_SPREAD = 0.25
SHARED_SPREADS = np.array([0.04, 0.5])
"""How far the level and the slope of all templates together may be from the bank's, which has seen their answers."""
LINE_RIDGE = np.diag([1, 0.25 / SLOPE_SPREAD**2])
"""The penalty on a template's level and slope in the rough fit whose residuals give the surprises' covariance."""
LEAST_EIGENVALUE = 0.05
"""The surprises' correlation matrix is raised to this, since its entries come from different items."""
POOLED_ITEMS = 12
"""How many items' worth the variance and the correlation of all templates count for those of each."""


def posterior_scores(
    scores: np.ndarray, expected: np.ndarray, weights: np.ndarray, sampled: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return (DRAWS, templates) draws from the joint posterior of the templates' scores.

    `scores` is (templates, items), with NaN where not asked. A template that is `sampled` would answer differently
    another time, so even its answered items are not known.
    """
    count, seen = len(scores), ~np.isnan(scores)
    features = np.stack([np.ones(len(expected)), expected - weights @ expected])  # (2, items)
    excess = np.where(seen, scores - expected, 0)
    covariance = _surprise_covariance(excess, seen, features)

    # The lines' coefficients are (2 × templates,), and the scores are offset + design @ coefficients + noise.
    information, evidence = np.zeros((2 * count, 2 * count)), np.zeros(2 * count)
    offset, design = np.full(count, weights @ expected), np.zeros((count, 2 * count))
    noise = np.diag(sampled * covariance.diagonal() * (seen @ weights**2))
    for asked, items in _answer_patterns(seen):
        precision = np.zeros((count, count))
        precision[np.ix_(asked, asked)] = np.linalg.inv(covariance[np.ix_(asked, asked)])
        gain, own = covariance @ precision, features[:, items]
        information += np.kron(own @ own.T, precision)
        evidence += (own @ excess[:, items].T @ precision).ravel()
        offset += gain @ excess[:, items] @ weights[items]
        design += np.kron(own @ weights[items], np.eye(count) - gain)
        noise += (covariance - gain @ covariance) * (weights[items] @ weights[items])

    deviations = np.sqrt(covariance.diagonal())
    correlation = covariance / np.outer(deviations, deviations)
    correlation /= 1 - _off_diagonal(correlation).mean()
    priors = np.array([np.kron(np.diag([spread, SLOPE_SPREAD]) ** 2, correlation) for spread in SPREADS])
    priors += np.kron(np.diag(SHARED_SPREADS**2), np.ones((count, count)))
    uncertainty = np.linalg.inv(np.linalg.inv(priors) + information)
    lines = uncertainty @ evidence
    fits = (lines @ evidence + np.linalg.slogdet(uncertainty)[1] - np.linalg.slogdet(priors)[1]) / 2
    chances = np.exp(fits - fits.max())
    draws = [
        rng.multivariate_normal(
            offset + design @ line, design @ variance @ design.T + noise, size, "ignore", method="eigh"
        )
        for line, variance, size in zip(
            lines, uncertainty, rng.multinomial(DRAWS, chances / chances.sum()), strict=True
        )
    ]
    known = np.nansum(scores * weights, axis=1) * ~sampled
    unknown = (~seen | sampled[:, None]) @ weights
    return np.clip(rng.permutation(np.concatenate(draws)), known, known + unknown)


def chances_of_best(draws: np.ndarray) -> np.ndarray:
    """Return each template's chance of being the best. Templates that are exactly equal share it."""
    best = np.isclose(draws, draws.max(axis=1, keepdims=True), rtol=0, atol=1e-9)
    return (best / best.sum(axis=1, keepdims=True)).mean(axis=0)


def ranks(draws: np.ndarray, confidence: float = 0.95) -> np.ndarray:
    """Return each template's rank: 1 plus the number that are better with `confidence`.

    A chain of near ties therefore does not tie its distant ends.
    """
    return np.array([1 + ((draws > own[:, None] + 1e-9).mean(axis=0) >= confidence).sum() for own in draws.T])


def _answer_patterns(seen: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Group the items by which templates answered them, and return a pair of masks for each group."""
    packed = np.ascontiguousarray(np.packbits(seen, axis=0).T)
    _, firsts, groups = np.unique(packed.view(f"V{packed.shape[1]}").ravel(), return_index=True, return_inverse=True)
    return [(seen[:, first], groups == number) for number, first in enumerate(firsts)]


def _surprise_covariance(excess: np.ndarray, seen: np.ndarray, features: np.ndarray) -> np.ndarray:
    """Return the covariance between templates of their residuals on an item, shrunk to a pooled value."""
    surprises = np.zeros(excess.shape)
    for row, (values, asked) in enumerate(zip(excess, seen, strict=True)):
        own = features[:, asked]
        line = np.linalg.solve(own @ own.T + LINE_RIDGE, own @ values[asked])
        surprises[row, asked] = values[asked] - line @ own
    products, counts = surprises @ surprises.T, seen.astype(float) @ seen.T
    pooled = (products.trace() + 0.5) / (counts.trace() + 2 - len(seen) / 2)
    deviations = np.sqrt((products.diagonal() + POOLED_ITEMS * pooled) / (counts.diagonal() + POOLED_ITEMS))

    # Over the sizes on the shared items alone, so that two templates that always agree show it after a few.
    standard = surprises / deviations[:, None]
    squares = standard**2 @ seen.T
    products, sizes = standard @ standard.T, (squares + squares.T) / 2
    typical = _off_diagonal(products).sum() / (_off_diagonal(sizes).sum() + POOLED_ITEMS)
    correlation = (products + POOLED_ITEMS * typical) / (sizes + POOLED_ITEMS)
    np.fill_diagonal(correlation, 1)
    values, vectors = np.linalg.eigh(correlation)
    return (vectors * np.maximum(values, LEAST_EIGENVALUE)) @ vectors.T * np.outer(deviations, deviations)


def _off_diagonal(matrix: np.ndarray) -> np.ndarray:
    return matrix[~np.eye(len(matrix), dtype=bool)]
