"""Which items to ask, round by round."""

from collections.abc import Iterator

import numpy as np

from tinyops.bank.bank import Bank
from tinyops.errors import InputError
from tinyops.stats.belief import believe
from tinyops.stats.constants import BATCH, FEWEST_TO_STOP, STAGES
from tinyops.stats.picking import next_items, opening_size


def rounds(
    bank: Bank, scores: np.ndarray, width: float | None = None, seed: int = 0
) -> Iterator[tuple[np.ndarray, bool]]:
    """Each round's columns, and whether it is surely the last. The caller writes its answers into `scores`."""
    plans = {scenario: _counts(bank, scenario, width) for scenario in bank.columns}
    spent = np.zeros(len(scores), bool)
    while plans:
        chosen = []
        for scenario, counts in list(plans.items()):
            part, count = bank.columns[scenario], counts.pop(0)
            if not spent[part].any():
                chosen.append(part[_first_round(bank, scenario)])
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


def _in_one_round(bank: Bank, scenario: str) -> bool:
    fit = bank.fits[scenario]
    return not fit.picks_by_answers or bank.asks_random_items(scenario) or fit.anchors >= len(bank.columns[scenario])


def _first_round(bank: Bank, scenario: str) -> np.ndarray:
    return bank.anchor_set(scenario).positions if _in_one_round(bank, scenario) else bank.opening(scenario)


def _counts(bank: Bank, scenario: str, width: float | None) -> list[int]:
    fit = bank.fits[scenario]
    if width is not None and not fit.picks_by_answers:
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
    belief = believe(model, scores)
    low, high = bank.fits[scenario].interval(belief, model.caution)
    return bool(not model.unmet(belief.asked).any() and len(belief.asked) >= FEWEST_TO_STOP and high - low <= width)
