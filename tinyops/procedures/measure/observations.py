"""One model's answers so far, lined up with a bank's items."""

import numpy as np

from tinyops.bank.bank import Bank
from tinyops.errors import InputError
from tinyops.records import Ask


class Observations:
    def __init__(self, bank: Bank, ask: Ask) -> None:
        self._bank, self._ask = bank, ask
        self.totals, self.counts = np.zeros((2, len(bank.items)))

    def ask(self, columns: np.ndarray) -> np.ndarray:
        """The scores of the items in `columns`. An item that stands there twice is asked in two calls."""
        scores, waiting = np.empty(len(columns)), np.arange(len(columns))
        while len(waiting):
            firsts = np.sort(np.unique(columns[waiting], return_index=True)[1])
            scores[waiting[firsts]] = self._ask_once(columns[waiting[firsts]])
            waiting = np.delete(waiting, firsts)
        return scores

    @property
    def averages(self) -> np.ndarray:
        """Of every item, with NaN where there is no answer."""
        return np.divide(self.totals, self.counts, out=np.full(len(self.totals), np.nan), where=self.counts > 0)

    def _ask_once(self, columns: np.ndarray) -> np.ndarray:
        scores = np.asarray(self._ask([self._bank.items[column].item_id for column in columns]), dtype=float)
        if scores.shape != columns.shape or ((scores < 0) | (scores > 1)).any():
            raise InputError("`ask` must return one score in [0, 1] for each id, or NaN where there is no answer.")
        self.totals[columns] += np.nan_to_num(scores)
        self.counts[columns] += ~np.isnan(scores)
        return scores
