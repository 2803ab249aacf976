from dataclasses import replace

import numpy as np
import pytest

import tinyops
from tests.drifting import ITEMS, world
from tests.replay import Row, plain_bank
from tinyops.errors import BankError, InputError
from tinyops.procedures.drift.refit_bank import refit_bank


def error(bank, rows):
    return np.mean([abs(tinyops.measure(bank, Row(bank, row)).mean.score - row.mean()) for row in rows])


def with_new_skill(count, first_seed=0):
    """Models for which other items are hard, so that the bank does no better than random items."""
    w = world()
    difficulty = 3 * np.random.default_rng(0).permutation(w.difficulty)
    return [w.answers(-1, first_seed + seed, difficulty) for seed in range(count)]


def test_a_refit_learns_the_new_models_and_keeps_the_old(tmp_path):
    w = world()
    parent = replace(w.bank, about={"private": True, "credit": "somebody"})
    version = refit_bank(parent, w.table(with_new_skill(16)))
    later, old = with_new_skill(40, first_seed=50), [w.answers(seed / 50 - 3.5, seed) for seed in range(100, 200)]
    assert version.about["refit"]["better"]
    assert error(version, later) < 0.8 * error(parent, later)
    assert error(version, old) < 1.3 * error(parent, old)
    assert version.about.items() >= {"private": True, "credit": "somebody", "parent": parent.digest}.items()
    assert len(version.models) == len(parent.models) + 16
    version.save(tmp_path / "next")
    assert tinyops.load_bank(tmp_path / "next").digest == version.digest


def test_learning_one_run_by_heart_does_not_count_while_there_is_another():
    w = world()
    odd = w.better_off_the_anchors(w.answers(-1, 1), 0.25)
    alone = refit_bank(w.bank, w.table([odd] * 3, run="a", step=[1, 2, 3])).about["refit"]["new"]
    both = refit_bank(w.bank, w.table([odd] * 3 + [w.answers(-1, 2)], run=list("aaab"), step=[1, 2, 3, 1]))
    assert alone["refit"] < alone["parent"] / 4
    assert both.about["refit"]["new"]["refit"] > 2 * alone["refit"]


def test_a_leaking_model_is_never_fitted_to_and_its_anchors_are_retired():
    w = world()
    leaking = w.leaked(w.answers(-0.5))
    version = refit_bank(w.bank, w.table([leaking, leaking]))
    assert (version.models, version.about["refit"]["better"]) == (w.bank.models, False)
    assert set(version.fixed_anchors()).isdisjoint(w.bank.fixed_anchors())
    before, after = (tinyops.measure(bank, Row(bank, leaking)).mean.score for bank in (w.bank, version))
    assert before > leaking.mean() + 0.1
    assert after == pytest.approx(w.answers(-0.5).mean(), abs=0.04)


def test_responses_that_cannot_refit_are_refused():
    w = world()
    rows = np.array(with_new_skill(2))
    with pytest.raises(InputError, match="needs 2 models"):
        refit_bank(w.bank, w.table(rows[:1]))
    with pytest.raises(InputError, match="answered under 80%"):
        refit_bank(w.bank, w.table(np.where(np.arange(ITEMS) < 100, rows, np.nan)))
    with pytest.raises(BankError, match="nothing to refit"):
        refit_bank(plain_bank(quiz=ITEMS), w.table(rows))
