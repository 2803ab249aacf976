"""Banks of items without text, and models that are a row of scores."""

import numpy as np
import pandas as pd

from tinyops.procedures.fit.fit_bank import bank_without_reference


def item_table(**scenarios):
    """Each scenario is a number of items, or a list of its subscenarios' sizes."""
    rows = [
        {"item_id": f"{scenario}_{part}_{number}", "scenario": scenario, "subscenario": f"part_{part}"}
        for scenario, sizes in scenarios.items()
        for part, size in enumerate(np.atleast_1d(sizes))
        for number in range(size)
    ]
    return pd.DataFrame(rows)


def plain_bank(anchors=100, **scenarios):
    return bank_without_reference(item_table(**scenarios), anchors, weighting="subscenario")


class Row:
    """An `ask` that replays scores, and remembers what it was asked."""

    def __init__(self, bank, scores):
        self.bank, self.scores, self.asked = bank, np.asarray(scores, dtype=float), []

    def __call__(self, ids):
        self.asked += ids
        return self.scores[[self.bank.column_of[item] for item in ids]]


class Coins:
    """An `ask` with trials, whose answer to an item is right with that item's chance."""

    def __init__(self, bank, chances, seed=0):
        self.bank, self.chances, self.seed, self.trials = bank, np.asarray(chances), seed, {}

    def __call__(self, ids, trial):
        return self.row(trial)(ids)

    def row(self, trial):
        if trial not in self.trials:
            draws = np.random.default_rng([self.seed, trial]).random(len(self.chances))
            self.trials[trial] = Row(self.bank, draws < self.chances)
        return self.trials[trial]
