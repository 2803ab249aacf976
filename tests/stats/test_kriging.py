import numpy as np
import pytest

from tinyops.stats.history.kriging import krige
from tinyops.stats.history.levels import Levels, smoothed


@pytest.mark.parametrize("seed", range(3))
def test_kriging_equals_the_conditional_mean_of_the_whole_normal_distribution(seed):
    rng, (items, steps, choices, count) = np.random.default_rng(seed), (7, 4, 3, 2)
    root, features = rng.normal(size=(steps, steps)), rng.normal(size=(items, choices, count))
    covariance, prior = root @ root.T + np.eye(steps), np.diag(rng.uniform(0.5, 2, steps * count))
    values, asked = rng.normal(size=(items, steps, choices)), rng.random((items, steps)) < 0.5
    design = np.einsum("st,icf->isctf", np.eye(steps), features).reshape(values.size, -1)
    whole = design @ np.linalg.inv(prior) @ design.T + np.kron(np.eye(items), np.kron(covariance, np.eye(choices)))
    known = np.repeat(asked.ravel(), choices)
    expected = whole[:, known] @ np.linalg.solve(whole[np.ix_(known, known)], values.ravel()[known])
    assert krige(values, asked, features, covariance, prior).means.ravel() == pytest.approx(expected)


def test_smoothing_shrinks_noise_and_keeps_a_clear_jump():
    noise = np.random.default_rng(0).normal(0, 0.015, 12)
    truth = 0.5 - 0.1 * (np.arange(12) == 11)
    found = smoothed(Levels(truth + noise, 0.015**2 * np.eye(12)))
    assert np.abs(np.diff(found.means[:-1])).mean() < np.abs(np.diff(noise[:-1])).mean() / 2
    assert found.change(10, 11)[0] == pytest.approx(-0.1 + noise[11] - noise[10], abs=0.015)
