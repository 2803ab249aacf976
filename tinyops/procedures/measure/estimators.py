"""An estimator turns one scenario's answers into a score with its interval. docs/method.md derives each.

To add one, write a function like those here, and say in `choose_estimator` when it applies.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tinyops.procedures.measure.scenario_answers import ScenarioAnswers
from tinyops.results import Estimate
from tinyops.stats import gp_irt, survey
from tinyops.stats.constants import CAUTION_OFF_ANCHORS, ESTIMATOR_VERSION, NORMAL_HALF_WIDTH

Estimator = Callable[[ScenarioAnswers], Estimate]


def choose_estimator(answers: ScenarioAnswers) -> Estimator:
    """Return the estimator that is right for the way in which the answered items were picked."""
    if answers.is_plain_sample:
        return survey_estimate
    is_as_in_the_paper = not (answers.bank.fits[answers.scenario].picks_by_answers or answers.design_flags)
    if is_as_in_the_paper and answers.p_irt is not None and "misaligned" not in answers.pattern_flags:
        return gp_irt_estimate
    return staged_estimate


def survey_estimate(answers: ScenarioAnswers) -> Estimate:
    """Return the stratified mean, which holds for any model, and is exact once every item has an answer."""
    given, answered, bank = answers.given, answers.answered, answers.bank
    groups, design = bank.subscenarios[answers.scenario][1], bank.stored_anchors(answers.scenario, "random")
    shares = survey.answer_weights(answered, answers.weights, groups, design)
    score, is_whole = float(np.clip(shares @ given, 0, 1)), len(given) == len(answers.scores)
    spread = 0 if is_whole else survey.survey_spread(given, shares, answered, answers.weights, groups)
    interval = survey.interval(score, NORMAL_HALF_WIDTH * np.hypot(spread, answers.sampling_deviation))
    return replace(_described("survey", answers, score, interval, shares, answers.scores), anchor_mean=score)


def staged_estimate(answers: ScenarioAnswers) -> Estimate:
    """Return the posterior mean under the model of the reference population."""
    score = answers.posterior.under(_caution(answers))[0]
    return _with_posterior_interval("staged", answers, score, np.abs(answers.posterior.anchor_weights()))


def gp_irt_estimate(answers: ScenarioAnswers) -> Estimate:
    """Return the blend of the anchors' weighted mean and p-IRT, as in the tinyBenchmarks paper."""
    assert answers.p_irt is not None
    fit = answers.bank.fits[answers.scenario]
    worth = 1 if fit.method == "random" else 1 / gp_irt.ANCHOR_VARIANCE_SHARE
    shares = survey.pooled_weights(answers.answered, answers.bank.anchor_set(answers.scenario), worth)
    score = float(np.clip(fit.anchor_share * shares @ answers.given + (1 - fit.anchor_share) * answers.p_irt, 0, 1))
    # This estimate can be far off without knowing it, so it borrows the interval of one that knows.
    return _with_posterior_interval("gp-irt", answers, score, shares)


def _caution(answers: ScenarioAnswers) -> float:
    caution = answers.bank.fits[answers.scenario].caution
    return max(caution, CAUTION_OFF_ANCHORS) if answers.design_flags else caution


def _with_posterior_interval(name: str, answers: ScenarioAnswers, score: float, shares: np.ndarray) -> Estimate:
    fit, given = answers.bank.fits[answers.scenario], answers.given
    low, high = fit.interval(answers.posterior, _caution(answers), answers.sampling_deviation)
    # Where every answer is right, or every one wrong, so may all the others be.
    interval = min(low, score, float(given.max())), max(high, score, float(given.min()))
    filled = answers.scores
    if len(answers.bank.subscenarios[answers.scenario][0]) > 1:
        filled = np.where(np.isnan(filled), answers.posterior.expected(), filled)
        filled += score - answers.weights @ filled
    return _described(name, answers, score, interval, shares, filled)


def _described(
    name: str,
    answers: ScenarioAnswers,
    score: float,
    interval: tuple[float, float],
    shares: np.ndarray,
    by_item: np.ndarray,
) -> Estimate:
    """Complete an estimate. `shares` are the answers' weights in it, and `by_item` gives the subscenarios' scores."""
    names, groups = answers.bank.subscenarios[answers.scenario]
    counts = np.bincount(groups, ~np.isnan(by_item))
    means = np.clip(np.bincount(groups, np.nan_to_num(by_item)) / np.maximum(counts, 1), 0, 1)
    subscenarios = dict(zip(names[counts > 0].tolist(), means[counts > 0].tolist(), strict=True))
    return Estimate(
        score,
        *interval,
        len(answers.given),
        anchor_mean=float(np.average(answers.given, weights=shares)),
        effective_sample_size=survey.effective_share(shares),
        subscenarios=subscenarios if len(names) > 1 else {},
        estimator=f"{name}/{ESTIMATOR_VERSION}",
    )
