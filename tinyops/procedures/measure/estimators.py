"""From a model's scores on some items to estimates, intervals and flags."""

from dataclasses import dataclass, replace

import numpy as np

from tinyops.bank.bank import Bank
from tinyops.results import FLAGS, Estimate
from tinyops.stats import gp_irt, survey
from tinyops.stats.belief import Belief, believe
from tinyops.stats.constants import (
    BATCH,
    CAUTION_OFF_ANCHORS,
    ESTIMATOR_VERSION,
    FEWEST_OF_EACH,
    FLAG_CHANCE,
    GUESSING_MARGIN,
    MOST_UNANSWERED,
    NORMAL_REACH,
    SHARED_ERROR,
    UNRELATED_CHANCE,
)
from tinyops.stats.picking import opening_size
from tinyops.stats.threads import one_thread


@dataclass(frozen=True)
class _Answered:
    bank: Bank
    scenario: str
    scores: np.ndarray  # (the scenario's items,)
    asked: np.ndarray
    weights: np.ndarray
    groups: np.ndarray
    sampling: float
    """The standard deviation that sampled outputs would leave even if every item were asked."""

    @property
    def given(self) -> np.ndarray:
        return self.scores[self.asked]


@one_thread()
def estimate_scenarios(bank: Bank, scores: np.ndarray, samples: int = 1) -> dict[str, Estimate]:
    """Of the scenarios that have an answer among the (items,) scores, each an average over `samples` trials."""
    comparable = scores.copy()
    for scenario in bank.other_protocol:
        comparable[bank.columns[scenario]] = np.nan
    predicted = bank.irt.predict(comparable) if bank.irt else None
    found = {}
    for scenario, part in bank.columns.items():
        asked = np.flatnonzero(~np.isnan(scores[part]))
        if not len(asked):
            continue
        weights, groups = bank.weights[part], bank.subscenarios[scenario][1]
        sampling = np.sqrt(_trial_variance(bank, scenario, scores[part[asked]], samples) * weights @ weights)
        answered = _Answered(bank, scenario, scores[part], asked, weights, groups, sampling)
        fitted = predicted is not None and scenario in bank.staged and scenario not in bank.other_protocol
        p_irt = gp_irt.p_irt(scores[part], predicted[part], weights) if predicted is not None and fitted else None
        one = _estimate(answered, p_irt)
        weighting = "subscenario" if scenario in bank.weighted_by_subscenario else "item"
        flags = (*_range_flags(bank, scenario, one), *one.flags)
        found[scenario] = replace(one, p_irt=p_irt, flags=flags, weighting=weighting)
    return found


def mean_of(found: dict[str, Estimate], *flags: str) -> Estimate:
    scores, lows, highs = np.array([(one.score, one.low, one.high) for one in found.values()]).T

    def reach(each: np.ndarray) -> float:
        return float(np.sqrt((1 - SHARED_ERROR) * each @ each + SHARED_ERROR * each.sum() ** 2) / len(each))

    score, raised = float(scores.mean()), {*flags, *(flag for one in found.values() for flag in one.flags)}
    # Errors do not average out at an end of the scale that every scenario may have reached.
    low = max(0.0, score - reach(scores - lows)) if lows.any() else 0.0
    high = min(1.0, score + reach(highs - scores)) if (highs < 1).any() else 1.0
    asked = sum(one.asked for one in found.values())
    return Estimate(score, low, high, asked, tuple(flag for flag in FLAGS if flag in raised))


def win_rate(bank: Bank, found: dict[str, Estimate]) -> float | None:
    rates = [
        np.mean(np.sign(np.float32(one.score) - bank.staged[scenario].population.scores) + 1) / 2
        for scenario, one in found.items()
        if scenario in bank.staged and scenario not in bank.other_protocol
    ]
    return float(np.mean(rates)) if rates else None


def _estimate(answered: _Answered, p_irt: float | None) -> Estimate:
    bank, scenario = answered.bank, answered.scenario
    whole, picked = len(answered.asked) == len(answered.scores), _covers_opening(answered)
    if scenario in bank.other_protocol:
        # Items that were picked under the bank's own protocol, and then graded another way, are no random sample.
        drawn = _covers(answered, bank.stored_anchors(scenario, "random").positions)
        if whole or drawn or not (picked and bank.picks_items(scenario)):
            return _from_sample(answered, "other_protocol")
        return _from_belief(answered, believe(bank.staged[scenario], answered.scores), None, "other_protocol")
    flags = () if picked else ("not_anchors",)
    if scenario not in bank.staged:
        return _from_sample(answered, *flags)
    belief = believe(bank.staged[scenario], answered.scores)
    if whole or not bank.picks_items(scenario):
        # A sample's estimate does not lean on the bank, so misfit is no news, but it needs the right ids.
        return _from_sample(answered, *{"misaligned"}.intersection(_pattern_flags(answered, belief)), *flags)
    return _from_belief(answered, belief, p_irt, *flags)


def _covers_opening(answered: _Answered) -> bool:
    """Return whether the answers are to items that the bank chose, under this estimator or an earlier one."""
    bank, scenario = answered.bank, answered.scenario
    if _covers(answered, bank.opening(scenario)):
        return True
    first = slice(min(BATCH, opening_size(bank.fits[scenario].anchors)))
    return bank.has_earlier_anchors(scenario) and _covers(
        answered, bank.stored_anchors(scenario, "fixed").positions[first]
    )


