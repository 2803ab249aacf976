"""A `Population` is fitted here to the reference models' answers, in time linear in the models and in the items."""

from dataclasses import replace

import numpy as np
from scipy.special import expit, logit

from tinyops.stats.constants import LEAST_CHANCE, TINY
from tinyops.stats.population import GRID, SCORE_MARGIN, Population, ability_of, at, residual_scale

FACTORS = 64
"""The most factors of the residuals that are kept."""
KNOT_SPACING = 1.0
"""The distance in ability between the bumps that let an item's curve bend."""
CURVE_SPREADS = {"level": 2.0, "slope": 0.4, "bend": 0.6}
"""The standard deviations of the first prior of an item's curve, which is then learned from all the items."""
OFF_RANGE_VARIANCE = 1.0
"""The variance of an item's logit per squared unit of ability beyond the reference range. It flattens curves there."""
LEAST_EIGENVALUE = 1e-4
"""An eigenvalue under this share of the largest is taken for rounding error."""
NEWTON_STEPS, LONGEST_STEP, LARGEST_LOGIT = 8, 1.5, 12
RASCH_STEPS, RASCH_PRECISION = 12, 0.1
COMPARED_MODELS, COPY_CORRELATION, COPY_POWER = 500, 0.2, 0.7
"""A model's vote falls, by this power, with the number of others whose residuals correlate that much with its own."""
LIKENESS_FEATURES, LIKENESS_CENTRES = 32, 200
LIKENESS_LEVELS = {0.9: 1.0, 0.3: 0.6}
"""The weight of an item's difficulty in its likeness to others, by the quantile of ability at which it is taken."""
LIKENESS_LOADINGS, LOADING_WEIGHT = 4, 0.4
"""The number of an item's loadings that count in its likeness, and their weight."""


def fit_population(scores: np.ndarray, weights: np.ndarray, rng: np.random.Generator) -> Population:
    """Fit a population to (models, items) scores with NaN where there is no answer. The items' `weights` sum to 1."""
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


def under_weights(population: Population, weights: np.ndarray) -> Population:
    """Return the same population with its abilities measured by the score under other `weights`."""
    weights = weights.astype(np.float32)
    # Each new ability takes the items' chances at the old one that has its score.
    reached = np.maximum.accumulate(ability_of(population.curves @ weights))
    logits = _match_scores(at(population.logits, np.interp(GRID, reached, GRID)), weights)
    return replace(population, logits=logits, scores=np.clip(population.expected() @ weights, 0, 1))


def fill_missing(scores: np.ndarray) -> np.ndarray:
    """Return the scores, with a Rasch model's expectation where there is no answer."""
    seen = ~np.isnan(scores)
    if seen.all():
        return scores
    ability, difficulty = rasch(scores)
    return np.where(seen, scores, expit(ability[:, None] - difficulty))


