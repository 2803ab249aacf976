import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from pydantic import TypeAdapter

import tinyops
from tests.populations import ANCHORS, ITEMS, answers, chances, fitted, true_scores
from tests.replay import Row, plain_bank
from tinyops.errors import EngineError, InputError
from tinyops.procedures.fit.assemble import with_anchors
from tinyops.procedures.fit.fit_bank import bank_without_reference
from tinyops.procedures.measure.estimate import estimate
from tinyops.procedures.measure.estimators import choose_estimator
from tinyops.procedures.measure.measure import measure
from tinyops.procedures.measure.predict import expected_scores
from tinyops.protocols.catalog import load_protocol
from tinyops.results import Result
from tinyops.stats.survey import random_error

MODEL = answers([0.3], 5)[0]


def judged(bank, rows, **options):
    """Mean absolute error, that of as many random items, and coverage."""
    pairs = [
        (found[scenario], true)
        for row in rows
        for found in [measure(bank, Row(bank, row), **options)]
        for scenario, true in true_scores(row).items()
    ]
    random_error = np.mean([np.sqrt(2 / np.pi * true * (1 - true) / ANCHORS * 0.85) for _, true in pairs])
    covered = np.mean([one.low <= true <= one.high for one, true in pairs])
    return np.mean([abs(one.score - true) for one, true in pairs]), random_error, covered


@pytest.mark.parametrize(("abilities", "most"), [((-1.2, 1.2), 0.85), ((2, 3), 1.05), ((-3, -2), 1.05)])
def test_staged_beats_random_items_in_range_and_holds_outside_it(abilities, most):
    error, random_error, covered = judged(fitted(), answers(np.linspace(*abilities, 60), 1))
    assert error < most * random_error
    assert covered > 0.88


def test_the_paper_method_is_accurate_and_covered():
    error, random_error, covered = judged(fitted("paper"), answers(np.linspace(-1, 1, 60), 1))
    assert error < random_error
    assert covered > 0.88


def test_gp_irt_is_the_blend_of_its_two_parts():
    bank = fitted("paper")
    found, share = measure(bank, Row(bank, MODEL))["prose"], bank.fits["prose"].anchor_share
    anchors = bank.anchor_set("prose")
    assert found.anchor_mean == pytest.approx(MODEL[400 + anchors.positions] @ anchors.weights)
    assert 0 < share < 1
    assert found.score == pytest.approx(share * found.anchor_mean + (1 - share) * found.p_irt)


def test_gp_irt_counts_an_anchor_as_four_audit_items():
    bank = fitted("paper")
    result, anchors = measure(bank, Row(bank, MODEL), audit=ANCHORS), bank.anchor_set("prose")
    audited = np.mean([result.answers[item] for item in result.audit if item.startswith("prose")])
    assert result["prose"].anchor_mean == pytest.approx(
        0.8 * MODEL[400 + anchors.positions] @ anchors.weights + 0.2 * audited
    )


def test_four_rounds_of_which_the_first_is_common_and_audit_items_are_extra():
    bank, calls = fitted(), []
    for row in answers([-1, 1], 2):
        calls.append([])
        result = measure(bank, lambda ids, row=row: calls[-1].append(ids) or Row(bank, row)(ids), audit=5)
    asked = [item for ids in calls[1] for item in ids]
    assert len(calls[1]) == 4
    assert calls[0][0] == calls[1][0]
    assert len(asked) == len(set(asked)) == 2 * (ANCHORS + 5)
    assert len(result.audit) == 10
    assert estimate(bank, result.answers).scenarios == result.scenarios
    assert {(found.asked, found.estimator) for found in result.values()} == {(ANCHORS + 5, "staged/2")}
    again = estimate(bank, {item: score for item, score in result.answers.items() if item not in result.audit})
    assert again.scenarios == measure(bank, Row(bank, row), seed=9).scenarios != result.scenarios
    assert TypeAdapter(Result).validate_json(json.dumps(result.to_dict())) == result


@pytest.mark.parametrize("method", ["staged", "paper"])
@pytest.mark.parametrize(("score", "flag"), [(0, "below_range"), (1, "above_range")])
def test_all_right_and_all_wrong(method, score, flag):
    result = measure(fitted(method), lambda ids: [score] * len(ids))
    for found in (*result.values(), result.mean):
        assert 0 <= found.low <= found.score <= found.high <= 1
        assert abs(found.score - score) < 0.12
        assert found.low < found.high
        assert flag in found.flags
    assert result.win_rate == score


