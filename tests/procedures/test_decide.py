from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from tests.replay import Coins, Row, plain_bank
from tinyops.errors import InputError
from tinyops.procedures.gate import pair
from tinyops.procedures.gate.decide import decide
from tinyops.procedures.gate.policy import load_policy
from tinyops.procedures.measure.sampling import FreshTrials
from tinyops.protocols.catalog import load_protocol

BANK = plain_bank(a=600, b=[300, 100])


def scoring(rate, seed=0, size=1000):
    return np.random.default_rng(seed).random(size) < rate


def gate(candidate, champion, *rules, bank=BANK, seed=0, **policy):
    champion = None if champion is None else Row(bank, champion)
    return decide(bank, Row(bank, candidate), champion, seed=seed, policy=policy | ({"rules": rules} if rules else {}))


@pytest.mark.parametrize(("rate", "outcome"), [(0.7, "pass"), (0.3, "fail")])
def test_a_clear_case_ends_early_on_the_same_items(rate, outcome):
    candidate, champion = Row(BANK, scoring(rate)), Row(BANK, scoring(0.5, seed=1))
    verdict = decide(BANK, candidate, champion)
    assert verdict.outcome == outcome
    assert candidate.asked == champion.asked
    assert verdict.asked == len(set(candidate.asked)) == len(candidate.asked) < 250
    changes = dict(zip(candidate.asked[:], candidate(champion.asked[:]) - champion(champion.asked[:]), strict=True))
    assert set(verdict.gained) == {item for item, change in changes.items() if change > 0}
    assert set(verdict.lost) == {item for item, change in changes.items() if change < 0}
    (check,) = verdict.checks
    assert check.low <= BANK.weights @ (candidate.scores - champion.scores) / 2 <= check.high
    assert (check.low > -0.01, check.high < -0.01) == (outcome == "pass", outcome == "fail")


def test_the_seed_fixes_the_verdict():
    first, again, other = (gate(scoring(0.6), scoring(0.5, 1), seed=seed) for seed in (3, 3, 4))
    assert first == again
    assert first.gained != other.gained


def test_subscenarios_count_equally():
    """The candidate gains 60 items of the large part and loses 50 of the small one."""
    champion = np.r_[np.zeros(900), np.ones(100)]
    candidate = np.r_[np.zeros(600), np.ones(60), np.zeros(290), np.ones(50)]
    assert gate(candidate, champion, {"scenario": "b", "max_drop": 0.01}).outcome == "fail"


@pytest.mark.parametrize(
    ("rule", "outcome"),
    [({"floor": 0.3}, "pass"), ({"floor": 0.31}, "fail"), ({"max_drop": 0.1}, "fail"), ({"max_drop": 0.11}, "pass")],
)
def test_at_worst_the_whole_benchmark_decides(rule, outcome):
    assert gate(np.arange(10) < 3, np.arange(10) < 4, rule, bank=plain_bank(a=10)).outcome == outcome


def test_a_budget_ends_it_as_inconclusive():
    verdict = gate(scoring(0.5), scoring(0.5, 1), budget=50)
    assert (verdict.outcome, verdict.asked, verdict.checks[0].note) == ("inconclusive", 50, "the budget ran out")


def test_a_larger_budget_continues_the_same_draws():
    short, long = Row(BANK, scoring(0.5)), Row(BANK, scoring(0.5))
    for candidate, budget in ((short, 50), (long, 90)):
        decide(BANK, candidate, Row(BANK, scoring(0.5, 1)), policy={"budget": budget})
    assert long.asked[:50] == short.asked


def test_one_blocking_rule_fails_it_and_an_advisory_one_does_not():
    candidate, champion = np.r_[scoring(0.9, size=600), scoring(0.3, size=400)], scoring(0.6, 1)
    rules = {"scenario": "a", "min_gain": 0.05}, {"scenario": "b", "max_drop": 0.05}
    assert gate(candidate, champion, *rules).outcome == "fail"
    verdict = gate(candidate, champion, rules[0], rules[1] | {"blocking": False})
    assert [verdict.outcome, *(check.outcome for check in verdict.checks)] == ["pass", "pass", "fail"]


def test_an_open_advisory_rule_costs_only_its_own_budget():
    rules = {"scenario": "a", "floor": 0.1}, {"scenario": "b", "floor": 0.5, "blocking": False}
    verdict = gate(np.arange(1000) % 2, None, *rules, advisory_budget=30)
    assert (verdict.outcome, verdict.checks[1].outcome, verdict.checks[1].asked) == ("pass", "inconclusive", 30)


def test_without_a_champion_the_floors_decide():
    policy = load_policy(Path(__file__).parents[2] / "conf" / "policy.yaml")
    verdict = decide(BANK, Row(BANK, scoring(0.6)), None, policy=policy)
    assert [check.outcome for check in verdict.checks] == ["skipped", "skipped", "skipped", "pass", "skipped"]
    assert verdict.outcome == "pass"
    assert decide(BANK, Row(BANK, scoring(0.1)), None, policy=policy).outcome == "fail"
    with pytest.raises(InputError, match="no blocking floor"):
        decide(BANK, Row(BANK, scoring(0.6)), None)


