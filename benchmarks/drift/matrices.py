"""Real response matrices, replayed as models."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

import tinyops
from tinyops.bank.bank import Bank
from tinyops.results import Result

ROOT = Path(__file__).parents[2]
SHARED = Path(os.getenv("TINYOPS_SHARED", ROOT.parent / "shared"))


@dataclass
class Matrix:
    table: pd.DataFrame
    items: pd.DataFrame

    @classmethod
    def named(cls, name: str) -> Matrix:
        if name == "starter":
            listed = [(item.item_id, item.scenario, item.subscenario) for item in tinyops.load_bank(name).items]
            items = pd.DataFrame(listed, columns=["item_id", "scenario", "subscenario"])
            return cls(tinyops.read_responses(ROOT / "benchmarks/starter/responses.parquet"), items)
        folder = SHARED / "data/matrices" / name
        items = pd.read_json(folder / "items.jsonl", lines=True)[["item_id", "scenario", "subscenario"]]
        table = tinyops.read_responses(folder / "responses.parquet")
        return cls(table.dropna(subset=items.item_id).reset_index(drop=True), items)

    @cached_property
    def scores(self) -> np.ndarray:
        return self.table[self.items.item_id].to_numpy()

    def fit(self, rows: Sequence[int], **options: object) -> Bank:
        return tinyops.fit_bank(self.table.iloc[rows], self.items, **options, weighting="subscenario")

    def folds(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Reference rows and held-out rows, by run or else by publisher."""
        groups = self.table.model.map(lambda name: re.split("/" if "/" in name else "[-_]", name)[0].lower())
        names = np.random.default_rng(0).permutation(sorted(set(groups)))
        fold = groups.map({name: number % 4 for number, name in enumerate(names)}).to_numpy()
        for held in range(4):
            yield np.flatnonzero(fold != held), np.flatnonzero(fold == held)

    def frontier(self) -> tuple[np.ndarray, np.ndarray]:
        """The weaker half, and the strongest 30%."""
        order = self.scores.mean(axis=1).argsort(kind="stable")
        return order[: len(order) // 2], order[len(order) * 7 // 10 :]


def replay(bank: Bank, row: np.ndarray, audit: int = 0, seed: int = 0) -> Result:
    return tinyops.measure(bank, lambda ids: row[[bank.column_of[item] for item in ids]], audit, int(seed))


def error(bank: Bank, row: np.ndarray, result: Result) -> float:
    """Of a bank with one scenario."""
    return abs(result.mean.score - bank.weights @ row)
