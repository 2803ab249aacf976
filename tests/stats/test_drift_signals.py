from itertools import combinations

import numpy as np
import pytest

from tinyops.stats.drift_signals import Reading, anchor_excess, audit_error, misfit, track


def tracked(values, noise=0.04):
    return track([Reading(value, noise**2) for value in values], 0.05, 0.02, 2, two_sided=True)


def test_the_error_is_unbiased_over_every_draw_however_wrong_the_expectations():
    rng = np.random.default_rng(0)
    scores, expected, weights, rest = rng.random(9), rng.random(9), np.full(9, 1 / 9), np.arange(9) >= 2
    draws = [np.isin(np.arange(9), drawn) for drawn in combinations(range(2, 9), 3)]
    errors = [audit_error(0.7, scores, audited, rest, expected, weights, 1).value for audited in draws]
    assert np.mean(errors) == pytest.approx(0.7 - scores.mean())
    assert audit_error(0.7, scores, rest, rest, expected, weights, 1) == pytest.approx((0.7 - scores.mean(), 0))


def test_misfit_is_0_for_the_expected_order_and_2_for_its_reverse():
    curve = np.linspace(0.1, 0.9, 50)
    assert [misfit(given, curve).value for given in (curve, np.ones(50), curve[::-1])] == pytest.approx([0, 1, 2])


def test_easy_anchors_are_no_excess():
    curve = np.linspace(0.1, 0.7, 600)
    is_anchor = np.random.default_rng(0).random(600) < curve**2
    assert anchor_excess(curve, is_anchor, curve).value == pytest.approx(0)
    assert anchor_excess(curve + 0.2 * is_anchor, is_anchor, curve).value == pytest.approx(0.2)


def test_runs_that_share_an_ordinary_error_seldom_alert():
    rng = np.random.default_rng(0)
    assert np.mean([tracked(rng.normal(rng.normal(0, 0.02), 0.04, 30)).raised for _ in range(300)]) < 0.05


@pytest.mark.parametrize(("error", "raised"), [(0.04, False), (-0.04, False), (0.07, True), (-0.07, True)])
def test_a_long_run_alerts_just_if_its_error_is_beyond_the_tolerance(error, raised):
    assert tracked([error] * 300).raised == raised


def test_one_wild_reading_raises_nothing():
    assert not any(tracked([0] * calm + [0.9]).raised or tracked([0] * calm + [0.9, 0, 0]).raised for calm in (0, 10))


def test_the_onset_is_found_and_a_recovery_ends_the_alert():
    drifted = tracked([0] * 20 + [0.15] * 4)
    assert (drifted.raised, drifted.onset) == (True, 20)
    assert not tracked([0] * 20 + [0.15] * 4 + [0] * 5).raised
