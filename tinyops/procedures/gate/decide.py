"""A sequential test decides whether a candidate may replace the champion, from as few items as it can."""

from dataclasses import dataclass

import numpy as np

from tinyops.bank.bank import Bank
from tinyops.errors import InputError
from tinyops.procedures.gate.pair import ModelPair
from tinyops.procedures.gate.policy import MEAN, Policy, PolicyRef, Rule, load_policy
from tinyops.procedures.gate.verdict import Outcome, RuleResult, Verdict
from tinyops.records import Ask
from tinyops.stats.sequential import Forecast, TotalTest, draw

SAMPLED_BUDGET = 4000
"""Sampled items never run out, so a policy with no budget gets this many answers beyond the bank's size."""
FIRST_BATCH = 16
MOST_FILLS = 4
"""Batches of long outputs grow until they fill the engine this often, when the wait for the last one matters little."""
ROUNDING = 1e-9
"""A score that equals its floor passes, and a difference that equals its threshold fails."""


def decide(
    bank: Bank,
    ask_candidate: Ask,
    ask_champion: Ask | None,
    margin: float | None = None,
    alpha: float | None = None,
    seed: int = 0,
    *,
    policy: PolicyRef | None = None,
    at_once: int = 1,
) -> Verdict:
    """Test whether a candidate may replace the champion, asking only until the answer is clear.

    Args:
        bank: The bank whose items are drawn.
        ask_candidate: A function from item ids to the candidate's scores. Where they are sampled, each call draws anew.
            If both give `Evidence` with log-likelihoods, a relative of the champion needs fewer items.
        ask_champion: The same for the champion. With None, only a policy's floors decide.
        margin: The mean must drop by less than this, by default 0.01.
        alpha: The most that the chance of a wrong pass, and of a wrong fail, may be, by default 0.05.
        seed: The seed that draws the items.
        policy: A policy or its YAML file, in place of `margin` and `alpha`.
        at_once: How many items the models answer in about the time of one, as where outputs are long.

    Returns:
        A verdict, whose `outcome` is `pass`, `fail` or `inconclusive`.

    Example:
        >>> right, wrong = (lambda ids: [1] * len(ids)), (lambda ids: [0] * len(ids))
        >>> tinyops.decide(tinyops.load_bank("starter"), ask_candidate=right, ask_champion=wrong).outcome
        'pass'
    """
    if policy is None:
        policy = _margin_policy(0.01 if margin is None else margin, 0.05 if alpha is None else alpha)
    elif margin is not None or alpha is not None:
        raise InputError("A policy has its own rules and alpha. Give either `policy`, or `margin` and `alpha`.")
    policy = load_policy(policy)
    rules = policy.rules_for(bank.scenarios, has_champion=ask_champion is not None)
    applying = [rule for rule in rules if ask_champion is not None or not rule.compares]
    sampled = sampled_items(bank, policy)
    compared = np.any([rule_weights(bank, rule.scenario) * rule.compares for rule in applying], axis=0)
    models = ModelPair(bank, ask_candidate, ask_champion or ask_candidate, compared & ~sampled, policy.whole_champion)
    tests = []
    for rule in applying:
        # A pass needs every rule to pass, so each may use all of alpha. Any one rule can fail, so there they share it.
        alphas = policy.alpha, policy.alpha / sum(other.blocking == rule.blocking for other in applying)
        threshold = rule.threshold + (ROUNDING if rule.compares else -ROUNDING)
        test = TotalTest(rule_weights(bank, rule.scenario), models.limits()[rule.compares], sampled, threshold, alphas)
        tests.append(_RuleTest(rule, test))
    rng = np.random.default_rng(seed)

    def failed() -> bool:
        return any(one.rule.blocking and one.side < 0 for one in tests)

    def run(wanted: list[_RuleTest], budget: int) -> None:
        while (drawing := [one for one in wanted if one.can_go_on]) and models.asked < budget and not failed():
            models.ask_ahead(_still_compared(drawing))
            watching, forecasts = [one for one in tests if one.can_go_on], models.forecasts()
            for one in watching:
                one.test.narrow(models.limits()[one.rule.compares])
            chances = np.mean([one.test.chances(forecasts[one.rule.compares]) for one in drawing], axis=0)
            size = min(FIRST_BATCH + models.asked // 2, *(len(drawing) * one.test.safe_batch() for one in drawing))
            size = max(size, policy.batch, filling_batch(at_once, models.asked))
            drawn = draw(chances, sampled, min(size, budget - models.asked), rng, exhaustive=at_once > 1)
            values = models.ask(drawn, _still_compared(watching))
            for one in watching:
                one.observe(drawn, chances, forecasts[one.rule.compares], values[one.rule.compares])

    budget = policy.budget or default_budget(sampled)
    run([one for one in tests if one.rule.blocking], budget)
    run(tests, min(budget, models.asked + policy.advisory_budget))

    found = {one.rule: one.check("another rule failed first" if failed() else "the budget ran out") for one in tests}
    checks = tuple(found.get(rule, RuleResult(rule, "skipped", note="there is no champion")) for rule in rules)
    gained, lost = models.changed(1), models.changed(-1)
    return Verdict(checks, models.asked, gained, lost, policy.alpha, seed, models.champion_asked)


def filling_batch(at_once: int, asked: int) -> int:
    """Return the least batch for models that answer `at_once` items side by side. It doubles those `asked` so far."""
    return min(max(at_once, asked), MOST_FILLS * at_once)


def _still_compared(tests: list[_RuleTest]) -> np.ndarray:
    """Return a mask of the items on which these tests may yet need the champion's answer."""
    return np.asarray(np.any([one.test.open & one.rule.compares for one in tests], axis=0))


def _margin_policy(margin: float, alpha: float) -> Policy:
    rule = {"max_drop" if margin >= 0 else "min_gain": abs(float(margin))}
    return load_policy({"rules": [rule], "alpha": alpha})


def sampled_items(bank: Bank, policy: Policy) -> np.ndarray:
    """Return a mask of the items that can get another score when they are asked again."""
    sampled = np.full(len(bank.items), policy.sampled)
    for scenario in bank.sampled_scenarios:
        sampled[bank.columns[scenario]] = True
    return sampled


def default_budget(sampled: np.ndarray) -> int:
    """Return the most answers to ask where no budget is set, given the mask of the sampled items."""
    return len(sampled) + SAMPLED_BUDGET * bool(sampled.any())


def rule_weights(bank: Bank, scenario: str) -> np.ndarray:
    """Return each item's weight in a scenario's score, or in the `mean` of the scenarios."""
    if scenario == MEAN:
        return bank.weights / len(bank.scenarios)
    return bank.weights * np.isin(np.arange(len(bank.items)), bank.columns[scenario])


@dataclass
class _RuleTest:
    """One rule's test, which ends at its first finding."""

    rule: Rule
    test: TotalTest
    side: int = 0
    asked: int = 0
    missing: int = 0

    @property
    def can_go_on(self) -> bool:
        return not self.side and bool(self.test.open.any())

    def observe(self, drawn: np.ndarray, chances: np.ndarray, forecast: Forecast, values: np.ndarray) -> None:
        """Take in the values of a batch of drawn items."""
        mine = self.test.open[drawn]
        self.asked += int(mine.sum())
        self.missing += int((values[0] < values[1])[mine].sum())
        self.test.observe(drawn, chances, forecast, values)
        self.side = self.test.side()

    def check(self, ending: str) -> RuleResult:
        """Return the rule's result. `ending` says why the test stopped, if it is undecided."""
        notes = [ending] * self.can_go_on + [f"{self.missing} of its items lack an answer"] * bool(self.missing)
        outcome: Outcome = "pass" if self.side > 0 else "fail" if self.side < 0 else "inconclusive"
        return RuleResult(self.rule, outcome, *self.test.summary(), self.asked, "; ".join(notes))
