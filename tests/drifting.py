"""Made-up reference models, and later models that drift from them in known ways."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd

import tinyops
from tests.replay import Row, item_table

ITEMS = 600


@dataclass
class World:
    bank: object
    difficulty: np.ndarray

    def answers(self, ability, seed=0, difficulty=None):
        difficulty = self.difficulty if difficulty is None else difficulty
        return (ability - difficulty + np.random.default_rng(seed).logistic(size=ITEMS) > 0).astype(float)

    def table(self, rows, **labels):
        table = pd.DataFrame(np.array(rows), columns=list(self.bank.column_of))
        return table.assign(model=[f"new{number}/model" for number in range(len(table))], **labels)

    def measure(self, row, seed=0, audit=50):
        return tinyops.measure(self.bank, Row(self.bank, row), audit, seed)

    def stream(self, row, count, first_seed=0, audit=50):
        return [self.measure(row, first_seed + number, audit) for number in range(count)]

    def is_anchor(self, row):
        return np.isin(list(self.bank.column_of), list(self.measure(row, audit=0).answers))

    def better_off_the_anchors(self, row, share=0.2):
        """The true score rises by `share`, and the estimate cannot know."""
        wrong = np.flatnonzero((row == 0) & ~self.is_anchor(row))
        changed = row.copy()
        changed[np.random.default_rng(0).choice(wrong, round(share * ITEMS), replace=False)] = 1
        return changed

    def leaked(self, row):
        return np.where(self.is_anchor(np.ones(ITEMS)), 1.0, row)


@cache
def world():
    rng, items = np.random.default_rng(0), item_table(quiz=ITEMS)
    difficulty = rng.normal(0, 2, ITEMS)
    right = rng.normal(-0.5, 0.8, (48, 1)) - difficulty + rng.logistic(size=(48, ITEMS)) > 0
    table = pd.DataFrame(right.astype(float), columns=items.item_id.tolist())
    return World(tinyops.fit_bank(table.assign(model=[f"team{n}/model" for n in range(48)]), items, 80), difficulty)
