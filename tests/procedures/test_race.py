import re

import numpy as np
import pytest

from tests.replay import Row, plain_bank
from tinyops.errors import EngineError, InputError
from tinyops.procedures.prompts.race import race
from tinyops.stats.template_scores import chances_of_best, ranks

BANK = plain_bank(a=[300, 100], b=200)


def grid(shifts, seed=0):
    """Templates of one model, which share much of what is hard."""
    rng = np.random.default_rng(seed)
    return 2 * rng.normal(size=600) + rng.logistic(size=(len(shifts), 600)) + np.array(shifts)[:, None] > 0


def run(scores, *arguments, **options):
    rows = {f"t{number}": Row(BANK, row) for number, row in enumerate(scores)}
    found = race(BANK, rows, *arguments, **options)
    return found, sorted(found.standings, key=lambda one: one.template), list(rows.values())


def test_the_budget_is_kept_and_goes_to_the_contenders():
    found, standings, rows = run(grid([1.5, 1.4, -1, -1, -2]), 60)
    assert [one.asked for one in standings] == [len(set(row.asked)) for row in rows] == [len(r.asked) for r in rows]
    assert 590 <= sum(one.asked for one in standings) <= 600
    assert min(one.asked for one in standings[:2]) > 2 * max(one.asked for one in standings[2:])
    assert found.best.template in ("t0", "t1")
    assert sum(one.chance_of_best for one in standings) == pytest.approx(1)


def test_intervals_cover_and_sharing_beats_plain_averages():
    errors, plain, covered = [], [], []
    for seed in range(40):
        scores = grid(np.random.default_rng(seed).normal(0, 0.4, 6), seed)
        truths = scores[:, :400] @ BANK.weights[:400]
        _, standings, rows = run(scores, 50, seed, scenarios=["a"], even=True)
        for one, row, truth in zip(standings, rows, truths, strict=True):
            errors.append(abs(one.score - truth))
            plain.append(abs(row(row.asked[:]).mean() - truth))
            covered.append(one.low <= truth <= one.high)
    assert np.mean(covered) >= 0.9
    assert np.mean(errors) < 0.8 * np.mean(plain)


def test_a_whole_grid_is_exact_and_equals_tie():
    scores = grid([1, 0])[[0, 0, 1]]
    truths = scores @ BANK.weights / 2
    found, standings, _ = run(scores, 1000)
    assert np.allclose([[one.score, one.low, one.high] for one in standings], truths[:, None])
    assert [(one.rank, one.chance_of_best) for one in standings] == [(1, 0.5), (1, 0.5), (3, 0)]
    assert found.spread == pytest.approx(np.ptp(truths))


def test_a_sampled_template_stays_uncertain_when_asked_whole():
    _, (sampled, fixed), _ = run(grid([0, 0]), 1000, sampled=["t0"])
    assert sampled.high - sampled.low > 0.04
    assert fixed.high == pytest.approx(fixed.low)


@pytest.mark.parametrize("value", [0, 1])
def test_answers_that_are_all_alike_leave_an_interval(value):
    _, standings, _ = run(np.full((3, 600), value), 20)
    assert all(0 <= one.low < one.high <= 1 and abs(one.score - value) < 0.05 and one.rank == 1 for one in standings)


def test_missing_answers_are_no_zeros_and_many_are_an_error():
    scores = np.ones((2, 600))
    scores[0, ::40] = np.nan
    assert run(scores, 1000)[1][0].score > 0.995
    scores[0, ::2] = np.nan
    with pytest.raises(EngineError, match="'t0' got answers to only"):
        run(scores)


@pytest.mark.parametrize(("templates", "items"), [(1, 100), (101, 100), (2, 9)])
def test_sizes_out_of_range_are_refused(templates, items):
    with pytest.raises(InputError, match="A comparison"):
        run(np.ones((templates, 600)), items)


def test_a_chain_of_ties_does_not_join_its_ends():
    draws = np.random.default_rng(0).normal([3, 1.5, 0], size=(4000, 3))
    assert ranks(draws).tolist() == [1, 1, 2]
    assert chances_of_best(draws[:, :2]) == pytest.approx([0.856, 0.144], abs=0.02)  # Φ(1.5 / √2)


@pytest.mark.parametrize(
    ("chances", "finding"),
    [
        ((0.8, 0.5, 0.2), r"a is best, and the last, c, is \d+\.\d points behind \(.*\)\."),
        ((0.8, 0.8, 0.2), r"It is a tie between [ab], [ab], and the last, c, is \d+\.\d points behind \(.*\)\."),
        ((0.5, 0.5, 0.5), r"It is a tie: none of the 3 templates is clearly better than another\."),
    ],
)
def test_the_finding_agrees_with_the_table(chances, finding):
    bank, luck = plain_bank(quiz=500), np.random.default_rng(0).random(500)
    found = race(bank, {name: Row(bank, 1.0 * (luck < chance)) for name, chance in zip("abc", chances, strict=True)})
    assert re.fullmatch(finding, found.finding)
    assert found.spread == found.standings[0].score - found.standings[-1].score
    assert found.spread_low <= found.spread <= found.spread_high
