"""Fitting a `Population`. Every step is linear in the number of models and in the number of items."""

import numpy as np
from scipy.special import expit, logit

from tinyops.stats.population import GRID, Population, ability_of, at, residual_scale

FACTORS = 64
LIKENESS_FEATURES = 32
KNOT_SPACING = 1.0
PRIOR_SPREADS = {"level": 2.0, "slope": 0.4, "bend": 0.6}
OFF_RANGE_VARIANCE = 1.0
"""Of an item's logit, per squared unit of ability beyond the reference range. It flattens extrapolated curves."""
COMPARED_MODELS = 500
NEWTON_STEPS = 8


def fit_population(scores: np.ndarray, weights: np.ndarray, rng: np.random.Generator) -> Population:
    """`scores` is (models, items) with NaN where there is no answer, and `weights` sum to 1."""
    seen = ~np.isnan(scores)
    scores = fill_missing(scores)
    true_scores = scores @ weights
    abilities = ability_of(true_scores)
    logits, votes = _fit_curves(scores, seen, abilities, rng)
    logits = _match_scores(logits, weights.astype(np.float32))
    curves = expit(logits)
    chance = at(curves, abilities)
    residuals = (scores - chance) * seen
    dispersion = np.sum(residuals**2, axis=1) / np.sum(chance * (1 - chance) * seen, axis=1)
    residuals /= residual_scale(chance)
    votes *= seen.mean(axis=1)
    loadings = _leading_directions(residuals * np.sqrt(votes)[:, None], rng)
    likeness = _likeness(curves, abilities, loadings, rng)
    return Population(logits, loadings, likeness, residuals @ loadings, true_scores, votes, dispersion)


def fill_missing(scores: np.ndarray) -> np.ndarray:
    """Put a Rasch model's expectation where there is no answer."""
    seen = ~np.isnan(scores)
    if seen.all():
        return scores
    ability, difficulty = rasch(scores)
    return np.where(seen, scores, expit(ability[:, None] - difficulty))


