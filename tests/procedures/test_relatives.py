"""Gates between models that give log-likelihoods. A candidate is its champion with noise."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom

from tinyops.procedures.fit.fit_bank import bank_without_reference
from tinyops.procedures.gate import pair
from tinyops.procedures.gate.decide import decide
from tinyops.records import Evidence


def choice_bank(size):
    row = {"scenario": "a", "question": "Which?", "choices": ["one", "two", "six"], "answer": 0}
    items = pd.DataFrame(row | {"item_id": f"i{number}"} for number in range(size))
    return bank_without_reference(items, protocol="arc_challenge", shots=0)


BANK = choice_bank(600)


class Model:
    def __init__(self, values, shown=lambda row: row):
        self.values, self.scores, self.shown = values, (values.argmax(axis=1) == 0).astype(float), shown

    def __call__(self, ids):
        return [Evidence(self.scores[n], self.shown(self.values[n])) for n in map(BANK.column_of.get, ids)]


def normal(seed, size=600):
    return np.random.default_rng(seed).normal(size=(size, 3))


CHAMPION, RELATIVE = Model(normal(0)), Model(normal(0) + 0.1 * normal(1))


def test_a_relative_needs_fewer_items_and_the_champion_answers_all():
    margin = 0.02 - (RELATIVE.scores - CHAMPION.scores).mean()
    policy = {"rules": [{"max_drop": margin}]}
    sharp, plain = (
        [decide(BANK, RELATIVE, CHAMPION, seed=seed, policy=policy | more) for seed in range(8)]
        for more in ({}, {"whole_champion": False})
    )
    assert sum(one.asked for one in sharp) < 0.6 * sum(one.asked for one in plain)
    assert {(one.outcome, one.champion_asked) for one in sharp} == {("pass", 600)}
    assert all(one.champion_asked == one.asked for one in plain)


def test_an_unrelated_candidate_costs_what_it_would_without_log_likelihoods():
    other = Model(normal(2))
    assert decide(BANK, other, CHAMPION) == decide(BANK, other, CHAMPION, policy={"whole_champion": False})


def test_the_champion_does_not_answer_all_of_a_large_scenario_unasked(monkeypatch):
    monkeypatch.setattr(pair, "MOST_FOR_RELATIVE", 599)
    verdict = decide(BANK, RELATIVE, CHAMPION, 0.1)
    assert verdict.champion_asked == verdict.asked < 600


@pytest.mark.parametrize(
    "shown", [lambda row: None, lambda row: row[:2], lambda row: np.where(row < -1, -np.inf, row), np.zeros_like]
)
def test_unusable_log_likelihoods_do_no_harm(shown):
    assert decide(BANK, Model(RELATIVE.values, shown), Model(CHAMPION.values, shown), 0.1).outcome == "pass"


@pytest.mark.parametrize(("offset", "wrong"), [(1e-4, "pass"), (-1e-4, "fail")])
def test_error_rate_holds_when_the_surest_items_flip(offset, wrong):
    bank, champion = choice_bank(120), Model(normal(0, 120))
    candidate = Model(champion.values + 0.1 * normal(1, 120))
    surest = np.argsort(champion.values[:, 0])[-8:] if wrong == "pass" else np.argsort(champion.values[:, 0])[:8]
    candidate.scores[surest] = 1 - candidate.scores[surest]
    margin = -(candidate.scores - champion.scores).mean() - offset
    outcomes = Counter(decide(bank, candidate, champion, margin, 0.25, seed).outcome for seed in range(80))
    assert 0 < outcomes[wrong] <= binom.ppf(0.99, 80, 0.25)
