"""A run as its own reference, on simulated runs whose true scores are known."""

from functools import cache
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

import tinyops
from tests.populations import answers, fitted, true_scores
from tests.replay import Row
from tests.runs import LETTERS, Run, lettered_bank
from tinyops.errors import InputError
from tinyops.procedures.drift.signals import read_signals
from tinyops.procedures.history.history import WINDOW

bank = cache(lettered_bank)
RANDOM_ERROR = 0.8 * 0.5 * (1 / 125 - 1 / 600) ** 0.5


def judged(replays, order=None, **options):
    """The levels' mean error, and the coverage of levels and of changes."""
    rows = []
    for seed in range(replays):
        run = Run(seed=seed, **{name: options[name] for name in options.keys() - {"with_values"}})
        history, truths = tinyops.History(bank(), seed), run.truths
        results = run.replay(history, order, options.get("with_values", True))
        for step, result in list(results.items())[1:]:
            level, change = result.mean, history.change(max(step - 1, 0), max(step, 1))
            true_change = truths[max(step, 1)] - truths[max(step - 1, 0)]
            rows.append(
                (
                    abs(level.score - truths[step]),
                    level.low <= truths[step] <= level.high,
                    change.low <= true_change <= change.high,
                )
            )
    return np.mean(rows, axis=0)


@pytest.mark.parametrize("order", [None, [7, 6, 5, 4, 3, 2, 1, 0], [3, 7, 0, 5, 1, 6, 2, 4]])
def test_log_likelihoods_beat_random_items_in_any_order_of_steps(order):
    error, covered, change_covered = judged(5, order)
    assert error < RANDOM_ERROR / 2
    assert min(covered, change_covered) > 0.85


@pytest.mark.parametrize("options", [{"with_values": False}, {"with_values": False, "pace": 5}, {"pace": 5}])
def test_intervals_hold_with_scores_alone_and_for_checkpoints_that_share_nothing(options):
    error, covered, change_covered = judged(6, **options)
    assert error < 1.25 * RANDOM_ERROR
    assert min(covered, change_covered) > 0.85


def test_only_the_first_step_is_asked_more_and_the_others_take_one_round(caplog):
    run = Run(steps=3)
    results = run.replay(tinyops.History(bank()))
    assert run.calls == [(0, 125), (0, 475), (1, 125), (2, 125)]
    assert (results[0].mean.low, results[0].mean.high) == pytest.approx((run.truths[0],) * 2)
    assert caplog.text.count("475 more items of quiz") == 1


@pytest.mark.parametrize(("most", "with_values", "first"), [(0, True, 125), (300, True, 300), (2000, False, 125)])
def test_the_baseline_keeps_to_its_limit_and_is_asked_only_where_it_pays(most, with_values, first):
    run = Run(steps=3)
    results = run.replay(tinyops.History(bank(), baseline_items=most), with_values=with_values)
    assert [one.mean.asked for one in results.values()] == [first, 125, 125]
    assert results[2].mean.low < run.truths[2] < results[2].mean.high


@pytest.mark.parametrize("kind", ["random", "easy"])
def test_a_sudden_fall_shows_at_its_step_and_lasts(kind):
    seen, later, notices = [], [], []
    for seed in range(6):
        run = Run(steps=7, seed=seed)
        leads = np.sum(run.values[4] * run.right, axis=1) - np.where(run.right, -np.inf, run.values[4]).max(axis=1)
        run.forget(4, np.argsort(-leads)[:70] if kind == "easy" else np.flatnonzero(leads > 0)[::4])
        results, truths = run.replay(tinyops.History(bank(), seed)), run.truths
        seen.append(results[4].since_previous.score / (truths[4] - truths[3]))
        later.append(results[6].since_start.score / (truths[6] - truths[0]))
        notices += [(fall.since, fall.step) for result in results.values() for fall in result.falls]
    assert (np.mean(seen), np.mean(later)) == pytest.approx((1, 1), abs=0.2)
    assert notices.count((3, 4)) >= 5
    assert len(notices) <= 7


