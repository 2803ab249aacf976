"""A model's observations become a result: an estimate with flags for each scenario, and their mean."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from tinyops.bank.bank import Bank
from tinyops.errors import InputError
from tinyops.procedures.measure.estimators import choose_estimator
from tinyops.procedures.measure.observations import Observations
from tinyops.procedures.measure.scenario_answers import ScenarioAnswers
from tinyops.records import Evidence
from tinyops.results import FLAGS, Estimate, Result
from tinyops.stats import gp_irt
from tinyops.stats.constants import SHARED_ERROR
from tinyops.stats.threads import one_thread


def estimate(bank: Bank, answers: Mapping[str, float | Evidence], *, samples: int = 1) -> Result:
    """Estimate a model's scores from whichever of the bank's items it has answered. NaN marks a failed answer."""
    if unknown := answers.keys() - bank.column_of.keys():
        raise InputError(f"The bank has no item {min(unknown)!r}. Check that the answers are for this bank.")
    observed = Observations(bank)
    observed.add(np.array([bank.column_of[item] for item in answers], int), list(answers.values()))
    return result_of(observed, samples)


def result_of(observed: Observations, samples: int = 1) -> Result:
    """Return the result of the observations, in which each score is an average over `samples` trials."""
    bank, scores = observed.bank, observed.scores
    if not (found := estimate_scenarios(bank, scores, samples, observed.log_likelihoods)):
        raise InputError("None of the bank's items has an answer. Check that the answers are for this bank.")
    for scenario, one in found.items():
        if observed.failed[bank.columns[scenario]].any():
            found[scenario] = replace(one, flags=(*one.flags, "missing_answers"))
    unanswered = tuple(scenario for scenario in bank.columns if scenario not in found)
    mean = mean_of(found, *(["missing_scenarios"] if unanswered else []))
    columns = np.flatnonzero(~np.isnan(scores))
    answers = dict(zip(bank.ids_of(columns), scores[columns].tolist(), strict=True))
    return Result(found, mean, answers, (), unanswered, win_rate(bank, found))


@one_thread()
def estimate_scenarios(
    bank: Bank, scores: np.ndarray, samples: int = 1, log_likelihoods: Mapping[int, tuple[float, ...]] = {}
) -> dict[str, Estimate]:
    """Estimate each scenario that has an answer among the (items,) scores."""
    comparable = scores.copy()
    for scenario in bank.other_protocol:
        comparable[bank.columns[scenario]] = np.nan
    predicted = bank.irt.predict(comparable) if bank.irt else None
    found = {}
    for scenario, part in bank.columns.items():
        if np.isnan(scores[part]).all():
            continue
        p_irt = None
        if predicted is not None and bank.is_calibrated(scenario):
            p_irt = gp_irt.p_irt(scores[part], predicted[part], bank.weights[part])
        own = {at: log_likelihoods[column] for at, column in enumerate(part.tolist()) if column in log_likelihoods}
        answers = ScenarioAnswers(bank, scenario, scores[part], own, samples, p_irt)
        one = choose_estimator(answers)(answers)
        flags = (*_range_flags(bank, scenario, one), *answers.pattern_flags, *answers.design_flags)
        weighting = "subscenario" if scenario in bank.weighted_by_subscenario else "item"
        found[scenario] = replace(one, p_irt=p_irt, flags=flags, weighting=weighting)
    return found


def mean_of(found: Mapping[str, Estimate], *flags: str) -> Estimate:
    """Return the mean of the scenarios' estimates, whose errors are taken to be partly shared."""
    scores, lows, highs = np.array([(one.score, one.low, one.high) for one in found.values()]).T

    def half_width(each: np.ndarray) -> float:
        return float(np.sqrt((1 - SHARED_ERROR) * each @ each + SHARED_ERROR * each.sum() ** 2) / len(each))

    score, raised = float(scores.mean()), {*flags, *(flag for one in found.values() for flag in one.flags)}
    # Errors do not average out at an end of the scale that every scenario may have reached.
    low = max(0.0, score - half_width(scores - lows)) if lows.any() else 0.0
    high = min(1.0, score + half_width(highs - scores)) if (highs < 1).any() else 1.0
    asked = sum(one.asked for one in found.values())
    return Estimate(score, low, high, asked, tuple(flag for flag in FLAGS if flag in raised))


def win_rate(bank: Bank, found: Mapping[str, Estimate]) -> float | None:
    """Return the share of reference models that these estimates beat, averaged over the scenarios."""
    rates = [
        np.mean(np.sign(np.float32(one.score) - bank.staged[scenario].population.scores) + 1) / 2
        for scenario, one in found.items()
        if bank.is_calibrated(scenario)
    ]
    return float(np.mean(rates)) if rates else None


def _range_flags(bank: Bank, scenario: str, found: Estimate) -> tuple[str, ...]:
    if not bank.is_calibrated(scenario):
        return ()
    known, chance = bank.staged[scenario].population.scores, bank.fits[scenario].chance
    if np.float32(found.score) > known.max():
        return ("above_range",)
    return ("below_range",) if np.float32(found.score) < known.min() or (chance and found.low <= chance) else ()
