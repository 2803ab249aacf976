"""Real response matrices, replayed as models."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from tinyops.bank.bank import Bank
from tinyops.records import Ask

HERE = Path(__file__).parent
MATRICES = Path(os.getenv("TINYOPS_SHARED", HERE.parents[2] / "shared")) / "data" / "matrices"


def read_matrix(name: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Scores by model and item, and the items without their text."""
    items = pd.read_json(MATRICES / name / "items.jsonl", lines=True)[["item_id", "scenario", "subscenario"]]
    return pd.read_parquet(MATRICES / name / "responses.parquet").set_index("model")[items.item_id].astype(float), items


def replay(bank: Bank, scores: np.ndarray) -> Ask:
    def ask(ids: Sequence[str]) -> list[float]:
        return scores[[bank.column_of[item] for item in ids]].tolist()

    return ask
