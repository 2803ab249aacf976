"""A bank carries over to a later edition of its benchmark, in which a few items are revised, added or removed."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from tinyops.bank.about import About
from tinyops.bank.bank import Bank, columns_by_scenario
from tinyops.records import Item

_BY_COLUMN = ("discrimination", "difficulty", "thresholds")


def revised(bank: Bank, items: Sequence[Item], unknown: Collection[str]) -> Bank:
    """Return the bank on `items`, of which the reference models never saw those whose ids are `unknown`.

    An unknown item counts in the score. It gets the curve of an ordinary item and shares no pattern with any other,
    so the bank predicts nothing about it that the model's ability does not. The bank's other items are dropped.
    """
    origins = np.array([-1 if item.item_id in unknown else bank.column_of[item.item_id] for item in items])
    parameters = {
        name: _taken(array, origins) if name in _BY_COLUMN else array for name, array in bank.parameters.items()
    }
    anchor_sets = dict(bank.anchor_sets)
    for scenario, part in columns_by_scenario(items).items():
        old = bank.columns[scenario]
        positions = np.where(origins[part] < 0, -1, np.searchsorted(old, origins[part]))
        for name, array in bank.parameters.items():
            if name == f"{scenario}/logits":
                parameters[name] = _taken(array.T, positions).T
            elif name in (f"{scenario}/loadings", f"{scenario}/likeness"):
                parameters[name] = array[positions] * (positions >= 0)[:, None]
            elif name.startswith(f"{scenario}/items/"):
                parameters[name] = _taken(array, positions)
        moved = np.full(len(old), -1)
        moved[positions[positions >= 0]] = np.flatnonzero(positions >= 0)
        for prefix in (f"{scenario}/{kind}" for kind in ("fixed", "random")):
            if f"{prefix}/positions" in anchor_sets:
                anchors = moved[anchor_sets[f"{prefix}/positions"]]
                weights = anchor_sets[f"{prefix}/weights"][anchors >= 0]
                anchor_sets[f"{prefix}/positions"] = anchors[anchors >= 0]
                anchor_sets[f"{prefix}/weights"] = weights / (weights.sum() or 1)
    about: About = {**bank.about, "unknown": sorted(unknown)}
    return replace(bank, items=tuple(items), parameters=parameters, anchor_sets=anchor_sets, about=about)


def _taken(array: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return these rows, with the median row for each -1. Unlike a mean, it is the same on every machine."""
    return np.concatenate([array, np.median(array, axis=0, keepdims=True).astype(array.dtype)])[rows]