def rasch(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return abilities and difficulties for P = sigmoid(ability − difficulty), kept finite by a weak prior."""
    seen, given = ~np.isnan(scores), np.nan_to_num(scores)
    ability, easiness = (np.zeros(size, np.float32) for size in scores.shape)
    for _ in range(RASCH_STEPS):
        for axis, parameter in ((0, easiness), (1, ability)):
            chance = expit(ability[:, None] + easiness) * seen
            gradient = np.sum(given - chance, axis=axis) - RASCH_PRECISION * parameter
            curvature = np.sum(chance * (1 - chance), axis=axis) + RASCH_PRECISION
            parameter += np.clip(gradient / curvature, -LONGEST_STEP, LONGEST_STEP)
    return ability - ability.mean(), -easiness - ability.mean()


def _fit_curves(
    scores: np.ndarray, seen: np.ndarray, abilities: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the items' (grid, items) logits and the models' votes.

    Each curve is a logistic regression on ability and on bumps along it, under a prior learned from all the items.
    """
    knots = np.arange(abilities.min() - KNOT_SPACING / 2, abilities.max() + KNOT_SPACING, KNOT_SPACING)

    def basis(ability: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        bumps = np.exp(-(((ability[:, None] - knots) / KNOT_SPACING) ** 2))
        terms = np.column_stack([np.ones_like(ability), ability - abilities.mean(), bumps]).astype(np.float32)
        return terms, (terms[:, :, None] * terms[:, None]).reshape(len(terms), -1)

    terms, products = basis(abilities)
    size, items = terms.shape[1], scores.shape[1]
    prior_mean = np.array([abilities.mean(), 1, *np.zeros(len(knots))])
    prior = np.diag([CURVE_SPREADS["level"], CURVE_SPREADS["slope"], *[CURVE_SPREADS["bend"]] * len(knots)]) ** 2
    coefficients = np.tile(prior_mean, (items, 1))
    coefficients[:, 0] = logit((scores.sum(axis=0) + 0.5) / (len(scores) + 1))
    counted = seen
    for step in range(NEWTON_STEPS):
        chance = expit(terms @ coefficients.T.astype(np.float32))
        if step == 2:  # the curves are now good enough to show which models are copies
            votes = _votes((scores - chance) * seen / residual_scale(chance), rng)
            counted = seen * votes[:, None]
        precision = np.linalg.inv(prior)
        curvature = ((chance * (1 - chance) * counted).T @ products).reshape(items, size, size)
        covariance = np.linalg.inv(curvature + precision)
        gradient = ((scores - chance) * counted).T @ terms - (coefficients - prior_mean) @ precision
        move = np.einsum("ijk,ik->ij", covariance, gradient)
        coefficients += move / np.maximum(1, np.abs(move).max(axis=1, keepdims=True) / LONGEST_STEP)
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
    goal = (expit(GRID) - SCORE_MARGIN) / (1 - 2 * SCORE_MARGIN)
    goal = np.clip(goal, LEAST_CHANCE, 1 - LEAST_CHANCE).astype(np.float32)
    for _ in range(NEWTON_STEPS):
        chance = expit(logits)
        step = (goal - chance @ weights) / (chance * (1 - chance) @ weights + TINY)
        logits = logits + np.clip(step, -LONGEST_STEP, LONGEST_STEP)[:, None]
    return np.clip(logits, -LARGEST_LOGIT, LARGEST_LOGIT)


def _votes(residuals: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return each model's weight in the fit, which is under 1 if other models repeat its residuals."""
    directions = residuals / (np.linalg.norm(residuals, axis=1, keepdims=True) + TINY)
    others = rng.permutation(len(residuals))[:COMPARED_MODELS]
    correlation = directions @ directions[others].T
    correlation[others, np.arange(len(others))] = 0
    copies = np.sum(correlation**2 * (correlation > COPY_CORRELATION), axis=1) * len(residuals) / len(others)
    return (1 + copies) ** -COPY_POWER


def _leading_directions(rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the (items, factors) leading right singular vectors, by a randomised range finder if rows are many."""
    count = min(FACTORS, len(rows) // 2)
    # scikit-learn's `randomized_svd` rounds differently, which is enough to change which items some models are asked.
    if len(rows) > 4 * FACTORS:
        span = rng.standard_normal((len(rows), 2 * FACTORS), dtype=np.float32)
        for _ in range(2):
            span = np.linalg.qr(rows @ (rows.T @ span))[0]
        rows = span.T @ rows
    variance, mixes = np.linalg.eigh((rows @ rows.T).astype(float))
    kept = _leading(variance, count)
    return rows.T @ (mixes[:, kept] / np.sqrt(variance[kept])).astype(np.float32)


def _leading(eigenvalues: np.ndarray, count: int) -> np.ndarray:
    """Return the positions of up to `count` eigenvalues, largest first, without those that are rounding error."""
    significant = np.sum(eigenvalues > LEAST_EIGENVALUE * eigenvalues.max() + TINY)
    return np.argsort(eigenvalues, stable=True)[::-1][: min(count, significant)]


def _likeness(curves: np.ndarray, abilities: np.ndarray, loadings: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return Nyström features of a Gaussian kernel on items' loadings and difficulty for strong and weak models."""
    from sklearn.kernel_approximation import Nystroem

    levels = at(curves, np.quantile(abilities, list(LIKENESS_LEVELS)))
    levels = logit(np.clip(levels, SCORE_MARGIN, 1 - SCORE_MARGIN)).T
    levels = (levels - levels.mean(axis=0)) / (levels.std(axis=0) + TINY) * list(LIKENESS_LEVELS.values())
    points = np.column_stack([levels, loadings[:, :LIKENESS_LOADINGS] * LOADING_WEIGHT * np.sqrt(len(loadings))])
    centres = rng.permutation(points)[:LIKENESS_CENTRES]
    nystroem = Nystroem("rbf", gamma=0.5, n_components=len(centres), random_state=0).fit(centres)
    # Nystroem gives a feature per centre. A few of their principal directions hold nearly all of the kernel.
    _, sizes, directions = np.linalg.svd(nystroem.transform(centres))
    return nystroem.transform(points) @ directions[_leading(sizes**2, LIKENESS_FEATURES)].T
