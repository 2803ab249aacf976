import numpy as np
import pytest

from tests.populations import fitted
from tinyops.stats.staged import Prior
from tinyops.stats.survey import interval, stratified_sample


def test_each_pick_is_the_best_by_brute_force():
    scenario = fitted().staged["maths"]
    prior, weights, novelty = Prior(scenario, 0.2, 0.3), scenario.weights, 0.01
    patterns = prior.patterns(np.arange(400)).astype(float)
    kernel = patterns * prior.variances(novelty) @ patterns.T + np.diag(prior.noise)
    links, chosen = kernel @ weights, [5, 6]

    def explained(items):
        return links[items] @ np.linalg.solve(kernel[np.ix_(items, items)], links[items])

    for picked in prior.pick(novelty, np.array(chosen), np.isin(np.arange(400), chosen), 4):
        best = max(explained([*chosen, item]) for item in range(400) if item not in chosen)
        chosen.append(picked)
        assert explained(chosen) == pytest.approx(best, rel=1e-4)
    coefficients = np.random.default_rng(0).normal(size=patterns.shape[1])
    assert prior.combined(coefficients) == pytest.approx(patterns @ coefficients, abs=1e-3)


def test_the_interval_of_a_plain_share_is_wilsons():
    from scipy.stats import binomtest

    reach = 1.959964 * np.sqrt(0.2 * 0.8 / 100)
    assert interval(0.2, reach) == pytest.approx(tuple(binomtest(20, 100).proportion_ci(method="wilson")))


def test_a_stratified_sample_is_unbiased_with_items_that_must_be_drawn():
    groups, rng = np.repeat([0, 1], [3, 97]), np.random.default_rng(0)
    weights, scores = np.where(groups, 0.5 / 97, 0.5 / 3), rng.random(100)
    samples = [stratified_sample(weights, groups, np.zeros(100), 20, rng) for _ in range(500)]
    assert {len(sample.positions) for sample in samples} == {20}
    assert np.mean([scores[one.positions] @ one.weights for one in samples]) == pytest.approx(
        scores @ weights, abs=0.005
    )