def _covers(answered: _Answered, positions: np.ndarray) -> bool:
    return bool(np.isnan(answered.scores[positions]).mean() < MOST_UNANSWERED)


def _from_belief(answered: _Answered, belief: Belief, p_irt: float | None, *flags: str) -> Estimate:
    """Return the staged estimate, or gp-IRT for the anchors of a one-round method. `flags` call for more caution."""
    fit, given = answered.bank.fits[answered.scenario], answered.given
    caution = max(fit.caution, CAUTION_OFF_ANCHORS) if flags else fit.caution
    score, (low, high) = belief.under(caution)[0], fit.interval(belief, caution, answered.sampling)
    patterns = () if "other_protocol" in flags else _pattern_flags(answered, belief)
    if fit.picks_by_answers or flags or "misaligned" in patterns or p_irt is None:
        name, shares = "staged", np.abs(belief.anchor_weights())
    else:
        # The paper's estimate can be far off without knowing it, so it borrows the interval of one that knows.
        worth = 1 if fit.method == "random" else 1 / gp_irt.ANCHOR_VARIANCE_SHARE
        name, shares = (
            "gp-irt",
            survey.pooled_weights(answered.asked, answered.bank.anchor_set(answered.scenario), worth),
        )
        score = float(np.clip(fit.anchor_share * shares @ given + (1 - fit.anchor_share) * p_irt, 0, 1))
    return Estimate(
        score,
        # Where every answer is right, or every one wrong, so may all the others be.
        min(low, score, float(given.max())),
        max(high, score, float(given.min())),
        len(given),
        (*patterns, *flags),
        anchor_mean=float(np.average(given, weights=shares)),
        effective_sample_size=survey.effective_share(shares),
        subscenarios=_subscenarios(answered, belief, score),
        estimator=f"{name}/{ESTIMATOR_VERSION}",
    )


def _from_sample(answered: _Answered, *flags: str) -> Estimate:
    """The estimate that holds for any model. It is exact once every item has an answer."""
    given, asked, design = answered.given, answered.asked, answered.bank.stored_anchors(answered.scenario, "random")
    shares = survey.answer_weights(asked, answered.weights, answered.groups, design)
    score = float(np.clip(shares @ given, 0, 1))
    whole = len(given) == len(answered.scores)
    spread = 0 if whole else survey.survey_spread(given, shares, asked, answered.weights, answered.groups)
    low, high = survey.interval(score, NORMAL_REACH * np.hypot(spread, answered.sampling))
    return Estimate(
        score,
        low,
        high,
        len(given),
        flags,
        anchor_mean=score,
        effective_sample_size=survey.effective_share(shares),
        subscenarios=_subscenarios(answered, None, score),
        estimator=f"survey/{ESTIMATOR_VERSION}",
    )


def _subscenarios(answered: _Answered, belief: Belief | None, score: float) -> dict[str, float]:
    """Without a belief, only those that have answers."""
    names, scores = answered.bank.subscenarios[answered.scenario][0], answered.scores
    if len(names) == 1:
        return {}
    if belief:
        scores = np.where(np.isnan(scores), belief.expected(), scores)
        scores += score - answered.weights @ scores
    counts = np.bincount(answered.groups, ~np.isnan(scores))
    means = np.clip(np.bincount(answered.groups, np.nan_to_num(scores)) / np.maximum(counts, 1), 0, 1)
    return dict(zip(names[counts > 0].tolist(), means[counts > 0].tolist(), strict=True))


def _trial_variance(bank: Bank, scenario: str, given: np.ndarray, samples: int) -> float:
    """At most the variance of an item's average, if it were sampled anew. One trial shows none, so takes the worst."""
    if samples > 1:
        return float((np.sum(given * (1 - given)) + 0.25) / (len(given) + 1) / (samples - 1))
    protocol = bank.protocols.get(scenario)
    if protocol is None or getattr(protocol.scoring, "temperature", 0) == 0:
        return 0.0
    mean = (given.sum() + 0.5) / (len(given) + 1)
    return float(mean * (1 - mean))


def _pattern_flags(answered: _Answered, belief: Belief) -> tuple[str, ...]:
    """Return `misfit` for answers unlike the bank's, or `misaligned` for unrelated ones that beat guessing."""
    given, chance = answered.given, answered.bank.fits[answered.scenario].chance
    if belief.changed < FLAG_CHANCE or min(given.sum(), (1 - given).sum()) < FEWEST_OF_EACH:
        return ()
    guessing = chance and belief.score - belief.spread < chance + GUESSING_MARGIN
    return ("misaligned",) if belief.unrelated > UNRELATED_CHANCE and not guessing else ("misfit",)


def _range_flags(bank: Bank, scenario: str, found: Estimate) -> tuple[str, ...]:
    if scenario not in bank.staged or scenario in bank.other_protocol:
        return ()
    known, chance = bank.staged[scenario].population.scores, bank.fits[scenario].chance
    if np.float32(found.score) > known.max():
        return ("above_range",)
    return ("below_range",) if np.float32(found.score) < known.min() or (chance and found.low <= chance) else ()