def test_a_floor_asks_nothing_of_the_champion():
    champion = Row(BANK, scoring(0.5))
    decide(BANK, Row(BANK, scoring(0.5)), champion, policy={"rules": [{"floor": 0.2}], "whole_champion": True})
    assert champion.asked == []


def test_a_missing_answer_is_neither_right_nor_wrong():
    gaps = np.where(scoring(0.3), np.nan, 1)
    for candidate, champion in ((gaps, np.ones(1000)), (np.ones(1000), gaps)):
        verdict = gate(candidate, champion, {"min_gain": 0.1} if champion is gaps else {"max_drop": 0.1})
        assert (verdict.outcome, verdict.gained, verdict.lost) == ("inconclusive", (), ())
        assert "lack an answer" in verdict.checks[0].note
    assert gate(gaps, np.zeros(1000)).outcome == "pass"


def test_a_whole_champion_saves_the_candidate_items():
    champion = scoring(0.5)
    candidate = np.where(scoring(0.3, 1), scoring(0.65, 2), champion)
    paired, whole = (
        np.mean([gate(candidate, champion, seed=seed, whole_champion=choice).asked for seed in range(15)])
        for choice in (False, True)
    )
    assert whole < paired


@pytest.mark.parametrize("whole_champion", [False, True])
@pytest.mark.parametrize(("offset", "wrong"), [(1e-4, "pass"), (-1e-4, "fail")])
def test_error_rate_holds_under_a_misleading_bank(monkeypatch, offset, wrong, whole_champion):
    bank, rng = plain_bank(a=[15, 45], b=30), np.random.default_rng(0)
    candidate, champion = rng.beta(0.4, 0.3, 90), rng.beta(0.3, 0.4, 90)
    monkeypatch.setattr(pair, "expected_scores", lambda *_: 1 - candidate)
    rule = {"min_gain": float(bank.weights @ (candidate - champion) / 2 + offset)}
    options = {"bank": bank, "alpha": 0.25, "batch": 30, "whole_champion": whole_champion}
    outcomes = Counter(gate(candidate, champion, rule, seed=seed, **options).outcome for seed in range(150))
    assert 0 < outcomes[wrong] <= 0.25 * 150
    assert not outcomes["inconclusive"]


def test_rules_share_the_chance_of_a_wrong_fail():
    bank, candidate = plain_bank(**dict.fromkeys("abcdefgh", 40)), np.arange(320) % 2
    options = {"bank": bank, "alpha": 0.3, "batch": 80}
    outcomes = [gate(candidate, None, {"scenario": "each", "floor": 0.5}, seed=n, **options).outcome for n in range(40)]
    assert outcomes.count("fail") <= 0.3 * 40


def test_sampled_items_are_asked_again_and_never_known():
    gsm8k = load_protocol("gsm8k")
    warm = gsm8k.model_copy(update={"scoring": gsm8k.scoring.model_copy(update={"temperature": 0.7})})
    bank, chances = replace(plain_bank(aime=30), protocols={"aime": warm}), np.linspace(0.2, 0.8, 30)

    def run(gain, seed, **policy):
        models = Coins(bank, chances + gain, 2 * seed), Coins(bank, chances, 2 * seed + 1)
        return decide(bank, *map(FreshTrials, models), seed=seed, policy=policy)

    verdict = run(0.1, 0)
    assert verdict.outcome == "pass"
    assert verdict.asked > 30
    outcomes = Counter(run(-0.01, seed, budget=150, batch=50, alpha=0.1).outcome for seed in range(60))
    assert max(outcomes["pass"], outcomes["fail"]) <= 6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"margin": 1}, "less than 1"),
        ({"margin": np.nan}, "min_gain"),
        ({"alpha": 0.95}, "alpha"),
        ({"margin": 0.02, "policy": {}}, "either"),
        ({"policy": {"rules": [{"scenario": "c", "floor": 0.5}]}}, "'c', which the bank lacks"),
        ({"policy": {"rules": [{"floor": 0.5, "max_drop": 0.1}]}}, "exactly one"),
        ({"policy": {"rules": [{"floor": 0.5, "blocking": False}]}}, "needs a blocking rule"),
        ({"policy": {"rules": [{"flor": 0.5}]}}, "flor"),
        ({"policy": "absent.yaml"}, "Cannot read"),
    ],
)
def test_a_bad_policy_is_refused_before_any_item(options, message):
    with pytest.raises(InputError, match=message):
        decide(BANK, print, print, **options)


@pytest.mark.parametrize("ask", [lambda ids: [50] * len(ids), lambda ids: [1]])
def test_scores_that_would_void_the_test_are_refused(ask):
    with pytest.raises(InputError, match=r"a number from 0 to 1|Return one per item"):
        decide(BANK, ask, ask)
