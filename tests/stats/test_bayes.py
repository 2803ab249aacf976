from dataclasses import astuple

import numpy as np
import pytest
from scorio import eval as scorio
from scorio.utils import rank_scores

from tinyops.errors import InputError
from tinyops.stats.bayes import bayes_at_n, pass_at_k, rank_with_ties

RUBRIC = [[0, 1, 2, 2, 1], [1, 1, 0, 2, 2]]


@pytest.mark.parametrize(
    ("outcomes", "weights", "prior", "mean", "std"),
    [
        (RUBRIC, [0, 0.5, 1], [[0, 2], [1, 2]], 0.575, 0.084275),
        (RUBRIC, [0, 0.5, 1], None, 0.5625, 0.091998),
        ([[0, 1, 1, 0, 1], [1, 1, 0, 1, 1]], None, None, 0.642857, 0.118451),
    ],
)
def test_published_values(outcomes, weights, prior, mean, std):
    found = bayes_at_n(outcomes, weights, prior)
    assert (found.mean, found.std) == pytest.approx((mean, std), abs=1e-6)


def test_equals_scorio_on_random_rubrics():
    rng = np.random.default_rng(0)
    for _ in range(300):
        items, trials, categories = rng.integers(1, 40), rng.integers(1, 20), rng.integers(2, 7)
        outcomes, weights = rng.integers(categories, size=(items, trials)), rng.normal(size=categories)
        prior = rng.integers(categories, size=(items, rng.integers(1, 9))) if rng.random() < 0.5 else None
        expected = scorio.bayes_ci(outcomes, weights, prior, bounds=(weights.min(), weights.max()))
        assert astuple(bayes_at_n(outcomes, weights, prior)) == pytest.approx(expected, abs=1e-12)


def test_pass_at_k_equals_scorio():
    rng = np.random.default_rng(1)
    for _ in range(100):
        outcomes = rng.binomial(1, rng.random((rng.integers(1, 30), 1)).repeat(rng.integers(1, 90), axis=1))
        k = int(rng.integers(outcomes.shape[1])) + 1
        assert pass_at_k(outcomes, k) == pytest.approx(scorio.pass_at_k(outcomes, k), abs=1e-12)


def test_ranks_equal_scorio():
    rng = np.random.default_rng(2)
    for _ in range(50):
        posteriors = [bayes_at_n(rng.random((30, 8)) < rate) for rate in rng.random(8)]
        means, stds = [one.mean for one in posteriors], [one.std for one in posteriors]
        assert rank_with_ties(posteriors) == rank_scores(means, sigmas_in_id_order=stds)["competition_ci"].tolist()


def test_a_missing_trial_is_no_wrong_answer():
    # Beta(3, 1) and Beta(2, 3)
    found = bayes_at_n([[1, 1, np.nan], [1, 0, 0]])
    assert (found.mean, found.std) == pytest.approx(((3 / 4 + 2 / 5) / 2, (3 / 80 + 1 / 25) ** 0.5 / 2))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[0, 2]],), "from 0 to 1, not 2"),
        (([[0, 0.5]],), "not 0.5"),
        (([[0, 1], [1]],), "equal length"),
        (([],), "at least one item"),
        (([[[0]]],), "row per item"),
        (([[np.nan], [1]],), "a trial of every item"),
        (([[0]], [0, np.inf]), "finite"),
        (([[0]], None, [[0], [1]]), "same items"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(InputError, match=message):
        bayes_at_n(*arguments)


@pytest.mark.parametrize("k", [0, 3])
def test_k_must_fit_the_trials(k):
    with pytest.raises(InputError, match="between 1 and"):
        pass_at_k([[0, 1]], k)
