from collections import Counter

import numpy as np
import pytest

from tests.replay import Row, plain_bank
from tinyops.errors import EngineError
from tinyops.procedures.compare.best import Stopping, find_best

BANK = plain_bank(a=600, b=400)
SMALL = plain_bank(a=200)


def scoring(rate, seed=0, size=1000):
    return np.random.default_rng(seed).random(size) < rate


def ranked(*rows, bank=BANK, seed=0, **stopping):
    asks = {name: Row(bank, row) for name, row in zip("ABCDE", rows, strict=False)}
    return find_best(bank, asks, Stopping(**stopping), seed)


def test_a_clear_difference_ends_early_on_the_same_items():
    asks = {"A": Row(BANK, scoring(0.4)), "B": Row(BANK, scoring(0.7, 1))}
    found = find_best(BANK, asks, Stopping())
    (pair,), changes = found.pairs, asks["B"].scores - asks["A"].scores
    assert (found.best, found.tied) == ("B", ())
    assert found.finding.startswith("B is better than A: +")
    assert asks["A"].asked == asks["B"].asked
    assert pair.mean.asked == len(asks["A"].asked) == sum(one.asked for one in pair.scenarios.values()) < 200
    assert set(pair.lost) == {item for item in asks["A"].asked if changes[BANK.column_of[item]] < 0}
    for name, part in BANK.columns.items():
        assert pair.scenarios[name].low < changes[part].mean() < pair.scenarios[name].high
    assert ranked(scoring(0.7, 1), scoring(0.4)).finding.startswith("A is better than B: +")


def test_a_difference_under_the_margin_is_a_tie_before_the_items_run_out():
    found = ranked(scoring(0.5), scoring(0.5), margin=0.1)
    assert (found.best, found.tied) == (None, ("A", "B"))
    assert "B is within 10 points of A" in found.finding
    assert found.pairs[0].mean.asked < 300


def test_a_budget_leaves_it_undecided():
    found = ranked(scoring(0.5), scoring(0.5, 1), budget=40)
    assert (found.best, found.pairs[0].outcome, found.pairs[0].mean.asked) == (None, "undecided", 40)


@pytest.mark.parametrize(("right", "margin", "outcome"), [(4, 0, "tie"), (5, 0.1, "better"), (3, 0, "worse")])
def test_at_worst_the_whole_bank_decides(right, margin, outcome):
    found = ranked(np.arange(10) < 4, np.arange(10) < right, bank=plain_bank(a=10), margin=margin)
    assert found.pairs[0].outcome == outcome
    assert "(exact)" in found.finding


def test_a_model_with_too_many_missing_answers_is_an_error():
    with pytest.raises(EngineError, match="too many to compare"):
        ranked(np.ones(200), np.full(200, np.nan), bank=SMALL)


def test_missing_answers_never_make_a_winner():
    (pair,) = ranked(np.ones(200), np.where(scoring(0.05, size=200), np.nan, 1), bank=SMALL).pairs
    assert (pair.outcome, pair.missing) == ("undecided", scoring(0.05, size=200).sum())


@pytest.mark.parametrize(
    ("gained", "wrong"), [(30, {"better", "worse"}), (50, {"tie", "worse"})], ids=["no difference", "at the margin"]
)
def test_wrong_findings_are_no_more_frequent_than_alpha(gained, wrong):
    first = np.arange(200) < 100
    second = first ^ ((np.arange(200) >= 70) & (np.arange(200) < 100 + gained))
    options = {"bank": SMALL, "margin": 0.1 * (gained > 30), "alpha": 0.3}
    outcomes = Counter(ranked(first, second, seed=seed, **options).pairs[0].outcome for seed in range(120))
    assert 0 < sum(outcomes[one] for one in wrong) <= 0.3 * 120


def test_the_best_of_several_has_beaten_every_other():
    found = ranked(*(scoring(rate, seed) for seed, rate in enumerate([0.3, 0.7, 0.5, 0.2])))
    assert found.finding == "B is the best of the 4 checkpoints."


def test_a_rival_that_beats_the_leader_meets_those_that_tied_with_it(monkeypatch):
    monkeypatch.setattr("tinyops.procedures.compare.best._in_order", lambda _, asks, *__: list(asks))
    found = ranked(scoring(0.4), scoring(0.4), scoring(0.7), scoring(0.7), margin=0.1)
    assert [pair.first + pair.second for pair in found.pairs] == ["AB", "AC", "CD", "CB"]
    assert found.finding == "It is a tie between C and D, all within 10 points of the first, and 2 others are worse."
