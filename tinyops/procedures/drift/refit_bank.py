"""A bank's next version is fitted to new models' answers, and to what the bank keeps of its reference models."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from tinyops.bank.about import About, RefitReport
from tinyops.bank.bank import Bank
from tinyops.bank.fits import EARLIER_CHECKS
from tinyops.errors import BankError, InputError
from tinyops.procedures.drift.signals import is_leak, read_signals
from tinyops.procedures.fit.assemble import Calibration, with_anchors, with_parameters
from tinyops.procedures.fit.fit_bank import fit_reference
from tinyops.procedures.fit.reference_models import Reference
from tinyops.procedures.measure.measure import measure
from tinyops.procedures.simulate import expected_references, simulate_references
from tinyops.progress import log
from tinyops.readers.responses import LABELS, read_responses
from tinyops.readers.tables import Source
from tinyops.results import Result
from tinyops.stats.population_fit import fill_missing

FEWEST_NEW = 2
LEAST_ANSWERED = 0.8
FOLDS, FOLDS_OF_SLOW_FITS = 10, 2
OLD_TESTED = 100


def refit_bank(bank: Bank, new_responses: Source | Sequence[Source]) -> Bank:
    """Fit a bank's next version to its reference models and to new ones.

    A model that has learnt the anchors is left out, and its anchors are retired.

    Args:
        bank: A bank with reference models.
        new_responses: Tables or logs of at least two new models that answered every item.

    Returns:
        The new version. Its `about["refit"]` has both versions' errors, and `better`: whether to adopt it.

    Example:
        version = tinyops.refit_bank(bank, "new_models.csv")
        if version.about["refit"]["better"]:
            version.save("banks/next")
    """
    if unfitted := [name for name in bank.scenarios if not bank.is_calibrated(name)]:
        raise BankError(
            f"The bank has no reference models under this protocol for {unfitted[0]!r}, so there is nothing to refit. "
            "Fit a bank to the new models with `tinyops bank fit`."
        )
    new = _read_new(bank, new_responses)
    leaks = [_leaked_anchors(bank, row) for row in fill_missing(new.scores)]
    leaked, clean = {item for items in leaks for item in items}, np.array([not items for items in leaks])
    if leaked:
        log.warning("Left out, for having learnt the anchors: %s.", ", ".join(new.labels.model[~clean]))
    start = fresh_anchors(bank, leaked) if leaked else bank
    if leaked and clean.sum() < FEWEST_NEW:
        return start
    if clean.sum() < FEWEST_NEW:
        raise InputError(
            f"A refit needs {FEWEST_NEW} models that the bank does not have yet. Give more: 5 to 10 do well."
        )
    new = _only(new, clean)
    version = _extended(start, new)
    report = _compared(bank, start, version, new)
    if not report["better"]:
        log.warning("The refitted bank is no improvement: %s", describe_refit(report))
    return _child_of(bank, version, report)


def fresh_anchors(bank: Bank, leaked: Collection[str]) -> Bank:
    """Return a next version whose anchors avoid the `leaked` items and their scenarios' published anchors."""
    scenarios = {bank.item(item).scenario for item in leaked}
    published = [item for item in bank.fixed_anchors() if bank.item(item).scenario in scenarios]
    for scenario in filter(bank.has_earlier_anchors, scenarios):
        exported = bank.columns[scenario][bank.stored_anchors(scenario, "fixed").positions]
        published += bank.ids_of(exported)
    retired = sorted({*bank.about.get("retired", ()), *leaked, *published})
    version = replace(bank, about={**bank.about, "retired": retired})
    for scenario in scenarios:
        if np.sum(~version.retired[bank.columns[scenario]]) < bank.fits[scenario].anchors:
            raise BankError(f"Too few items of {scenario!r} are left for fresh anchors. Add items, and fit a new bank.")
    calibration = Calibration(bank.irt, dict.fromkeys(bank.scenarios, 0.0)) if bank.irt else None
    version = with_anchors(version, bank.anchors, expected_references(bank), calibration)
    return _child_of(bank, replace(version, fits=bank.fits), {"better": False, "retired": len(retired)})


def describe_refit(report: RefitReport) -> str:
    """Return a sentence on a version's `about["refit"]`."""
    if "new" not in report:
        return f"it has fresh anchors, with {report['retired']} items retired."
    new, old = (f"{100 * one['parent']:.2f} to {100 * one['refit']:.2f}" for one in (report["new"], report["old"]))
    return f"the error goes from {new} points on {report['models']} new models, and from {old} on the old ones."


def _child_of(parent: Bank, version: Bank, report: RefitReport) -> Bank:
    about: About = {**version.about, "parent": parent.digest, "refit": report}
    earlier = filter(parent.has_earlier_anchors, parent.scenarios)
    if any(version.fits[scenario].checks == parent.fits[scenario].checks for scenario in earlier):
        about["checks"] = EARLIER_CHECKS
    return replace(version, about=about)