def test_full_is_exact():
    result = measure(fitted(), Row(fitted(), MODEL), full=True, audit=3)
    for scenario, true in true_scores(MODEL).items():
        assert result[scenario].low == result[scenario].high == pytest.approx(true)
    assert result["maths"].subscenarios["part_0"] == pytest.approx(MODEL[:150].mean())


def test_a_width_stops_the_asking():
    bank = with_anchors(fitted(), 150, None, None)
    loose, tight = (measure(bank, Row(bank, MODEL), audit=2, width=width) for width in (0.2, 0.1))
    assert loose["maths"].high - loose["maths"].low <= 0.2
    assert loose["maths"].asked < min(150, tight["maths"].asked)
    assert len(loose.audit) == 4
    with pytest.raises(InputError, match="one round"):
        measure(fitted("paper"), Row(bank, MODEL), width=0.1)


@pytest.mark.parametrize("kind", ["staged", "random", "no reference models", "another protocol"])
def test_a_width_is_reached_even_beyond_the_anchors(kind):
    banks = {"no reference models": bank_without_reference(ITEMS, ANCHORS, weighting="subscenario")}
    banks["another protocol"] = replace(fitted(), other_protocol=fitted().scenarios)
    bank, covered = banks.get(kind) or fitted(kind), []
    for seed, row in enumerate(answers(np.linspace(-1, 1, 15), 3)):
        result = measure(bank, Row(bank, row), audit=5, seed=seed, width=0.1)
        for scenario, true in true_scores(row).items():
            found = result[scenario]
            assert 0.06 < found.high - found.low <= 0.1
            assert ANCHORS + 5 < found.asked < len(bank.columns[scenario])
            covered.append(found.low <= true <= found.high)
    assert np.mean(covered) >= 0.85


def test_a_gain_in_one_scenario_shows_in_it_alone():
    bank, specialist = fitted(), np.concatenate([answers([2.5], 3)[0, :400], MODEL[400:]])
    before, after = (measure(bank, Row(bank, row)) for row in (MODEL, specialist))
    assert after["prose"].score == before["prose"].score
    assert after["maths"].low <= true_scores(specialist)["maths"] <= after["maths"].high


def test_under_another_protocol_the_bank_still_helps_with_more_caution():
    bank, rows = fitted().under({"prose": load_protocol("arc_challenge")}), answers(np.linspace(-1, 1, 30), 4)
    own, other = ([measure(one, Row(one, row))["prose"] for row in rows] for one in (fitted(), bank))
    error = np.abs([one.score for one in other] - rows[:, 400:].mean(axis=1)).mean()
    assert error < np.mean([random_error(row[400:], np.full(200, 1 / 200), ANCHORS) for row in rows])
    assert sum(one.high - one.low for one in other) > sum(one.high - one.low for one in own)
    assert {one.estimator for one in other} == {own[0].estimator}


def test_another_protocol_is_flagged_and_its_intervals_hold_even_for_opposite_answers():
    bank = fitted().under({"prose": load_protocol("arc_challenge")})
    backwards = [1 - row for row in answers(np.linspace(-1, 1, 30), 4)]
    results = [measure(bank, Row(bank, row)) for row in backwards]
    assert {result["prose"].flags for result in results} == {("other_protocol",)}
    assert "other_protocol" not in results[0]["maths"].flags
    covered = [r["prose"].low <= row[400:].mean() <= r["prose"].high for r, row in zip(results, backwards, strict=True)]
    assert np.mean(covered) > 0.85


def test_any_subset_is_estimated_visibly():
    bank, ids = fitted(), list(fitted().column_of)
    few, many = (estimate(bank, dict(zip(ids[:count], MODEL, strict=False))) for count in (10, 300))
    assert (list(few), few.unanswered) == (["maths"], ("prose",))
    assert {"not_anchors", "missing_scenarios"} <= set(few.mean.flags)
    assert few["maths"].low < many["maths"].low <= true_scores(MODEL)["maths"] <= many["maths"].high < few["maths"].high
    assert not estimate(bank, {item: MODEL[bank.column_of[item]] for item in bank.fixed_anchors()}).mean.flags


