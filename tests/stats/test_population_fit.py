import numpy as np
import pytest
from scipy.spatial.distance import cdist

from tinyops.stats import population_fit
from tinyops.stats.population_fit import FACTORS


def test_with_many_rows_the_directions_are_those_of_two_power_iterations():
    rows = np.random.default_rng(0).standard_normal((300, 400), dtype=np.float32)
    found = population_fit._leading_directions(rows, np.random.default_rng(1))
    span = np.random.default_rng(1).standard_normal((300, 2 * FACTORS), dtype=np.float32)
    for _ in range(2):
        span = np.linalg.qr(rows @ rows.T @ span)[0]
    expected = np.linalg.svd(span.T @ rows)[2][:FACTORS]
    assert found @ found.T == pytest.approx(expected.T @ expected, abs=1e-3)


def test_with_few_items_the_likeness_is_their_gaussian_kernel():
    loadings = np.random.default_rng(0).normal(0, 0.5, (20, 4))
    flat_curves = np.full((len(population_fit.GRID), 20), 0.5)
    features = population_fit._likeness(flat_curves, np.zeros(5), loadings, np.random.default_rng(1))
    points = loadings * population_fit.LOADING_WEIGHT * np.sqrt(20)
    assert features @ features.T == pytest.approx(np.exp(-cdist(points, points, "sqeuclidean") / 2), abs=1e-3)
