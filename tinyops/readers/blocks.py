"""Scores from every source are brought into one shape, a `Block`, so that several sources can be joined."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from tinyops.errors import InputError
from tinyops.readers.cells import canonical_name, differ
from tinyops.readers.limits import check_matrix

LABELS = ("model", "date", "run", "step", "source", "protocol")
"""These columns describe a model. `run` and `step` mark the checkpoints of one training run, and `source` and
`protocol` say who evaluated it and how."""
ONLY_TRIAL = "1"

_REMEDY = "Remove one, or tell them apart by the model's name or a `trial` column."


@dataclass(frozen=True)
class Block:
    """A block is a matrix of scores, with a row per model and trial and a column per item."""

    rows: pd.DataFrame
    """The columns `model`, `trial`, `place` (where the row came from, for messages) and any other `LABELS`."""
    item_ids: list[str]
    scores: np.ndarray  # (rows, items), NaN where there is no answer


def from_entries(
    name: str,
    rows: pd.DataFrame,
    item_ids: list[str],
    at: tuple[np.ndarray, np.ndarray],
    scores: np.ndarray,
    place: Callable[[int], str],
) -> Block:
    """Build a block from single scores. `at` gives their rows and columns, and `place` says where one came from."""
    check_matrix(name, len(rows), len(item_ids))
    matrix = np.full((len(rows), len(item_ids)), np.nan)
    given = ~np.isnan(scores)
    matrix[at[0][given], at[1][given]] = scores[given]
    if len(clashes := np.flatnonzero(differ(matrix[at], scores))):
        first = clashes[0]
        row, column = at[0][first], at[1][first]
        second = np.flatnonzero((at[0] == row) & (at[1] == column) & differ(scores, scores[first]))[0]
        raise _conflict(rows.model.iloc[row], item_ids[column], *map(place, sorted((int(first), int(second)))))
    return Block(rows, item_ids, matrix)


def join(blocks: Sequence[Block]) -> Block:
    """Merge blocks into one with a row per model and trial. Two different scores for the same cell are an error."""
    rows = pd.concat([block.rows for block in blocks], ignore_index=True)
    for label in rows.columns.intersection(["model", "trial", "run"]):
        rows[label] = rows[label].map(lambda name: canonical_name(name) if isinstance(name, str) else name)
    grouped = rows.groupby(["model", "trial"], sort=False)
    if len(blocks) == 1 and grouped.ngroups == len(rows):
        return replace(blocks[0], rows=rows)
    item_ids = pd.Index(list(dict.fromkeys(item_id for block in blocks for item_id in block.item_ids)))
    check_matrix("The table of all responses", grouped.ngroups, len(item_ids))
    matrix = np.full((grouped.ngroups, len(item_ids)), np.nan)
    parts: list[tuple[np.ndarray, np.ndarray]] = []  # each row's columns and scores
    for block in blocks:
        columns = item_ids.get_indexer(pd.Index(block.item_ids))
        parts += [(columns, scores) for scores in block.scores]
    targets = grouped.ngroup().to_numpy()
    for row, (columns, scores) in enumerate(parts):
        known = matrix[targets[row], columns]
        if len(clashes := columns[differ(known, scores)]):
            same_model = np.flatnonzero(targets == targets[row])
            earlier = next(one for one in same_model if clashes[0] in parts[one][0][~np.isnan(parts[one][1])])
            raise _conflict(rows.model[row], item_ids[clashes[0]], rows.place[earlier], rows.place[row])
        matrix[targets[row], columns] = np.where(np.isnan(known), scores, known)
    return Block(grouped.first().reset_index(), list(item_ids), matrix)


def average_trials(block: Block) -> Block:
    """Return a block with one row per model, which holds the mean of its trials."""
    if block.rows.model.is_unique:
        return block
    scores = pd.DataFrame(block.scores, copy=False).groupby(block.rows.model.to_numpy(), sort=False).mean()
    return Block(block.rows.groupby("model", sort=False).first().reset_index(), block.item_ids, scores.to_numpy())


def _conflict(model: str, item_id: str, first: str, second: str) -> InputError:
    return InputError(f"{first} and {second} give {model!r} different scores on item {item_id!r}. {_REMEDY}")
