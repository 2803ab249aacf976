from collections import Counter
from itertools import permutations, product

import numpy as np
import pytest

from tinyops.stats.sequential import Forecast, TotalTest, draw


def random_case(seed, size=4):
    rng = np.random.default_rng(seed)
    forecast = Forecast(rng.uniform(-1, 1, size), rng.uniform(0.01, 0.5, size))
    return rng.dirichlet(np.ones(size)), rng.choice([-1, 0, 0.3, 1], size), rng.dirichlet(np.ones(size)), forecast


def start(weights, threshold, sampled=False, alpha=0.05):
    limits = np.array([[-1.0], [1.0]]).repeat(len(weights), axis=1)
    return TotalTest(weights, limits, np.full(len(weights), sampled), threshold, (alpha, alpha))


def chance_of(order, chances):
    picked = chances[list(order)]
    return np.prod(picked / (1 - picked.cumsum() + picked))


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("sampled", [False, True])
def test_bets_at_the_true_total_are_fair_whatever_the_forecast(seed, sampled):
    """Sums over every way that three draws can fall."""
    weights, values, chances, forecast = random_case(seed)
    total, expected = weights @ values, np.zeros(2)
    for order in product(range(4), repeat=3) if sampled else permutations(range(4), 3):
        test = start(weights, total, sampled)
        for batch in np.split(np.array(order), [1]):
            test.observe(batch, chances, forecast, np.tile(values[batch], (2, 1)))
        wealth = np.array([test._above.wealth(total)[-1], test._below.wealth(-total)[-1]])
        assert (wealth > 0).all()
        expected += wealth * (chances[list(order)].prod() if sampled else chance_of(order, chances))
    assert expected == pytest.approx(1, abs=1e-9)


def test_draws_follow_their_chances_without_replacement():
    chances, rng = np.array([0.5, 0.3, 0.2]), np.random.default_rng(0)
    seen = Counter(tuple(draw(chances, np.zeros(3, bool), 2, rng)) for _ in range(4000))
    for order in permutations(range(3), 2):
        assert seen[order] / 4000 == pytest.approx(chance_of(order, chances), abs=0.025)


def test_all_items_give_the_exact_total():
    weights, values, chances, forecast = random_case(0)
    test = start(weights, weights @ values - 1e-6)
    test.observe(np.arange(4), chances, forecast, np.tile(values, (2, 1)))
    assert test.side() == 1
    assert test.summary() == pytest.approx([weights @ values] * 3)
