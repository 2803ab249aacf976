"""Cross-validation measures reference models that a fit has not seen, to set a bank's caution and its intervals."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tinyops.bank.bank import Bank
from tinyops.bank.fits import Fit, HeldOut, ValidationResult
from tinyops.procedures.fit.assemble import Calibration, with_anchors, with_parameters
from tinyops.procedures.measure.estimate import estimate_scenarios
from tinyops.procedures.measure.rounds import rounds
from tinyops.stats.constants import (
    CAUTION_OF_ONE_SOURCE,
    CAUTIONS,
    HALF_WIDTH_PER_MEAN,
    HALF_WIDTH_QUANTILE,
    PRIOR_TRIALS,
    SIGNIFICANT_ERRORS,
    STAGED_HALF_WIDTH,
)
from tinyops.stats.posterior import score_posterior
from tinyops.stats.survey import random_error

FOLDS = 4
BUDGETS = (0.25, 0.5, 2)
"""The other numbers of anchors that are checked, as multiples of the bank's."""
MOST_TESTED = {"families": 24, "sources": 40, "strongest": 20, "other budgets": 10}
"""The most held-out models that are measured in each fold."""
FEWEST_TRUSTED = 15
"""Fewer reference models than this cannot show that a bank beats random items."""


@dataclass(frozen=True)
class Fold:
    """The reference models that one fit is made without."""

    held_out: HeldOut
    held: np.ndarray  # (models,) mask


@dataclass(frozen=True)
class _Trial:
    """One held-out model, measured by a bank that was fitted without it."""

    held_out: HeldOut
    bank: Bank
    row: np.ndarray  # (items,) all of the model's scores
    given: np.ndarray  # (items,) those that it was asked for

    def truth(self, scenario: str) -> float | None:
        """Return the model's true score, or None where too many answers are missing to know it."""
        part = self.bank.columns[scenario]
        seen = part[~np.isnan(self.row[part])]
        if len(seen) < 0.8 * len(part) or scenario not in self.bank.staged or np.isnan(self.given[part]).all():
            return None
        return float(np.average(self.row[seen], weights=self.bank.weights[seen]))


def make_folds(families: np.ndarray, sources: np.ndarray, scores: np.ndarray, rng: np.random.Generator) -> list[Fold]:
    """Return folds of whole families, of whole sources if there are several, and of the strongest fifth."""
    folds = [Fold("families", held) for held in _dealt(families, rng)]
    folds += [Fold("sources", held) for held in _dealt(sources, rng) if np.sum(~held) >= FEWEST_TRUSTED]
    strength = np.nanmean(scores - np.nanmean(scores, axis=0), axis=1)
    folds.append(Fold("strongest", strength.argsort(kind="stable").argsort() >= 0.8 * len(scores)))
    return [fold for fold in folds if fold.held.any() and np.sum(~fold.held) > 1]


