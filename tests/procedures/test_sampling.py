import numpy as np
import pytest
from scorio import eval as scorio

from tests.replay import Coins, plain_bank
from tinyops.errors import InputError
from tinyops.procedures.measure.sampling import average, measure_sampled, summarise_trials
from tinyops.protocols.protocol import Protocol


def test_a_small_scenario_is_asked_whole_and_scored_by_its_average():
    bank = plain_bank(aime=30)
    model = Coins(bank, np.linspace(0.6, 1, 30))
    result, found = measure_sampled(bank, model, 6)
    outcomes = np.array([model.row(trial).scores for trial in range(6)], dtype=int).T
    assert [len(row.asked) for row in model.trials.values()] == [30] * 6
    assert result["aime"].score == pytest.approx(outcomes.mean()) == found["aime"].average
    assert (found["aime"].bayes.mean, found["aime"].bayes.std) == pytest.approx(scorio.bayes(outcomes))
    assert found["aime"].pass_at == pytest.approx({k: scorio.pass_at_k(outcomes, k) for k in (1, 2, 4, 6)})


def test_each_scenario_stops_at_the_first_trial_that_is_narrow_enough():
    bank = plain_bank(few=20, many=80)
    model = Coins(bank, np.full(100, 0.5))
    _, found = measure_sampled(bank, model, 50, sample_width=0.1)
    assert found["many"].trials < found["few"].trials < 50
    for scenario, columns in bank.columns.items():
        outcomes = np.array([model.row(trial).scores[columns] for trial in range(found[scenario].trials)], dtype=int).T
        before, after = (np.diff(scorio.bayes_ci(table)[2:])[0] for table in (outcomes[:, :-1], outcomes))
        assert after <= 0.1 < before
    assert sum(len(row.asked) for row in model.trials.values()) == 20 * found["few"].trials + 80 * found["many"].trials


def test_a_width_out_of_reach_ends_at_the_number_of_samples():
    bank = plain_bank(aime=30)
    assert measure_sampled(bank, Coins(bank, np.full(30, 0.5)), 3, sample_width=0.01)[1]["aime"].trials == 3


def test_uneven_and_missing_trials_are_left_out():
    trials = {"a_0_0": [1, np.nan, 0], "a_0_1": [1], "a_0_2": [np.nan]}
    assert [average(own).score for own in trials.values()] == pytest.approx([0.5, 1, np.nan], nan_ok=True)
    found = summarise_trials(plain_bank(a=3), trials)["a"]
    assert (found.items, found.average, found.pass_at) == (2, 0.75, {1: 0.75})
    assert found.bayes.mean == pytest.approx((2 / 4 + 2 / 3) / 2)


def test_partial_credit_has_no_pass_at_k():
    found = summarise_trials(plain_bank(a=1), {"a_0_0": [0.5, 1]})["a"]
    assert (found.bayes.mean, found.pass_at) == (pytest.approx(2.5 / 4), {})


@pytest.mark.parametrize(("samples", "width"), [(0, None), (4, 0), (4, 5)])
def test_impossible_requests_are_refused(samples, width):
    with pytest.raises(InputError):
        measure_sampled(plain_bank(a=3), None, samples, width)


def test_the_interval_narrows_with_the_trials():
    sampled = Protocol(name="sampled", prompt="", scoring={"kind": "generation", "temperature": 1})
    bank = plain_bank(aime=30).under({"aime": sampled})
    found = measure_sampled(bank, Coins(bank, np.full(30, 0.5)), 16)[0]["aime"]
    assert found.high - found.low == pytest.approx(2 * 1.96 * (0.25 / (30 * 16)) ** 0.5, rel=0.1)
