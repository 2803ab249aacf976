"""An estimate follows whatever happens to a model. The models are drawn from the built-in ARC bank's own."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest

import tinyops
from tests.populations import fitted
from tests.replay import Row, item_table
from tinyops.procedures.drift.refit_bank import fresh_anchors
from tinyops.procedures.fit.assemble import with_anchors
from tinyops.procedures.measure.estimate import estimate
from tinyops.procedures.measure.measure import measure
from tinyops.procedures.simulate import simulate_references

SIZE = 1172
CHANGES = {
    "guesses on a quarter": lambda row, some, rank: np.where(some(0.25), some(0.25), row),
    "has memorised a quarter": lambda row, some, rank: np.where(some(0.25), 1, row),
    "solves a third of the hardest": lambda row, some, rank: np.where(some(1 / 3) & (rank < 1 / 3), 1, row),
    "fails half of the easiest": lambda row, some, rank: np.where(some(0.5) & (rank > 2 / 3), 0, row),
    "fails the end of the file": lambda row, some, rank: np.where(np.arange(SIZE) > 0.7 * SIZE, 0, row),
}


@cache
def arc(seed=0):
    bank = tinyops.load_bank("arc_challenge")
    return with_anchors(replace(bank, seed=seed), 100, None, None) if seed else bank


@cache
def models():
    return simulate_references(arc())[list(arc().column_of)].to_numpy(float)[::3]


def estimates(rows, **options):
    """Each model meets another draw of the bank's items, as the claims are about the mean over those."""
    banks = [arc(number % 10) for number in range(len(rows))]
    return [measure(bank, Row(bank, row), **options).mean for bank, row in zip(banks, rows, strict=True)]


@cache
def unchanged():
    return estimates(models())


def errors(found, rows):
    return np.array([one.score for one in found]) - rows.mean(axis=1)


def covered(found, rows):
    return np.mean([one.low <= row.mean() <= one.high for one, row in zip(found, rows, strict=True)])


def flagged(found):
    return np.mean([bool({"misfit", "misaligned"} & set(one.flags)) for one in found])


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_is_seen_whole(change):
    rng, rank = np.random.default_rng(0), models().mean(axis=0).argsort(stable=True).argsort() / SIZE
    rows = np.array([CHANGES[change](row, lambda share: rng.random(SIZE) < share, rank) for row in models()], float)
    found = estimates(rows)
    seen = 1 + np.mean(errors(found, rows) - errors(unchanged(), models())) / np.mean(rows - models())
    assert 0.85 < seen < 1.15
    assert covered(found, rows) > 0.88
    assert flagged(found) > 0.3 > 0.15 > flagged(unchanged())


def test_an_unchanged_model_is_estimated_twice_as_well_as_by_random_items():
    random_error = np.sqrt(2 / np.pi * models().var(axis=1) / 100 * (1 - 100 / SIZE)).mean()
    assert np.abs(errors(unchanged(), models())).mean() < random_error / 2


def test_guessing_is_estimated_without_bias():
    rows = (np.random.default_rng(0).random((150, SIZE)) < 0.25).astype(float)
    found = estimates(rows)
    assert abs(errors(found, rows).mean()) < 0.01
    assert covered(found, rows) >= 0.9
    assert np.mean(["misaligned" in one.flags for one in found]) < 0.02


def test_always_one_letter_is_estimated_without_bias(shared):
    keys = pd.read_json(shared / "data/matrices/arc/items.jsonl", lines=True).answer.to_numpy()
    for row in (keys == np.arange(4)[:, None]).astype(float):
        found, rows = [measure(arc(), Row(arc(), row), seed=seed).mean for seed in range(30)], np.tile(row, (30, 1))
        assert abs(errors(found, rows).mean()) < 0.04
        assert covered(found, rows) >= 0.9


@pytest.mark.parametrize("score", [0, 1])
@pytest.mark.parametrize("bank", [arc, fitted, lambda: fitted("paper")])
def test_the_ends_of_the_scale_are_inside_their_intervals(bank, score):
    result = measure(bank(), lambda ids: [score] * len(ids))
    for found in (*result.values(), result.mean):
        assert found.low <= score <= found.high
    assert all(found.high - found.low > 2 / found.asked for found in result.values())


def test_audit_items_lower_the_error():
    rows = (np.random.default_rng(1).random((60, SIZE)) < 0.4).astype(float)
    plain, audited = (np.abs(errors(estimates(rows, audit=audit), rows)).mean() for audit in (0, 200))
    assert audited < 0.75 * plain


@pytest.mark.parametrize("anchors", [31, 50])
def test_every_subscenario_is_asked_however_small(anchors):
    rng, items = np.random.default_rng(0), item_table(quiz=[500, *[3] * 30])
    right = rng.normal(size=(30, 1)) - rng.normal(0, 2, 590) + rng.logistic(size=(30, 590)) > 0
    right[:, 500:] = True
    table = pd.DataFrame(right.astype(float), columns=items.item_id.tolist()).assign(model=list(map(str, range(30))))
    bank = tinyops.fit_bank(table, items, anchors, weighting="item")
    bank = replace(bank, fits={"quiz": bank.fits["quiz"].model_copy(update={"beats_random": True})})
    asked = [measure(bank, Row(bank, right[0]), width=width).answers for width in (None, 0.9)]
    for ids in (*asked, bank.fixed_anchors(), replace(bank, other_protocol=("quiz",)).fixed_anchors()):
        assert items[items.item_id.isin(ids)].subscenario.nunique() == 31


def test_a_bank_of_release_0_1_keeps_its_hash_and_takes_answers_to_the_anchors_that_it_exported():
    bank = arc()
    assert bank.digest == "af4a44b7b75f"
    exported = [bank.items[place].item_id for place in bank.stored_anchors("arc_challenge", "fixed").positions]
    assert len(set(exported) & set(bank.fixed_anchors())) < 50
    for ids in (exported, bank.fixed_anchors()):
        found = [estimate(bank, {item: row[bank.column_of[item]] for item in ids}).mean for row in models()]
        assert not any("not_anchors" in one.flags for one in found)
        assert covered(found, models()) > 0.9


def test_the_first_round_that_release_0_1_asked_of_a_small_bank_counts_as_anchors():
    bank = replace(arc(), fits={"arc_challenge": arc().fits["arc_challenge"].model_copy(update={"anchors": 20})})
    asked = [*bank.stored_anchors("arc_challenge", "fixed").positions[:3], *range(17)]
    assert "not_anchors" not in estimate(bank, {bank.items[place].item_id: 1 for place in asked}).mean.flags


def test_fresh_anchors_for_a_bank_of_release_0_1_leave_out_those_that_it_exported():
    version = fresh_anchors(arc(), [arc().items[0].item_id])
    assert version.retired[arc().stored_anchors("arc_challenge", "fixed").positions].all()
    assert "release 0.1" in version.about["checks"]