def test_shuffled_answers_are_flagged():
    bank = fitted()
    shuffled = np.random.default_rng(0).permutation(MODEL)
    assert "misaligned" in estimate(bank, dict(zip(bank.column_of, shuffled, strict=True)))["maths"].flags
    assert not estimate(bank, dict(zip(bank.column_of, MODEL, strict=True))).mean.flags


def test_missing_answers_are_flagged_and_too_many_in_a_scenario_refused():
    bank, row = fitted(), MODEL.copy()
    row[400 + bank.anchor_set("prose").positions[0]] = np.nan
    result = measure(bank, Row(bank, row))
    assert (result["prose"].asked, result["prose"].flags) == (ANCHORS - 1, ("missing_answers",))
    row[400:] = np.nan
    with pytest.raises(EngineError, match="'prose' got no answer"):
        measure(bank, Row(bank, row))


@pytest.mark.parametrize("reply", [lambda ids: [1], lambda ids: [2] * len(ids), lambda ids: ["yes"] * len(ids)])
def test_replies_that_are_not_scores_are_refused(reply):
    with pytest.raises(InputError):
        measure(fitted(), reply)


def test_retired_items_are_not_asked():
    first = Row(fitted(), MODEL)
    measure(fitted(), first)
    bank = with_anchors(replace(fitted(), about={"retired": first.asked}), ANCHORS, None, None)
    asked = {*measure(bank, Row(bank, MODEL)).answers, *bank.under({"prose": load_protocol("mmlu")}).fixed_anchors()}
    assert not asked.intersection(first.asked)


def test_a_bank_without_reference_covers_uneven_subscenarios():
    bank, rng = plain_bank(60, quiz=[20, 100, 500]), np.random.default_rng(0)
    rows = rng.random((300, 620)) < np.repeat(rng.random((300, 3)), [20, 100, 500], axis=1)
    truth = (rows[:, :20].mean(1) + rows[:, 20:120].mean(1) + rows[:, 120:].mean(1)) / 3
    found = [measure(bank, Row(bank, row)).mean for row in rows]
    assert abs(np.mean([one.score for one in found] - truth)) < 0.01
    assert np.mean([one.low <= true <= one.high for one, true in zip(found, truth, strict=True)]) > 0.94


def test_sampling_noise_is_covered_when_a_scenario_is_asked_whole():
    bank, rng = plain_bank(quiz=30), np.random.default_rng(0)
    rates = rng.random(30)
    found = [measure(bank, Row(bank, rng.binomial(4, rates) / 4), samples=4).mean for _ in range(300)]
    assert 0.91 < np.mean([one.low <= rates.mean() <= one.high for one in found]) < 0.99


def test_expected_scores_approach_the_planted_chances():
    planted = chances([1.0], 6)[0]
    blind, informed = (expected_scores(fitted(), row) for row in (np.full(600, np.nan), answers([1.0], 6)[0]))
    assert np.abs(informed - planted).mean() < 0.6 * np.abs(blind - planted).mean()


def test_measuring_imports_nothing_heavy(tmp_path):
    fitted().save(tmp_path)
    code = f"""import sys, tinyops; from tinyops.bank.bank import read_bank
bank = read_bank({str(tmp_path)!r}); before = set(sys.modules); tinyops.measure(bank, lambda ids: [1] * len(ids))
assert not {{"torch", "sklearn"}} & set(sys.modules) and "pandas" not in set(sys.modules) - before"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_log_likelihoods_reach_the_estimator_and_change_no_score(monkeypatch):
    bank, seen = plain_bank(first=5, second=5), []
    row = Row(bank, np.arange(10) % 2)
    monkeypatch.setattr(
        "tinyops.procedures.measure.estimate.choose_estimator",
        lambda given: seen.append(given) or choose_estimator(given),
    )
    found = measure(
        bank, lambda ids: [tinyops.Evidence(x, (-bank.column_of[i], -20)) for i, x in zip(ids, row(ids), strict=True)]
    )
    assert {at: list(values) for at, values in seen[1].log_likelihoods.items()} == {
        at: [-5 - at, -20] for at in range(5)
    }
    assert found == measure(bank, row)