def test_a_collapse_of_half_the_items_is_not_taken_for_one_of_all():
    covered = []
    for seed in range(5):
        run = Run(steps=2, seed=seed)
        run.forget(1, np.arange(0, 600, 2))
        found = run.replay(tinyops.History(bank(), seed))[1].mean
        covered.append(found.low < run.truths[1] < found.high)
    assert sum(covered) >= 4


def test_a_fall_is_found_when_the_later_step_was_scored_first():
    run = Run(steps=3)
    run.values[2, ::2] -= 2 * run.right[::2]
    (fall,) = run.replay(tinyops.History(bank()), [2, 1])[1].falls
    assert (fall.since, fall.step, fall.low < run.truths[1] - run.truths[2] < fall.high) == (1, 2, True)
    assert str(fall).startswith(f"quiz fell {100 * fall.score:.1f} points (")


def test_a_decline_too_slow_to_show_between_neighbours_is_reported():
    run = Run(steps=14, pace=0.25, gain=-0.04)
    falls = [fall for result in run.replay(tinyops.History(bank())).values() for fall in result.falls]
    assert any(fall.step - fall.since > 1 and run.truths[fall.step] < run.truths[fall.since] for fall in falls)
    assert len(falls) <= 3


def test_a_long_decline_is_reported_from_a_peak_that_is_long_past_and_then_again():
    run = Run(steps=70, pace=0.03, gain=0)
    run.values += np.interp(np.arange(70), [0, 5, 69], [0, 0.6, -0.2])[:, None, None] * run.right
    falls = [
        fall for result in run.replay(tinyops.History(bank()), with_values=False).values() for fall in result.falls
    ]
    assert len(falls) > 1
    assert max(fall.step - fall.since for fall in falls) > WINDOW
    assert all(earlier.step <= later.since for earlier, later in pairwise(falls))


def test_a_fall_is_not_forgotten_when_its_step_is_long_past():
    errors = []
    for seed in range(2):
        run = Run(1200, steps=40, pace=0.03, gain=0, seed=seed)
        run.forget(5, np.flatnonzero(np.random.default_rng(seed).random(1200) < 0.25))
        results, truths = run.replay(tinyops.History(bank(1200), seed)), run.truths
        errors += [results[step].mean.score - truths[step] for step in range(28, 40)]
    assert abs(np.mean(errors)) < 0.01


@pytest.mark.parametrize("broken", [[3], [3, 4]])
def test_broken_checkpoints_do_not_spoil_the_healthy_ones_after_them(broken):
    for seed in range(3):
        run = Run(steps=9, pace=0.05, seed=seed)
        run.values[broken] = np.random.default_rng(seed).normal(-20, 4, run.values[broken].shape)
        results = run.replay(tinyops.History(bank(), seed))
        assert max(abs(results[step].mean.score - run.truths[step]) for step in range(5, 9)) < 0.03
        assert results[broken[-1] + 1].since_previous.since == broken[-1]


def test_the_answers_that_a_baseline_lacks_flag_and_widen_every_later_step():
    run, history = Run(steps=2), tinyops.History(bank())
    failing = {f"q{n}" for n in np.flatnonzero(run.scores[0] == 0)[::12]}
    history.measure(lambda ids: [np.nan if i in failing else x for i, x in zip(ids, run.asker(0)(ids), strict=True)], 0)
    later = history.measure(run.asker(1), 1).mean
    assert "missing_answers" in later.flags
    assert later.low < run.truths[1] < later.high


def test_a_run_that_only_rises_gets_no_notice():
    results = [
        one for seed in range(6) for one in Run(gain=0.05, seed=seed).replay(tinyops.History(bank(), seed)).values()
    ]
    assert [one.falls for one in results if one.falls] == []


def test_a_run_that_moves_too_fast_says_so():
    flags = [Run(steps=3, pace=pace).replay(tinyops.History(bank()))[2].mean.flags for pace in (0.1, 5)]
    assert flags == [(), ("fast_moving",)]


