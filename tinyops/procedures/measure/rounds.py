"""The items to ask are picked round by round, each round by the answers so far."""

import math
from collections.abc import Collection, Iterator, Mapping

import numpy as np

from tinyops.bank.bank import Bank
from tinyops.errors import InputError
from tinyops.progress import log
from tinyops.results import Result
from tinyops.stats.constants import BATCH, FEWEST_TO_STOP, STAGES
from tinyops.stats.picking import next_items, opening_size
from tinyops.stats.posterior import score_posterior


def rounds(
    bank: Bank, scores: np.ndarray, width: float | None = None, seed: int = 0, planned: Mapping[str, np.ndarray] = {}
) -> Iterator[tuple[np.ndarray, bool]]:
    """Yield each round's columns, and whether it is surely the last. The caller writes its answers into `scores`.

    A scenario in `planned` is asked those positions, in the first round.
    """
    plans = {scenario: _counts(bank, scenario, width) for scenario in bank.columns} | {name: [0] for name in planned}
    spent = np.zeros(len(scores), bool)
    while plans:
        chosen = []
        for scenario, counts in list(plans.items()):
            part, count = bank.columns[scenario], counts.pop(0)
            if not spent[part].any():
                chosen.append(part[planned[scenario] if scenario in planned else _first_round(bank, scenario)])
            elif width is not None and _narrow_enough(bank, scenario, scores[part], width):
                counts.clear()
            else:
                chosen.append(part[next_items(bank.staged[scenario], scores[part], spent[part], count, seed)])
            if not counts:
                del plans[scenario]
        if chosen:
            columns = np.sort(np.concatenate(chosen))
            spent[columns] = True
            yield columns, not plans


def fixed_plans(bank: Bank, scenarios: Collection[str]) -> dict[str, np.ndarray]:
    """Return the positions that ask each of the scenarios in one round. An `adaptive` bank was chosen not to be."""
    if unknown := set(scenarios) - set(bank.columns):
        raise InputError(f"The bank has no scenario {min(unknown)!r}. Choose from: {', '.join(bank.scenarios)}.")
    fixed = (name for name in scenarios if bank.fits[name].method == "staged" or _in_one_round(bank, name))
    return {name: bank.anchor_set(name).positions for name in fixed}


def opening_columns(bank: Bank) -> np.ndarray:
    """Return the first round, which is the same for every model."""
    return np.sort(np.concatenate([part[_first_round(bank, scenario)] for scenario, part in bank.columns.items()]))


def further_round(
    bank: Bank, result: Result, scores: np.ndarray, spent: np.ndarray, width: float, seed: int
) -> np.ndarray:
    """Return more columns of the scenarios whose anchors left an interval wider than `width`."""
    chosen, rng = [np.zeros(0, int)], np.random.default_rng([seed, spent.sum()])
    wide = {name: found for name, found in result.items() if found.high - found.low > width}
    for scenario, found in wide.items():
        part = bank.columns[scenario]
        free = part[~spent[part]]
        # An interval's square goes as 1 / asked - 1 / items. Half of the way is safe, as that is rough.
        needed = 1 / (1 / len(part) + (1 / found.asked - 1 / len(part)) * (width / (found.high - found.low)) ** 2)
        count = min(len(free), max(BATCH, math.ceil((needed - found.asked) / 2)))
        if _in_one_round(bank, scenario) or not count:
            chosen.append(random_columns(bank, free, count, rng))
        else:
            chosen.append(part[next_items(bank.staged[scenario], scores[part], spent[part], count, seed)])
    if wide and not any(map(len, chosen)):
        log.warning("Every item of %s was asked, and the interval is still wider than %g.", ", ".join(wide), width)
    return np.sort(np.concatenate(chosen))


def random_columns(bank: Bank, free: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Draw up to `count` of the `free` columns, by their weights."""
    if not (count := min(count, len(free))):
        return np.zeros(0, int)
    return rng.choice(free, count, replace=False, p=bank.weights[free] / bank.weights[free].sum())


def _in_one_round(bank: Bank, scenario: str) -> bool:
    fit = bank.fits[scenario]
    return not fit.picks_by_answers or not bank.picks_items(scenario) or fit.anchors >= len(bank.columns[scenario])


def _first_round(bank: Bank, scenario: str) -> np.ndarray:
    return bank.anchor_set(scenario).positions if _in_one_round(bank, scenario) else bank.opening(scenario)


def _counts(bank: Bank, scenario: str, width: float | None) -> list[int]:
    fit = bank.fits[scenario]
    if width is not None and fit.method in ("paper", "correctness") and bank.picks_items(scenario):
        raise InputError(
            f"A {fit.method!r} bank asks its items in one round, so it cannot stop at a width. "
            "Leave the width out, or use a staged or adaptive bank."
        )
    if _in_one_round(bank, scenario):
        return [fit.anchors]
    if fit.method == "adaptive" or width is not None:
        totals = [*range(opening_size(fit.anchors), fit.anchors, BATCH), fit.anchors]
    else:
        totals = sorted({max(1, round(share * fit.anchors)) for share in STAGES})
    return np.diff([0, *totals]).tolist()


def _narrow_enough(bank: Bank, scenario: str, scores: np.ndarray, width: float) -> bool:
    model = bank.staged[scenario]
    posterior = score_posterior(model, scores)
    low, high = bank.fits[scenario].interval(posterior, model.caution)
    return bool(
        not model.unmet(posterior.asked).any() and len(posterior.asked) >= FEWEST_TO_STOP and high - low <= width
    )
