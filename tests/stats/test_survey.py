import numpy as np
import pytest

from tinyops.stats.survey import answer_weights, interval, stratified_sample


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


@pytest.mark.parametrize("seed", range(20))
def test_a_stratified_sample_reaches_every_subscenario_however_small(seed):
    rng = np.random.default_rng(seed)
    groups = np.repeat(np.arange(12), [400, *rng.integers(1, 30, 11)])
    weights = np.full(len(groups), 1 / len(groups))
    sample = stratified_sample(weights, groups, rng.random(len(groups)), 20, rng)
    assert len(sample.positions) == 20
    assert set(groups[sample.positions]) == set(range(12))
    shares = answer_weights(sample.positions, weights, groups, sample)
    assert shares[groups[sample.positions] == 0].sum() == pytest.approx(400 / len(groups), abs=0.08)


def test_more_subscenarios_than_answers_keep_their_weights_when_random_items_are_added():
    groups, rng = np.repeat(np.arange(101), [200, *[2] * 100]), np.random.default_rng(0)
    weights, found = np.full(400, 1 / 400), []
    for _ in range(200):
        sample = stratified_sample(weights, groups, np.zeros(400), 20, rng)
        asked = np.union1d(sample.positions, rng.choice(400, 10))
        found.append(answer_weights(asked, weights, groups, sample) @ (groups[asked] == 0))
    assert np.mean(found) == pytest.approx(0.5, abs=0.015)
