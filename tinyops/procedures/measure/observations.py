"""Whatever an `ask` returns enters the statistics here, where it is checked and lined up with the bank's items."""

from collections.abc import Sequence

import numpy as np

from tinyops.bank.bank import Bank
from tinyops.errors import InputError
from tinyops.records import Ask, Evidence, Prefetching

MOST_MISSING = 0.1
"""The share of the items asked that may be left without a score."""


class Observations:
    """One model's evidence so far. Every array has an entry for each of the bank's items."""

    def __init__(self, bank: Bank) -> None:
        self.bank = bank
        self.asked = np.zeros(len(bank.items), bool)
        self.totals, self.counts = np.zeros((2, len(bank.items)))
        self.scores = np.full(len(bank.items), np.nan)
        """Each item's average score, or NaN where it has none."""
        self.log_likelihoods: dict[int, tuple[float, ...]] = {}
        """One for each choice, by the item's column, where the model gave them."""

    def ask(self, ask: Ask, columns: np.ndarray) -> np.ndarray:
        """Ask the items in `columns` and return their scores. An item that stands there twice is asked in two calls."""
        scores, waiting, calls = np.empty(len(columns)), np.arange(len(columns)), []
        while len(waiting):
            firsts = np.sort(np.unique(columns[waiting], return_index=True)[1])
            calls.append(waiting[firsts])
            waiting = np.delete(waiting, firsts)
        ids = [self.bank.ids_of(columns[places]) for places in calls]
        if len(calls) > 1 and isinstance(ask, Prefetching):
            ask.prefetch(ids)
        for places, own in zip(calls, ids, strict=True):
            scores[places] = self.add(columns[places], ask(own))
        return scores

    def add(self, columns: np.ndarray, given: Sequence[float | Evidence]) -> np.ndarray:
        """Take in the evidence on these distinct items, and return their scores."""
        scores = _checked(self.bank.ids_of(columns), given)
        self.asked[columns] = True
        self.totals[columns] += np.nan_to_num(scores)
        self.counts[columns] += ~np.isnan(scores)
        np.divide(self.totals, self.counts, out=self.scores, where=self.counts > 0)
        for column, one in zip(columns.tolist(), given, strict=True):
            if isinstance(one, Evidence) and one.log_likelihoods is not None:
                self.log_likelihoods[column] = _numbers(one.log_likelihoods)
        return scores

    def evidence(self) -> dict[str, Evidence]:
        """Return the evidence on each item that was asked, by its id."""
        columns = np.flatnonzero(self.asked)
        given = (Evidence(float(self.scores[column]), self.log_likelihoods.get(column)) for column in columns.tolist())
        return dict(zip(self.bank.ids_of(columns), given, strict=True))

    @property
    def failed(self) -> np.ndarray:
        """A mask of the items that were asked and got no score."""
        return self.asked & np.isnan(self.scores)


def _numbers(log_likelihoods: Sequence[float]) -> tuple[float, ...]:
    try:
        return tuple(map(float, log_likelihoods))
    except (TypeError, ValueError) as error:
        raise InputError("An item's log_likelihoods are not numbers. Give one for each choice.") from error


def _checked(ids: Sequence[str], given: Sequence[float | Evidence]) -> np.ndarray:
    try:
        scores = np.array(given, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError("A score is not a number. Give a number from 0 to 1 for each item.") from error
    if scores.shape != (len(ids),):
        raise InputError(f"{len(ids)} items were asked, and {scores.size} scores came back. Return one per item.")
    if len(bad := np.flatnonzero((scores < 0) | (scores > 1))):
        raise InputError(f"The score of item {ids[int(bad[0])]!r} is {scores[bad[0]]:g}. Give a number from 0 to 1.")
    return scores