def test_a_checkpoint_that_is_measured_twice_has_not_changed():
    run, history = Run(steps=1), tinyops.History(bank())
    results = [history.measure(run.asker(0), step) for step in range(4)]
    assert results[-1].mean.score == pytest.approx(run.truths[0], abs=0.002)
    assert results[-1].since_start.low <= 0 <= results[-1].since_start.high


@pytest.mark.parametrize("score", [0, 1, 0.5])
def test_equal_scores_give_that_score(score):
    history = tinyops.History(bank())
    found = [history.measure(lambda ids: [score] * len(ids), step) for step in range(3)][-1]
    assert found.mean.score == pytest.approx(score, abs=1e-3)
    assert found.since_start.low <= 0 <= found.since_start.high


def test_a_step_rests_on_no_more_steps_as_the_run_grows():
    results = Run(steps=WINDOW + 8).replay(tinyops.History(bank()))
    assert results[WINDOW + 7].design.steps == (0, *range(7, WINDOW + 8))


def test_missing_answers_and_log_likelihoods_that_contradict_the_scores_do_no_harm():
    run, rng = Run(steps=4), np.random.default_rng(0)

    def missing(step):
        return lambda ids: [np.nan if rng.random() < 0.03 else one for one in run.asker(step)(ids)]

    def reversed_values(step):
        return lambda ids: [tinyops.Evidence(one.score, one.log_likelihoods[::-1]) for one in run.asker(step)(ids)]

    for asker in (missing, reversed_values):
        history = tinyops.History(bank())
        found = [history.measure(asker(step), step) for step in range(4)][-1].mean
        assert found.low < run.truths[3] < found.high


def test_a_small_scenario_stays_exact():
    run = Run(size=40, steps=3, pace=1)
    found = run.replay(tinyops.History(lettered_bank(40)))[2]
    assert (found.mean.score, found.since_start.score) == pytest.approx(
        (run.truths[2], run.truths[2] - run.truths[0]), abs=1e-3
    )


def test_with_scores_alone_a_bank_asks_as_it_does_of_a_lone_model():
    calibrated, row = fitted(), answers([0.3], 5)[0]
    history, asks = tinyops.History(calibrated, audit=0), [Row(calibrated, row) for _ in range(3)]
    alone, results = tinyops.measure(calibrated, asks[0]), [history.measure(asks[step], step) for step in (1, 2)]
    assert asks[0].asked == asks[2].asked
    assert results[1].mean.score == pytest.approx(alone.mean.score)
    assert all(results[1][name].low < truth < results[1][name].high for name, truth in true_scores(row).items())


def test_a_bank_with_reference_models_keeps_as_large_a_panel_as_none():
    items = pd.DataFrame({"item_id": one.item_id, "scenario": "quiz", **one.fields} for one in bank().items)
    table = pd.DataFrame(Run(steps=20).scores, columns=items.item_id).assign(model=list("abcdefghijklmnopqrst"))
    staged = tinyops.fit_bank(table, items, protocol=LETTERS)
    assert staged.picks_items("quiz")
    for own in (staged, bank()):
        last = Run(steps=3, pace=0.03).replay(tinyops.History(own))[2]
        assert len(last.answers.keys() - {*last.audit, *last.design.targeted}) == 24


def test_drift_is_judged_on_the_banks_own_anchors():
    result = Run(steps=3).replay(tinyops.History(bank()))[2]
    assert set(result.inferred) == set(bank().fixed_anchors())
    assert read_signals(bank(), result)["quiz"].half_width == pytest.approx(0.09, abs=0.015)


def test_mistakes_are_named():
    with pytest.raises(InputError, match="Step 3 has not been measured"):
        tinyops.History(bank()).change(3, 4)
    with pytest.raises(InputError, match="whole number"):
        tinyops.History(bank()).measure(None, "last")
    with pytest.raises(InputError, match="whole numbers"):
        tinyops.History(bank(), seed=None)
    with pytest.raises(InputError, match="load_bank"):
        tinyops.History("starter")