def rasch(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Abilities and difficulties of P = sigmoid(ability − difficulty), with a weak prior that keeps them finite."""
    seen, given = ~np.isnan(scores), np.nan_to_num(scores)
    ability, easiness = (np.zeros(size, np.float32) for size in scores.shape)
    for _ in range(12):
        for axis, parameter in ((0, easiness), (1, ability)):
            chance = expit(ability[:, None] + easiness) * seen
            gradient = np.sum(given - chance, axis=axis) - 0.1 * parameter
            parameter += np.clip(gradient / (np.sum(chance * (1 - chance), axis=axis) + 0.1), -1.5, 1.5)
    return ability - ability.mean(), -easiness - ability.mean()


def _fit_curves(
    scores: np.ndarray, seen: np.ndarray, abilities: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Each item's logistic regression on ability and on bumps along it, under a prior learned from all the items."""
    knots = np.arange(abilities.min() - KNOT_SPACING / 2, abilities.max() + KNOT_SPACING, KNOT_SPACING)

    def basis(ability: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        bumps = np.exp(-(((ability[:, None] - knots) / KNOT_SPACING) ** 2))
        terms = np.column_stack([np.ones_like(ability), ability - abilities.mean(), bumps]).astype(np.float32)
        return terms, (terms[:, :, None] * terms[:, None]).reshape(len(terms), -1)

    terms, products = basis(abilities)
    size, items = terms.shape[1], scores.shape[1]
    prior_mean = np.array([abilities.mean(), 1, *np.zeros(len(knots))])
    prior = np.diag([PRIOR_SPREADS["level"], PRIOR_SPREADS["slope"], *[PRIOR_SPREADS["bend"]] * len(knots)]) ** 2
    coefficients = np.tile(prior_mean, (items, 1))
    coefficients[:, 0] = logit((scores.sum(axis=0) + 0.5) / (len(scores) + 1))
    counted = seen
    for step in range(NEWTON_STEPS):
        chance = expit(terms @ coefficients.T.astype(np.float32))
        if step == 2:
            votes = _votes((scores - chance) * seen / residual_scale(chance), rng)
            counted = seen * votes[:, None]
        precision = np.linalg.inv(prior)
        curvature = ((chance * (1 - chance) * counted).T @ products).reshape(items, size, size)
        covariance = np.linalg.inv(curvature + precision)
        gradient = ((scores - chance) * counted).T @ terms - (coefficients - prior_mean) @ precision
        move = np.einsum("ijk,ik->ij", covariance, gradient)
        coefficients += move / np.maximum(1, np.abs(move).max(axis=1, keepdims=True) / 1.5)
        if step:
            prior_mean = coefficients.mean(axis=0)
            prior = np.cov(coefficients.T, bias=True) + covariance.mean(axis=0)

    terms, products = basis(GRID)
    beyond = np.maximum(0, np.maximum(GRID - abilities.max(), abilities.min() - GRID))
    variance = products @ covariance.reshape(items, -1).T + OFF_RANGE_VARIANCE * beyond[:, None] ** 2
    # The expected chance, not the likeliest one (MacKay's approximation), so that no item is picked for its luck.
    return (terms @ coefficients.T / np.sqrt(1 + np.pi / 8 * variance)).astype(np.float32), votes


def _match_scores(logits: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Shift the curves so that at each ability they add up to its score."""
    goal = np.clip((expit(GRID) - 0.005) / 0.99, 0.001, 0.998).astype(np.float32)
    for _ in range(10):
        chance = expit(logits)
        logits = logits + np.clip((goal - chance @ weights) / (chance * (1 - chance) @ weights + 1e-9), -2, 2)[:, None]
    return np.clip(logits, -12, 12)


def _votes(residuals: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Less than 1 for a model whose residuals others repeat."""
    directions = residuals / (np.linalg.norm(residuals, axis=1, keepdims=True) + 1e-6)
    others = rng.permutation(len(residuals))[:COMPARED_MODELS]
    correlation = directions @ directions[others].T
    correlation[others, np.arange(len(others))] = 0
    copies = np.sum(correlation**2 * (correlation > 0.2), axis=1) * len(residuals) / len(others)
    return (1 + copies) ** -0.7


def _leading_directions(rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """(items, factors) right singular vectors, by a randomised range finder where there are many rows."""
    count = min(FACTORS, len(rows) // 2)
    if len(rows) > 4 * FACTORS:
        span = rng.standard_normal((len(rows), 2 * FACTORS), dtype=np.float32)
        for _ in range(2):
            span = np.linalg.qr(rows @ (rows.T @ span))[0]
        rows = span.T @ rows
    variance, mixes = np.linalg.eigh((rows @ rows.T).astype(float))
    kept = np.flatnonzero(variance > 1e-4 * variance.max() + 1e-6)[::-1][:count]
    return rows.T @ (mixes[:, kept] / np.sqrt(variance[kept])).astype(np.float32)


def _likeness(curves: np.ndarray, abilities: np.ndarray, loadings: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Nyström features of a Gaussian kernel on an item's loadings and its difficulty for strong and weak models."""
    levels = logit(np.clip(at(curves, np.quantile(abilities, [0.9, 0.3])), 0.003, 0.997)).T
    levels = (levels - levels.mean(axis=0)) / (levels.std(axis=0) + 1e-3) * [1, 0.6]
    points = np.column_stack([levels, loadings[:, :4] * 0.4 * np.sqrt(len(loadings))])
    centres = rng.permutation(points)[:200]

    def kernel(some: np.ndarray) -> np.ndarray:
        return np.exp(some @ centres.T - (np.sum(some**2, axis=1)[:, None] + np.sum(centres**2, axis=1)) / 2)

    variance, mixes = np.linalg.eigh(kernel(centres))
    kept = np.flatnonzero(variance > 1e-3)[::-1][:LIKENESS_FEATURES]
    return kernel(points) @ (mixes[:, kept] / np.sqrt(variance[kept]))
