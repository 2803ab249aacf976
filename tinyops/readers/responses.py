"""Tables of models by items."""

import numpy as np
import pandas as pd

from tinyops.errors import InputError
from tinyops.readers.tables import Source, describe, read_table, with_known_headers

LABELS = ("model", "date", "run", "step")
"""Columns that describe a model. `run` and `step` mark checkpoints of one training run."""

_WORDS = {"true": 1.0, "false": 0.0} | dict.fromkeys(("", "na", "n/a", "#n/a", "nan", "null", "none"), np.nan)


def read_responses(source: Source, *more: Source) -> pd.DataFrame:
    """One row per model: `model`, optionally `date`, `run` and `step`, then a score in [0, 1] or NaN per item.

    Several sources are joined by model and item.
    """
    tables = [_read_wide(part) for part in (source, *more)]
    table = tables[0] if len(tables) == 1 and tables[0].model.is_unique else _join(pd.concat(tables))
    labels = [name for name in LABELS if name in table]
    return table[[*labels, *table.columns.drop(labels)]].reset_index(drop=True)


def _read_wide(source: Source) -> pd.DataFrame:
    table = with_known_headers(read_table(source), set(LABELS))
    if "model" not in table:
        raise InputError(f"{describe(source)} has no 'model' column. It needs that, then a column for each item.")
    labels = table[[name for name in LABELS if name in table]].copy()
    cells = table.drop(columns=labels.columns)
    if cells.empty:
        raise InputError(f"{describe(source)} holds no scores. It needs a row per model and a column per item.")
    if labels.model.isna().any():
        raise InputError(f"{describe(source)} has a row of scores with no model name. Name it or remove it.")
    labels["model"] = labels.model.astype(str).str.strip()

    scores = _as_numbers(cells)
    if (bad := (scores < 0) | (scores > 1)).any():
        row, column = np.argwhere(bad)[0]
        raise InputError(
            f"{describe(source)}: the score of {labels.model.iloc[row]!r} on item {cells.columns[column]!r} is "
            f"{str(cells.iloc[row, column])!r}. A score is a number from 0 to 1, or empty."
        )
    return pd.concat([labels, pd.DataFrame(scores, index=cells.index, columns=cells.columns, copy=False)], axis=1)


def _as_numbers(cells: pd.DataFrame) -> np.ndarray:
    """The cells as floats, with infinity where one holds no number."""
    if all(pd.api.types.is_numeric_dtype(dtype) for dtype in set(cells.dtypes)):
        return cells.to_numpy(dtype=float, na_value=np.nan)
    # A matrix has millions of cells but few distinct ones. Empty cells get the code -1, which is the last entry.
    codes, distinct = pd.factorize(cells.to_numpy(dtype=object).ravel())
    return np.array([*map(_as_number, distinct), np.nan])[codes].reshape(cells.shape)


def _as_number(cell: object) -> float:
    text = str(cell).strip().lower()
    try:
        # A score never has thousands, so a comma is a decimal comma.
        return _WORDS[text] if text in _WORDS else float(text.replace(",", "."))
    except ValueError:
        return np.inf


def _join(rows: pd.DataFrame) -> pd.DataFrame:
    """Merge the rows of each model, which must agree wherever two have a score."""
    by_model = rows.drop(columns=list(LABELS), errors="ignore").groupby(rows.model.to_numpy(), sort=False)
    conflicts = by_model.max() > by_model.min()
    if conflicts.any(axis=None):
        row, column = np.argwhere(conflicts.to_numpy())[0]
        raise InputError(
            f"The model {conflicts.index[row]!r} has two different scores for item {conflicts.columns[column]!r}. "
            "Remove one, or give the rows different model names."
        )
    return rows.copy().groupby("model", sort=False).first().copy().reset_index()
