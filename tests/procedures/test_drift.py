from dataclasses import replace

import numpy as np
import pytest

import tinyops
from tests.drifting import ITEMS, world
from tests.replay import Row, plain_bank
from tinyops.bank.combine import combine_banks
from tinyops.errors import InputError
from tinyops.procedures.drift.detect import check_drift


def causes(results, **options):
    return [alert.cause for alert in check_drift(world().bank, results, **options).alerts]


def test_a_run_that_improves_from_guessing_to_beyond_the_range_is_calm():
    w, rng = world(), np.random.default_rng(0)
    rows = [(rng.random(ITEMS) < 0.03) * 1.0 for _ in range(4)] + [w.answers(a) for a in np.linspace(-2, 2.5, 16)]
    results = [w.measure(row, seed) for seed, row in enumerate(rows)]
    assert "above_range" in results[-1].mean.flags
    assert not any(causes(results[:count]) for count in range(0, 21, 2))


def test_a_bias_is_named_with_its_size_and_onset():
    w = world()
    drifted = w.better_off_the_anchors(calm := w.answers(-0.5))
    (alert,) = check_drift(w.bank, w.stream(calm, 8) + w.stream(drifted, 5, first_seed=8)).alerts
    assert (alert.scenario, alert.cause) == ("quiz", "bias")
    assert alert.since in (7, 8)
    assert alert.size == pytest.approx(w.measure(drifted, audit=0).mean.score - drifted.mean(), abs=0.06)
    assert "points too low" in str(alert)
    assert not causes(w.stream(drifted, 5), tolerance=0.3)


def test_reversed_leaked_and_saturated_answers_get_their_own_causes():
    w = world()
    assert causes(w.stream(w.answers(0, difficulty=-w.difficulty), 4)) == ["misfit"]
    assert causes(w.stream(w.leaked(w.answers(-0.5)), 4)) == ["leak"]
    assert causes(w.stream(np.ones(ITEMS), 3, audit=0)) == ["saturation"]


def test_the_check_is_of_the_anchors_estimate_under_the_protocol_that_the_result_had():
    w = world()
    row = w.answers(0, difficulty=-w.difficulty)
    for bank in (w.bank, replace(w.bank, other_protocol=("quiz",))):
        audited, plain = (tinyops.measure(bank, Row(bank, row), audit) for audit in (ITEMS, 0))
        assert audited.mean.score == pytest.approx(row.mean())
        assert check_drift(w.bank, [audited]).scenarios["quiz"].error == pytest.approx(plain.mean.score - row.mean())


def test_reused_audit_items_count_once():
    w = world()
    results = [w.measure(w.better_off_the_anchors(w.answers(-0.5)))] * 10
    assert check_drift(w.bank, results).scenarios["quiz"].audited == 1


def test_combined_banks_and_banks_without_reference_models_are_checked_by_scenario():
    w, plain = world(), plain_bank(40, plain=300)
    both = combine_banks([w.bank, plain])
    row = np.concatenate([w.answers(-0.5), np.isin(list(plain.column_of), plain.fixed_anchors())])
    results = [tinyops.measure(both, Row(both, row), 50, seed) for seed in range(4)]
    assert [alert.scenario for alert in check_drift(both, results).alerts] == ["plain"]
    assert not check_drift(w.bank, results).alert


def test_wrong_arguments_are_refused():
    w = world()
    result = w.measure(w.answers(0))
    for bank, results, tolerance, fault in [
        (w.bank, result, None, "list of the results"),
        (plain_bank(5, other=20), [result], None, "no answer to any"),
        (w.bank, [result], 5, "share of the scale"),
    ]:
        with pytest.raises(InputError, match=fault):
            check_drift(bank, results, tolerance)
