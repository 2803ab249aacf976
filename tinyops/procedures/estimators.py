"""From a model's scores on some items to estimates, intervals and flags."""

from dataclasses import dataclass, replace

import numpy as np

from tinyops.bank.bank import Bank
from tinyops.results import FLAGS, Estimate
from tinyops.stats import gp_irt, survey
from tinyops.stats.population import residual_scale
from tinyops.stats.staged import Belief
from tinyops.stats.threads import one_thread

NORMAL_REACH = 1.96
CAUTION_OFF_ANCHORS = 0.2
SHARED_ERROR = 0.15
"""The correlation allowed for between scenarios' errors, in the interval of their mean."""


@dataclass(frozen=True)
class _Answered:
    bank: Bank
    scenario: str
    scores: np.ndarray  # (the scenario's items,)
    asked: np.ndarray
    weights: np.ndarray
    groups: np.ndarray
    shares: np.ndarray  # (asked,) what each answer stands for, taken as a sample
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
        shares = survey.answer_weights(asked, weights, groups, bank.anchor_set(scenario))
        sampling = np.sqrt(_trial_variance(bank, scenario, scores[part[asked]], samples) * weights @ weights)
        answered = _Answered(bank, scenario, scores[part], asked, weights, groups, shares, sampling)
        fitted = predicted is not None and scenario in bank.staged and scenario not in bank.other_protocol
        p_irt = gp_irt.p_irt(scores[part], predicted[part], weights) if predicted is not None and fitted else None
        one = _estimate(answered, p_irt)
        found[scenario] = replace(one, p_irt=p_irt, flags=(*_range_flags(bank, scenario, one), *one.flags))
    return found


def mean_of(found: dict[str, Estimate], *flags: str) -> Estimate:
    scores, lows, highs = np.array([(one.score, one.low, one.high) for one in found.values()]).T

    def reach(each: np.ndarray) -> float:
        return float(np.sqrt((1 - SHARED_ERROR) * each @ each + SHARED_ERROR * each.sum() ** 2) / len(each))

    score, raised = float(scores.mean()), {*flags, *(flag for one in found.values() for flag in one.flags)}
    low, high = max(0.0, score - reach(scores - lows)), min(1.0, score + reach(highs - scores))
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
    fit, anchors = bank.fits[scenario], bank.anchor_set(scenario).positions
    whole = len(answered.asked) == len(answered.scores)
    if scenario in bank.other_protocol:
        # Items that were picked under the bank's own protocol, and then graded another way, are no random sample.
        picked = bank.picks_items(scenario) and _covers(answered, _opening(bank, scenario))
        if whole or not picked or _covers(answered, anchors):
            return _from_sample(answered, "other_protocol")
        flags = ["other_protocol"]
    else:
        opening = _opening(bank, scenario) if bank.picks_items(scenario) else anchors
        flags = [] if _covers(answered, opening) else ["not_anchors"]
        if scenario in bank.staged and _misaligned(answered):
            return _from_sample(answered, "misaligned", *flags)
        if whole or not bank.picks_items(scenario):
            return _from_sample(answered, *flags)

    belief = bank.staged[scenario].believe(answered.scores)
    score, spread = belief.under(max(fit.caution, CAUTION_OFF_ANCHORS) if flags else fit.caution)
    low, high = survey.interval(score, np.hypot(fit.half_width(belief, spread), NORMAL_REACH * answered.sampling))
    shares = answered.shares
    if fit.picks_by_answers or flags or p_irt is None:
        shares = np.abs(belief.anchor_weights())
    else:
        # The paper's estimate can be far off without knowing it, so it borrows the interval of one that knows.
        score = float(np.clip(fit.anchor_share * shares @ answered.given + (1 - fit.anchor_share) * p_irt, 0, 1))
    return Estimate(
        score,
        min(low, score),
        max(high, score),
        len(shares),
        (*(["misfit"] if belief.misfit > fit.misfit_limit else []), *flags),
        anchor_mean=float(np.average(answered.given, weights=shares)),
        effective_sample_size=survey.effective_share(shares),
        subscenarios=_subscenarios(answered, belief, score),
    )


def _opening(bank: Bank, scenario: str) -> np.ndarray:
    """The items that every plan under the bank's own protocol starts with."""
    fit, fixed = bank.fits[scenario], bank.anchor_sets[f"{scenario}/fixed/positions"]
    return fixed[: max(1, min(10, fit.anchors // 7))] if fit.picks_by_answers else fixed


def _covers(answered: _Answered, positions: np.ndarray) -> bool:
    """A few may have gone unanswered."""
    return bool(np.isnan(answered.scores[positions]).mean() < 0.25)


def _from_sample(answered: _Answered, *flags: str) -> Estimate:
    """The estimate that holds for any model. It is exact once every item has an answer."""
    given, shares = answered.given, answered.shares
    score = float(np.clip(shares @ given, 0, 1))
    whole = len(given) == len(answered.scores)
    spread = 0 if whole else survey.survey_spread(given, shares, answered.asked, answered.weights, answered.groups)
    low, high = survey.interval(score, NORMAL_REACH * np.hypot(spread, answered.sampling))
    parts = _subscenarios(answered, None, score)
    return Estimate(score, low, high, len(given), flags, score, None, survey.effective_share(shares), parts)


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


def _misaligned(answered: _Answered) -> bool:
    """Whether the answers show no sign of following the items' difficulties, where every reference model's do."""
    population, given = answered.bank.staged[answered.scenario].population, answered.given
    chance = answered.bank.fits[answered.scenario].chance
    if len(given) < 30 or min(given.sum(), (1 - given).sum()) < 5 or (chance and given.mean() < chance + 0.1):
        return False
    curves = population.curves[:, answered.asked]
    curve = curves[np.abs(curves.mean(axis=1) - given.mean()).argmin()]
    centred = curve - curve.mean()
    # `contrast @ answers` is their slope on the curve: 1 for a typical model, 0 for unrelated answers.
    contrast = centred / max(centred @ centred, 1e-9)
    by_luck = np.sqrt(given.var() * contrast @ contrast)
    by_model = np.std(population.factors @ (contrast * residual_scale(curve) @ population.loadings[answered.asked]))
    return bool(by_luck > 0 and contrast @ given < min(2.5 * by_luck, 1 - 4.5 * np.hypot(by_luck, by_model), 0.3))


def _range_flags(bank: Bank, scenario: str, found: Estimate) -> tuple[str, ...]:
    if scenario not in bank.staged or scenario in bank.other_protocol:
        return ()
    known, chance = bank.staged[scenario].population.scores, bank.fits[scenario].chance
    if np.float32(found.score) > known.max():
        return ("above_range",)
    return ("below_range",) if np.float32(found.score) < known.min() or (chance and found.low <= chance) else ()
