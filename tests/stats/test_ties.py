import numpy as np
import pytest

from tinyops.stats.ties import may_be_best


def tied(scores, spreads):
    scores, spreads = np.array(scores), np.array(spreads)
    return may_be_best(scores, scores - 1.96 * spreads, scores + 1.96 * spreads)


def test_two_tie_as_in_a_one_sided_z_test():
    gap = 1.645 * 0.05  # the spreads are a 3-4-5 triangle
    assert tied([0.5, 0.5 - gap + 0.001], [0.03, 0.04]).tolist() == [True, True]
    assert tied([0.5, 0.5 - gap - 0.001], [0.03, 0.04]).tolist() == [True, False]


def test_exact_scores_tie_only_when_equal():
    assert tied([0.7, 0.69, 0.7], [0, 0, 0]).tolist() == [True, False, True]
    assert tied([0.7], [0.1]).tolist() == [True]


@pytest.mark.parametrize("count", [3, 30, 1000])
def test_the_truly_best_of_near_equals_is_kept_and_a_poor_one_is_not(count):
    rng = np.random.default_rng(0)
    truth, spreads = np.array([0.501, 0.3] + [0.5] * (count - 2)), rng.uniform(0.01, 0.02, count)
    kept = np.mean([tied(rng.normal(truth, spreads), spreads) for _ in range(1000)], axis=0)
    assert kept[0] >= 0.95
    assert kept[1] == 0
