"""Measuring a model against a bank."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from tinyops.bank.bank import Bank
from tinyops.errors import EngineError, InputError
from tinyops.procedures.measure.estimators import estimate_scenarios, mean_of, win_rate
from tinyops.procedures.measure.rounds import further_round, opening_columns, random_columns, rounds
from tinyops.records import Ask
from tinyops.results import Result

MOST_MISSING = 0.1


def measure(
    bank: Bank,
    ask: Ask,
    audit: int = 0,
    seed: int = 0,
    *,
    full: bool = False,
    width: float | None = None,
    samples: int = 1,
) -> Result:
    """Ask a model at most `bank.anchors` + `audit` items of each scenario, and estimate its scores.

    Every answer counts. `seed` draws the audit items, and the later items of a model that seems unrelated to the bank.
    `full` asks every item. With a `width`, each scenario is asked until its interval is that narrow, which may take
    fewer items or more. `samples` says how many trials each of `ask`'s scores is the average of.
    """
    if audit < 0 or samples < 1 or not (width is None or 0 < width <= 1):
        raise InputError("audit must be 0 or more, samples 1 or more, and width a share of the scale, such as 0.05.")
    scores, spent = np.full(len(bank.items), np.nan), np.zeros(len(bank.items), bool)
    audited = None

    def put(columns: np.ndarray) -> None:
        if not len(columns):
            return
        ids = _ids(bank, columns)
        scores[columns], spent[columns] = _checked(ids, ask(ids)), True
        for scenario, part in bank.columns.items():
            asked, failed = spent[part].sum(), np.isnan(scores[part][spent[part]]).sum()
            if failed > MOST_MISSING * max(asked, min(bank.fits[scenario].anchors, len(part))):
                raise EngineError(
                    f"{failed} of {asked} items of {scenario!r} got no answer or no grade, which is too many to "
                    "estimate from. Check the log of the model, or of its grader."
                )

    for columns, last in [(np.arange(len(scores)), True)] if full else rounds(bank, scores, width, seed):
        if last:  # audit items ride along, to save a trip to the model
            spent[columns] = True
            audited = _audit_items(bank, spent, audit, seed)
            columns = np.concatenate([columns, audited])
        put(columns)
    if audited is None:
        put(audited := _audit_items(bank, spent, audit, seed))
    result = _result(bank, scores, samples, spent & np.isnan(scores))
    while width and len(columns := further_round(bank, result, scores, spent, width, seed)):
        put(columns)
        result = _result(bank, scores, samples, spent & np.isnan(scores))
    return replace(result, audit=tuple(_ids(bank, audited)), opening=tuple(_ids(bank, opening_columns(bank))))


def estimate(bank: Bank, answers: Mapping[str, float], *, samples: int = 1) -> Result:
    """Estimate a model's scores from whichever of the bank's items it has answered. NaN marks a failed answer."""
    if unknown := answers.keys() - bank.column_of.keys():
        raise InputError(f"The bank has no item {min(unknown)!r}. Check that the answers are for this bank.")
    scores, spent = np.full(len(bank.items), np.nan), np.zeros(len(bank.items), bool)
    columns = [bank.column_of[item] for item in answers]
    scores[columns], spent[columns] = _checked(list(answers), list(answers.values())), True
    return _result(bank, scores, samples, spent & np.isnan(scores))


def _result(bank: Bank, scores: np.ndarray, samples: int, failed: np.ndarray) -> Result:
    found = estimate_scenarios(bank, scores, samples)
    if not found:
        raise InputError("None of the bank's items has an answer. Check that the answers are for this bank.")
    for scenario, one in found.items():
        if failed[bank.columns[scenario]].any():
            found[scenario] = replace(one, flags=(*one.flags, "missing_answers"))
    unanswered = tuple(scenario for scenario in bank.columns if scenario not in found)
    mean = mean_of(found, *(["missing_scenarios"] if unanswered else []))
    return Result(found, mean, _answers(bank, scores), (), unanswered, win_rate(bank, found))


def _audit_items(bank: Bank, spent: np.ndarray, count: int, seed: int) -> np.ndarray:
    rng = np.random.default_rng(seed)
    return np.concatenate([random_columns(bank, part[~spent[part]], count, rng) for part in bank.columns.values()])


def _checked(ids: Sequence[str], given: Sequence[float]) -> np.ndarray:
    try:
        scores = np.array(given, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError("A score is not a number. Give a number from 0 to 1 for each item.") from error
    if scores.shape != (len(ids),):
        raise InputError(f"{len(ids)} items were asked, and {scores.size} scores came back. Return one per item.")
    if len(bad := np.flatnonzero((scores < 0) | (scores > 1))):
        raise InputError(f"The score of item {ids[int(bad[0])]!r} is {scores[bad[0]]:g}. Give a number from 0 to 1.")
    return scores


def _ids(bank: Bank, columns: np.ndarray) -> list[str]:
    return [bank.items[column].item_id for column in columns]


def _answers(bank: Bank, scores: np.ndarray) -> dict[str, float]:
    columns = np.flatnonzero(~np.isnan(scores))
    return dict(zip(_ids(bank, columns), scores[columns].tolist(), strict=True))