def _dealt(groups: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    """Deal whole groups of models into folds of about one size, and return their masks."""
    sizes, fold_of = np.bincount(groups), np.zeros(groups.max() + 1, int)
    loads = np.zeros(FOLDS)
    for group in sorted(rng.permutation(len(sizes)), key=lambda group: -sizes[group]):
        fold_of[group] = loads.argmin()
        loads[loads.argmin()] += sizes[group]
    return [fold_of[groups] == number for number in range(FOLDS)]


def validated(bank: Bank, scores: np.ndarray, folds: Sequence[Fold], calibration: Calibration | None) -> dict[str, Fit]:
    """Return the bank's fits with what the folds show. `calibration` must not have seen the held-out models."""
    trials = [trial for fold in folds for trial in _trials(bank, scores, fold, calibration)]
    own = [trial for trial in trials if trial.bank.anchors == bank.anchors]
    sources = {one.source for one in bank.references}
    least = CAUTION_OF_ONE_SOURCE if len(sources) == 1 and None not in sources else 0
    tuning = {scenario: _tuning(scenario, own, least) for scenario in bank.columns}
    tuned = {
        one: replace(one, fits={name: fit.model_copy(update=tuning[name]) for name, fit in one.fits.items()})
        for one in {trial.bank for trial in trials}
    }
    outcomes: dict[str, dict[tuple[HeldOut, int], list[tuple[float, float, bool]]]] = {
        name: {} for name in bank.columns
    }
    for trial in trials:
        for scenario, found in estimate_scenarios(tuned[trial.bank], trial.given).items():
            if (truth := trial.truth(scenario)) is not None:
                part, count = bank.columns[scenario], trial.bank.anchors
                baseline = random_error(np.nan_to_num(trial.row[part], nan=truth), bank.weights[part], count)
                outcome = abs(found.score - truth), float(baseline), found.low - 1e-6 <= truth <= found.high + 1e-6
                outcomes[scenario].setdefault((trial.held_out, count), []).append(outcome)

    fits = {}
    for scenario, by_check in outcomes.items():
        checks = tuple(_check(*key, by_check[key]) for key in sorted(by_check))
        beats = _beats_random(by_check.get(("families", bank.anchors), []), len(bank.reference_scores(scenario)))
        fits[scenario] = bank.fits[scenario].model_copy(
            update=tuning[scenario] | {"checks": checks, "beats_random": beats}
        )
    return fits


def _trials(bank: Bank, scores: np.ndarray, fold: Fold, calibration: Calibration | None) -> Iterator[_Trial]:
    known = scores[~fold.held]
    fitted = with_parameters(bank, known, calibration)
    held = np.random.default_rng(bank.seed).permutation(np.flatnonzero(fold.held))
    held = held[np.argsort(np.isnan(scores[held]).mean(axis=1).round(1), kind="stable")]
    largest = max(map(len, bank.columns.values()))
    others = {round(share * bank.anchors) for share in BUDGETS if 1 <= share * bank.anchors < largest}
    counts = dict.fromkeys(sorted(others) if fold.held_out == "families" else (), MOST_TESTED["other budgets"])
    counts[bank.anchors] = MOST_TESTED[fold.held_out]
    for count, most in counts.items():
        budgeted = with_anchors(fitted, count, known, calibration)
        # The one-round methods have one fold to test in, since each costs an IRT fit.
        for row in scores[held[: most * (FOLDS if calibration else 1)]].astype(float):
            given = np.full(len(row), np.nan)
            for columns, _ in rounds(budgeted, given):
                given[columns] = row[columns]
            yield _Trial(fold.held_out, budgeted, row, given)


def _tuning(scenario: str, trials: Sequence[_Trial], least_caution: float) -> dict[str, float]:
    """Return the caution with clearly the least error, and the half-width that would have covered 95% of the errors."""
    judged = [(trial, truth) for trial in trials if (truth := trial.truth(scenario)) is not None]
    posteriors = [
        score_posterior(one.bank.staged[scenario], one.given[one.bank.columns[scenario]]) for one, _ in judged
    ]
    if len(posteriors) < 2 or min(posterior.spread for posterior in posteriors) == 0:
        return {}
    cautions = [caution for caution in CAUTIONS if caution >= least_caution]
    scores, spreads = np.array([[posterior.under(caution) for caution in cautions] for posterior in posteriors]).T
    errors = np.abs(scores - [truth for _, truth in judged])
    best = int(np.argmin([_upper_bound(row - errors[0]) for row in errors]))
    standardised, of_sources = errors[best] / spreads[best], np.array([one.held_out == "sources" for one, _ in judged])
    # The intervals must hold for an unknown source too, however well they do for the known ones.
    reach = max(_reach(some) for some in (standardised, standardised[of_sources]) if len(some))
    return {"caution": cautions[best], "reach": round(reach, 3)}


def _reach(standardised: np.ndarray) -> float:
    # A quantile of so few errors is noisy, so it is averaged with what their mean implies under a heavy-tailed law.
    reach = (np.quantile(standardised, HALF_WIDTH_QUANTILE) + HALF_WIDTH_PER_MEAN * standardised.mean()) / 2
    return float(reach + (STAGED_HALF_WIDTH - reach) * PRIOR_TRIALS / (PRIOR_TRIALS + len(standardised)))


def _beats_random(outcomes: Sequence[tuple[float, float, bool]], models: int) -> bool:
    if models < FEWEST_TRUSTED or len(outcomes) < 2:
        return False
    return _upper_bound(np.array([error - baseline for error, baseline, _ in outcomes])) < 0


def _upper_bound(values: np.ndarray) -> float:
    """Return an upper confidence bound of the values' mean, at about 93%."""
    return float(values.mean() + SIGNIFICANT_ERRORS * values.std(ddof=1) / np.sqrt(len(values)))


def _check(held_out: HeldOut, anchors: int, outcomes: Sequence[tuple[float, float, bool]]) -> ValidationResult:
    error, baseline, covered = np.mean(outcomes, axis=0).round(5).tolist()
    return ValidationResult(
        held_out=held_out, anchors=anchors, models=len(outcomes), error=error, random_error=baseline, covered=covered
    )
