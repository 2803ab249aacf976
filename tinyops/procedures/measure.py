"""Measuring a model against a bank."""

from collections.abc import Mapping

import numpy as np

from tinyops.bank.bank import Bank
from tinyops.errors import EngineError, InputError
from tinyops.procedures.predict import expected_scores
from tinyops.records import Ask
from tinyops.results import Estimate, Result
from tinyops.stats import gp_irt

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
    """Ask a model at most `bank.anchors` + `audit` items of each scenario, and estimate its scores."""
    chosen = (bank.anchor_sets["weights"] > 0) | full
    rng = np.random.default_rng(seed)
    extra = [column for part in bank.columns.values() for column in rng.permutation(part[~chosen[part]])[:audit]]
    audited = [bank.items[column].item_id for column in extra]
    ids = [bank.items[column].item_id for column in np.flatnonzero(chosen)] + audited
    answers = {item: float(score) for item, score in zip(ids, ask(ids), strict=True) if not np.isnan(score)}
    if len(answers) < (1 - MOST_MISSING) * len(ids):
        raise EngineError(f"The model answered only {len(answers)} of {len(ids)} items. Check its log.")
    found = estimate(bank, {item: score for item, score in answers.items() if item not in audited})
    return Result(found.scenarios, found.mean, answers, tuple(audited))


def estimate(bank: Bank, answers: Mapping[str, float], *, samples: int = 1) -> Result:
    """Estimate a model's scores from whichever of the bank's items it has answered."""
    if unknown := answers.keys() - bank.column_of.keys():
        raise InputError(f"The bank has no item {min(unknown)!r}. Check that the answers are for this bank.")
    scores = np.full(len(bank.items), np.nan)
    scores[[bank.column_of[item] for item in answers]] = list(answers.values())
    fitted = bank.parameters
    predicted = expected_scores(bank, scores)
    found, spreads = {}, []
    for number, (scenario, part) in enumerate(bank.columns.items()):
        seen = part[~np.isnan(scores[part])]
        if not len(seen):
            raise InputError(f"No item of {scenario!r} was answered. Add some.")
        score = gp_irt.p_irt(scores[part], predicted[part], bank.weights[part])
        weights = bank.anchor_sets["weights"]
        weights = weights[seen] if weights[seen].all() else bank.weights[seen]
        if len(seen) < len(part) and bank.models:
            share = gp_irt.blend(fitted["bias"][number], fitted["variance"][number], len(seen), clustered=True)
            score += share * (np.average(scores[seen], weights=weights) - score)
        middle = (score * len(seen) + 2) / (len(seen) + 4)
        spreads.append(np.sqrt(middle * (1 - middle) / len(seen) * (1 - len(seen) / len(part))))
        found[scenario] = _estimate(score, spreads[-1], len(seen))
    mean = np.mean([one.score for one in found.values()])
    asked = sum(one.asked for one in found.values())
    known = {item: float(score) for item, score in answers.items() if not np.isnan(score)}
    return Result(found, _estimate(mean, np.linalg.norm(spreads) / len(found), asked), known)


def _estimate(score: float, spread: float, asked: int) -> Estimate:
    score, low, high = np.clip([score, score - 1.96 * spread, score + 1.96 * spread], 0, 1).tolist()
    return Estimate(score, low, high, asked)
