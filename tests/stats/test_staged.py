"""The staged estimator's linear algebra, against the same formulas on whole items-by-items matrices."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import multivariate_normal

from tests.populations import answers, fitted
from tinyops.stats.constants import TINY, Tuning
from tinyops.stats.picking import opening_items, pick
from tinyops.stats.posterior import ScorePosterior
from tinyops.stats.prior import Prior

EVERY = np.arange(400)


def patterns_of(prior, sizes):
    return np.hstack([prior.shared_patterns(EVERY), prior.scenario.departures * sizes[:, None]]).astype(float)


@pytest.mark.parametrize("seed", range(3))
def test_the_belief_is_the_mixture_of_gaussian_posteriors(seed):
    scenario, rng = fitted().staged["maths"], np.random.default_rng(seed)
    prior, weights = Prior(scenario, rng.normal(), 0.3), scenario.weights
    asked = np.sort(rng.choice(400, 50, replace=False))
    given = np.where(rng.random(50) < 0.1 * seed, 1, answers([0.0], seed)[0, asked])
    evidence, scores, variances, gains = [], [], [], []
    for mean, noise, sizes, spreads in zip(prior.means, prior.noise, prior.sizes, prior.variances, strict=True):
        patterns = patterns_of(prior, sizes)
        kernel = patterns * spreads @ patterns.T + np.diag(noise)
        among, links = kernel[np.ix_(asked, asked)], kernel[asked] @ weights
        gains.append(np.linalg.solve(among, links))
        evidence.append(multivariate_normal(mean[asked], among).logpdf(given))
        scores.append(weights @ mean + gains[-1] @ (given - mean[asked]))
        variances.append(weights @ kernel @ weights - gains[-1] @ links)
    shares = softmax(scenario.tuning.evidence_power * np.array(evidence) + prior.log_chances(scenario.caution))
    posterior = ScorePosterior(prior, asked, given)
    assert posterior.shares == pytest.approx(shares, abs=1e-4)
    assert posterior.score == pytest.approx(shares @ scores, abs=1e-4)
    assert posterior.anchor_weights() == pytest.approx(shares @ gains, abs=1e-4)
    assert 0.999 < posterior.spread / np.sqrt(shares @ (variances + (scores - shares @ scores) ** 2)) < 1.25


def test_each_pick_is_the_best_by_brute_force():
    scenario = replace(fitted().staged["maths"], tuning=Tuning(choice=400, probing=0))
    prior, chosen = Prior(scenario, 0.2, 0.3), [5, 300]
    shares = np.exp(prior.log_chances(scenario.caution))
    patterns = patterns_of(prior, np.sqrt(shares @ prior.sizes**2))
    kernel = patterns * (shares @ prior.variances) @ patterns.T + np.diag(shares @ prior.noise + TINY)
    links = kernel @ scenario.weights

    def explained(items):
        return links[items] @ np.linalg.solve(kernel[np.ix_(items, items)], links[items])

    for picked in pick(prior, shares, np.array(chosen), np.isin(EVERY, chosen), 6):
        best = max(explained([*chosen, item]) for item in EVERY if item not in chosen)
        chosen.append(picked)
        assert explained(chosen) == pytest.approx(best, rel=1e-4)


def test_patterns_are_combined_without_forming_them():
    prior = Prior(fitted().staged["maths"], 0.2, 0.3)
    coefficients = np.random.default_rng(0).normal(size=prior.variances.shape)
    expected = sum(patterns_of(prior, sizes) @ own for sizes, own in zip(prior.sizes, coefficients, strict=True))
    assert prior.combined(coefficients) == pytest.approx(expected, abs=1e-3)


def test_the_opening_draws_each_item_in_proportion_to_its_weight():
    scenario = fitted().staged["maths"]
    drawn = np.concatenate([opening_items(replace(scenario, seed=seed, anchors=100)) for seed in range(1000)])
    fifths = 5 * scenario.subscenarios + scenario.ease.argsort().argsort() // 80
    assert np.bincount(fifths[drawn]) / len(drawn) == pytest.approx(np.bincount(fifths, scenario.weights), rel=0.1)
    assert len(set(drawn)) == 400
