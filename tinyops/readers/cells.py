"""A table's cells are interpreted here as names, ids and scores, however they were typed."""

import re
import unicodedata
from typing import Any

import numpy as np
import pandas as pd

SCORE_RULE = "A score is a number from 0 to 1, true or false, or empty."

_MISSING = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "none")
_WORDS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0} | dict.fromkeys(_MISSING, np.nan)
_ROUNDING = 1e-6
_INVISIBLE = re.compile(r"\x1b\[[\d;]*m|[\0\u00ad\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]")
"""This matches colour codes, padding, soft hyphens, zero-width spaces and marks of direction."""


def is_empty(cell: Any) -> bool:
    return cell is None or (pd.api.types.is_scalar(cell) and bool(pd.isna(cell)))


def as_label(cell: Any) -> str:
    """Return a cell as a name or an id. 7.0 becomes "7", since one empty cell turns whole numbers into floats."""
    if isinstance(cell, float) and cell.is_integer():
        cell = int(cell)
    return cell.strip() if isinstance(cell, str) else "" if is_empty(cell) else str(cell)


def canonical_name(name: str) -> str:
    """Return one spelling for names that look the same: with plain spaces and hyphens, and no invisible characters."""
    name = unicodedata.normalize("NFC", _INVISIBLE.sub("", name)).replace("\u2010", "-").replace("\u2011", "-")
    return " ".join(name.split())


def as_labels(cells: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Return an integer code for each cell, and the label of each code in order of appearance."""
    codes, distinct = pd.factorize(_hashable(cells.to_numpy()) if cells.dtype == object else cells, False, False)
    merged, labels = pd.factorize(np.array([as_label(cell) for cell in distinct], dtype=object))
    return merged[codes], list(labels)


def fold_case(header: str) -> str:
    """Return a header without case or separators, so that `Item ID`, `item-id` and `itemId` are equal."""
    return re.sub(r"[\s_.-]+", "", header.casefold())


def as_scores(cells: pd.DataFrame) -> np.ndarray:
    """Return the cells as floats, with NaN where one is empty and infinity where one holds no valid score."""
    if all(pd.api.types.is_numeric_dtype(dtype) for dtype in set(cells.dtypes)):
        scores = cells.to_numpy(dtype=float, na_value=np.nan)
    else:
        # A matrix has millions of cells but few distinct ones. Empty cells get the code -1, which is the last entry.
        codes, distinct = pd.factorize(_hashable(cells.to_numpy(dtype=object).ravel()))
        scores = np.array([*map(as_number, distinct), np.nan])[codes].reshape(cells.shape)
    if (outside := (scores < 0) | (scores > 1)).any():
        scores = np.where(outside & differ(scores, scores.clip(0, 1)), np.inf, scores.clip(0, 1))
    return scores


def as_number(cell: object) -> float:
    """Return a cell's number, which may be a percentage or a yes or no. NaN means empty, and infinity unreadable."""
    text = str(cell).strip().lower()
    if text in _WORDS:
        return _WORDS[text]
    try:
        # A score never has thousands, so a comma is a decimal comma.
        return float(text.removesuffix("%").replace(",", ".")) / (100 if text.endswith("%") else 1)
    except ValueError:
        return np.inf


def differ(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return a mask of where both arrays have a score, and the two are further apart than rounding explains."""
    return np.abs(first - second) > _ROUNDING


def _hashable(cells: np.ndarray) -> np.ndarray:
    """Return the cells with lists and objects turned into text, so that pandas can factorise them."""
    if pd.api.types.infer_dtype(cells) not in ("mixed", "mixed-integer"):
        return cells
    return np.array([cell if cell is None or np.isscalar(cell) else str(cell) for cell in cells], dtype=object)
