"""The signs of drift are read from one result at a time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tinyops.bank.bank import Bank
from tinyops.errors import InputError
from tinyops.procedures.measure.estimate import estimate_scenarios
from tinyops.results import Estimate, Result
from tinyops.stats import drift_signals
from tinyops.stats.constants import GUESSING_MARGIN
from tinyops.stats.drift_signals import Reading
from tinyops.stats.population import ability_of, at
from tinyops.stats.posterior import score_posterior

LEAST_TOLERANCE = 0.05
LEAK = 0.15
"""How far anchors must score above items of like difficulty to count as leaked."""
COMPARED_RESULTS = 30


@dataclass(frozen=True)
class Signals:
    """The signs of drift in one scenario. Each is None where the result cannot tell."""

    half_width: float = 0.0
    """The error that is ordinary at most: half of the estimate's interval."""
    error: Reading | None = None
    misfit: Reading | None = None
    anchor_excess: Reading | None = None
    anchor_mean: float | None = None


def read_signals(bank: Bank, result: Result, earlier: Sequence[Result] = ()) -> dict[str, Signals]:
    """Return the signals of each scenario in the result. Audit items that `earlier` results shared are left out."""
    scores, audit = np.full(len(bank.items), np.nan), _mask(bank, result.audit)
    known = [item for item in result.answers if item in bank.column_of]
    scores[[bank.column_of[item] for item in known]] = [result.answers[item] for item in known]
    # A run's history asks other items than the anchors, and infers what those would have scored.
    for scenario in {bank.item(item).scenario for item in result.inferred if item in bank.column_of}:
        scores[[column for column in bank.columns[scenario] if not audit[column]]] = np.nan
    for item in result.inferred.keys() & bank.column_of.keys():
        scores[bank.column_of[item]], audit[bank.column_of[item]] = result.inferred[item], False
    if np.isnan(scores).all():
        raise InputError("A result has no answer to any of the bank's items. Give the bank that it was measured with.")
    before = np.array([_mask(bank, one.audit) for one in earlier[-COMPARED_RESULTS:]], bool).reshape(-1, len(scores))
    flagged = {name for name in bank.scenarios if name in result and "other_protocol" in result[name].flags}
    if other := flagged - {*bank.other_protocol}:
        bank = replace(bank, other_protocol=(*bank.other_protocol, *other))
    # The result counts its audit items, so they can only check an estimate that is made without them.
    unaudited = estimate_scenarios(bank, np.where(audit, np.nan, scores))
    return {
        scenario: _signals(bank, scenario, unaudited[scenario], scores[part], audit[part], before[:, part])
        for scenario, part in bank.columns.items()
        if scenario in result and scenario in unaudited
    }


def is_leak(excess: Reading | None) -> bool:
    """Return whether the anchors score clearly too far above items of like difficulty."""
    return bool(excess and excess.value > max(LEAK, 3 * excess.variance**0.5))


def _signals(
    bank: Bank, scenario: str, found: Estimate, scores: np.ndarray, audit: np.ndarray, before: np.ndarray
) -> Signals:
    """Return one scenario's signals about `found`, the estimate from its anchors alone."""
    answered, weights = ~np.isnan(scores), bank.weights[bank.columns[scenario]]
    anchors = answered & ~audit
    audited = answered & audit & ~_reused(audit, before, int(np.sum(~anchors)))
    model = None if "other_protocol" in found.flags else bank.staged.get(scenario)
    if model:
        expected = score_posterior(model, np.where(anchors, scores, np.nan)).expected()
        curve = at(model.population.curves, ability_of(scores[answered].mean() if audit.any() else found.score))
        dispersion = float(np.median(model.population.dispersion))
    else:
        expected = curve = np.full(len(scores), np.clip(found.score, 0.02, 0.98))
        dispersion = 1.0
    half_width, error, used = (found.high - found.low) / 2, None, anchors | audited
    if audited.any():
        error = drift_signals.audit_error(found.score, scores, audited, ~anchors, expected, weights, dispersion)
    if not model:
        return Signals(half_width, error)
    # Above the range the interval widens because the bank is losing its grip, which excuses no error.
    if "above_range" in found.flags and bank.picks_items(scenario):
        half_width = min(half_width, LEAST_TOLERANCE)
    # A model that guesses follows no pattern, and every run begins so.
    guessing = "below_range" in found.flags and scores[answered].mean() < bank.fits[scenario].chance + GUESSING_MARGIN
    return Signals(
        half_width,
        error,
        None if guessing else drift_signals.misfit(scores[answered], curve[answered]),
        drift_signals.anchor_excess(scores[used], anchors[used], curve[used]),
        None if anchors.all() else float(scores[anchors].mean()),
    )


def _reused(audit: np.ndarray, before: np.ndarray, drawn_from: int) -> np.ndarray:
    """Return a mask of the audit items that an earlier result shares far beyond chance, as under the same seed."""
    by_chance = audit.sum() * before.sum(axis=1) / max(drawn_from, 1)
    return before[(before & audit).sum(axis=1) > by_chance + 4 * np.sqrt(by_chance) + 1].any(axis=0)


def _mask(bank: Bank, items: Sequence[str]) -> np.ndarray:
    mask = np.zeros(len(bank.items), bool)
    mask[[bank.column_of[item] for item in items if item in bank.column_of]] = True
    return mask