def _read_new(bank: Bank, responses: Source | Sequence[Source]) -> Reference:
    sources = [responses] if isinstance(responses, Source) else responses
    table = read_responses(*sources, items=bank.items, metric=bank.about.get("metric"))
    table = table[~table.model.isin(bank.models)].sort_values("model").reset_index(drop=True)
    scores = table.reindex(columns=list(bank.column_of)).to_numpy(dtype=np.float32)
    for scenario, part in bank.columns.items():
        if len(short := np.flatnonzero(np.isnan(scores[:, part]).mean(axis=1) > 1 - LEAST_ANSWERED)):
            raise InputError(
                f"{table.model[short[0]]!r} answered under {LEAST_ANSWERED:.0%} of {scenario!r}, so its true score is "
                "unknown. Give full evaluations, as from `tinyops eval --full`."
            )
    return Reference(bank.items, table[[name for name in LABELS if name in table]], scores)


def _only(new: Reference, rows: np.ndarray) -> Reference:
    return Reference(new.items, new.labels[rows].reset_index(drop=True), new.scores[rows])


def _leaked_anchors(bank: Bank, row: np.ndarray) -> list[str]:
    """Return the anchors that a model has learnt. With every item answered, all others serve as audit items."""
    result = _replayed(bank, row, audit=len(row))
    leaking = {name for name, found in read_signals(bank, result).items() if is_leak(found.anchor_excess)}
    anchors = result.answers.keys() - set(result.audit)
    return [item for item in anchors if bank.item(item).scenario in leaking]


def _replayed(bank: Bank, row: np.ndarray, audit: int = 0) -> Result:
    return measure(bank, lambda ids: row[[bank.column_of[item] for item in ids]].tolist(), audit)


def _updates_in_place(bank: Bank) -> bool:
    return all(fit.picks_by_answers and fit.beats_random for fit in bank.fits.values())


def _extended(bank: Bank, new: Reference) -> Bank:
    """Return the bank with the new models among its references."""
    if not _updates_in_place(bank):  # the IRT model and cross-validation need right-or-wrong answers
        old = simulate_references(bank, bank.seed)
        labels = pd.concat([old[[name for name in LABELS if name in old]], new.labels], ignore_index=True)
        scores = np.vstack([old[list(bank.column_of)].to_numpy(np.float32), new.scores])
        return fit_reference(bank, Reference(bank.items, labels, scores))
    # Expected answers lose less than drawn ones. They have no noise, though, so the old models keep their dispersion,
    # and the scenarios keep the calibration that cross-validation found on real answers.
    parameters = dict(bank.parameters)
    parameters |= with_parameters(bank, np.vstack([expected_references(bank), new.scores]), None).parameters
    for scenario, model in bank.staged.items():
        parameters[f"{scenario}/dispersion"][: len(model.population.dispersion)] = model.population.dispersion
    references = (*bank.references, *new.models)
    return with_anchors(replace(bank, references=references, parameters=parameters), bank.anchors, None, None)


def _compared(parent: Bank, start: Bank, version: Bank, new: Reference) -> RefitReport:
    """Compare the versions on each new model, by a fit that has not seen it, and on old ones drawn from the parent."""
    folds = _folds(new, FOLDS if _updates_in_place(parent) else FOLDS_OF_SLOW_FITS)
    rows = fill_missing(new.scores)
    before = np.concatenate([_errors(parent, rows[held]) for held in folds])
    after = np.concatenate([_errors(_extended(start, _only(new, ~held)), rows[held]) for held in folds])

    drawn = simulate_references(parent, parent.seed + 1)[list(parent.column_of)].to_numpy()
    old = fill_missing(np.random.default_rng(parent.seed).permutation(drawn)[:OLD_TESTED])
    old_before, old_after = _errors(parent, old), _errors(version, old)
    loss = old_after - old_before
    return {
        "better": bool(after.mean() < before.mean() and loss.mean() <= 2 * loss.std() / np.sqrt(len(loss))),
        "models": len(rows),
        "new": {"parent": round(float(before.mean()), 5), "refit": round(float(after.mean()), 5)},
        "old": {"parent": round(float(old_before.mean()), 5), "refit": round(float(old_after.mean()), 5)},
    }


def _folds(new: Reference, most: int) -> list[np.ndarray]:
    """Return masks of whole runs where there are several, or else of stretches of the models."""
    labels = new.labels.reindex(columns=["model", "run", "step"])
    groups = pd.factorize(labels.run.astype(object).fillna(labels.model))[0]
    if not groups.any():
        groups = labels.step.fillna(0).to_numpy().argsort(stable=True).argsort() * min(3, len(groups)) // len(groups)
    return [groups % most == fold for fold in np.unique(groups % most)]


def _errors(bank: Bank, rows: np.ndarray) -> np.ndarray:
    """Return each model's absolute error, averaged over the scenarios."""
    truths = np.column_stack([rows[:, part] @ bank.weights[part] for part in bank.columns.values()])
    found = [[one.score for one in _replayed(bank, row).values()] for row in rows]
    return np.abs(found - truths).mean(axis=1)
