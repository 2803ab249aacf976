"""Wide tables (a column per item) and long ones (a row per score)."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from tinyops.errors import InputError
from tinyops.readers.blocks import ONLY_TRIAL, Block, from_entries
from tinyops.readers.cells import SCORE_RULE, as_labels, as_number, as_scores
from tinyops.readers.dates import as_dates
from tinyops.readers.limits import check_matrix
from tinyops.readers.matching import Document, Matcher
from tinyops.readers.tables import Source, Table, read_table

_LABELS = {
    "model": ("model", "model_name", "model_id", "subject_id"),
    "trial": ("trial",),
    "date": ("date",),
    "run": ("run",),
    "step": ("step",),
}
_ITEM = ("item_id", "item", "question_id")
_SCORE = ("score", "correct", "is_correct")
_COLUMNS_AT_ONCE = 1000


def read_layout(source: Source, matcher: Matcher, metrics: Sequence[str]) -> Block:
    table = read_table(source, [*(name for names in _LABELS.values() for name in names), *_ITEM, *_SCORE])
    if not len(table) or not table.headers:
        raise InputError(f"{table.name} holds no scores. Check that it is the right file.")
    headers = {label: header for label, names in _LABELS.items() if (header := table.find(*names))}
    labels = {label: table.column(header) for label, header in headers.items()}
    item, score = table.find(*_ITEM, "question"), table.find(*metrics, *_SCORE)
    if item and not score:
        raise table.lacks("score", "Name the column of scores so, or choose it with --metric.")
    if item and score:
        return _read_long(table, labels, table.column(item), item == table.find("question"), score, matcher)
    if score and set(table.headers) <= {score, *headers.values()}:
        if table.row_names is None:
            raise table.lacks("item_id", "Say which item each score is for.")
        return _read_long(table, labels, table.row_names, False, score, matcher)
    if "model" not in labels and table.row_names is not None:
        labels["model"] = table.row_names
    if "model" not in labels and "trial" not in labels and len(table) > 1:
        raise table.lacks("model", "It needs that and a column per item, or the columns item_id and score.")
    return _read_wide(table, labels, [name for name in table.headers if name not in headers.values()], matcher)


def _read_wide(table: Table, labels: dict[str, pd.Series], headers: list[str], matcher: Matcher) -> Block:
    if not headers:
        raise InputError(f"{table.name} holds no scores. It needs a column per item.")
    check_matrix(table.name, len(table), len(headers))
    item_ids: dict[str, str] = {}
    for header in headers:
        if (item_id := matcher.by_id(header)) is None:
            raise _unknown(f"{table.name}: the column", [name for name in headers if matcher.by_id(name) is None])
        if item_ids.setdefault(item_id, header) != header:
            raise InputError(f"{table.name} has both columns {item_ids[item_id]!r} and {header!r}. Remove one.")
    scores = np.empty((len(table), len(headers)), order="F")
    for start in range(0, len(headers), _COLUMNS_AT_ONCE):
        part = slice(start, start + _COLUMNS_AT_ONCE)
        scores[:, part] = _scores(table, headers[part])
    # A row with no score at all is a blank line, a note below the table, or a model that was never run.
    kept = np.flatnonzero(~np.isnan(scores).all(axis=1))
    codes, rows = _rows(table, labels, kept, merge=False)
    return Block(rows, list(item_ids), scores if len(codes) == len(scores) else scores[kept])


def _read_long(
    table: Table, labels: dict[str, pd.Series], items: pd.Series, by_text: bool, score: str, matcher: Matcher
) -> Block:
    scores = _scores(table, [score])[:, 0]
    kept = np.flatnonzero(~np.isnan(scores))
    row_codes, rows = _rows(table, labels, kept, merge=True)
    codes, names = as_labels(items.iloc[kept])
    if "" in names:
        raise InputError(f"{table.place(kept[codes == names.index('')][0])} has a score but no item. Name it.")
    if by_text:
        documents = [Document.of(number, {"question": name}) for number, name in enumerate(names)]
        found = list(map(matcher.match(Path(table.name).stem, documents).get, documents))
    else:
        found = list(map(matcher.by_id, names))
    if None in found:
        unknown = [name for name, item_id in zip(names, found, strict=True) if item_id is None]
        raise _unknown(f"{table.place(kept[codes == found.index(None)][0])}:", unknown)
    columns, item_ids = pd.factorize(np.array(found, dtype=object))
    at = (row_codes, columns[codes])
    return from_entries(table.name, rows, list(item_ids), at, scores[kept], lambda entry: table.place(kept[entry]))


def _scores(table: Table, headers: list[str]) -> np.ndarray:
    cells = table.columns(headers)
    scores = as_scores(cells)
    if (bad := np.isinf(scores)).any():
        row, column = np.argwhere(bad)[0]
        cell = str(cells.iloc[row, column])[:60]
        raise InputError(f"{table.place(row)}, column {headers[column]!r} holds {cell!r}. {SCORE_RULE}")
    return scores


def _rows(table: Table, labels: dict[str, pd.Series], kept: np.ndarray, merge: bool) -> tuple[np.ndarray, pd.DataFrame]:
    """The block's rows, and the one of them for each `kept` row of the table."""
    if not len(kept):
        raise InputError(f"{table.name} holds no scores: every cell for one is empty. Check that it is the right file.")
    coded = {label: as_labels(cells.iloc[kept]) for label, cells in labels.items()}
    codes = np.arange(len(kept))
    if merge:
        codes = np.zeros(len(kept), dtype=np.int64)
        for label_codes, names in coded.values():
            codes = pd.factorize(codes * len(names) + label_codes)[0]
    first = np.unique(codes, return_index=True)[1]
    places = [table.place(row) for row in kept[first]]
    rows: dict[str, object] = {"model": Path(table.name).stem, "trial": ONLY_TRIAL, "place": places}
    for label, (label_codes, names) in coded.items():
        texts = [names[code] for code in label_codes[first]]
        if label in ("model", "trial") and "" in texts:
            raise InputError(f"{places[texts.index('')]} has a score but no {label}. Fill it in, or remove the row.")
        if label == "date":
            rows[label] = as_dates(texts, places)
        else:
            rows[label] = _steps(texts, places) if label == "step" else [text or None for text in texts]
    return codes, pd.DataFrame(rows)


def _steps(texts: list[str], places: list[str]) -> pd.Series:
    for text, place in zip(texts, places, strict=True):
        if not text.isdecimal() and not np.isnan(as_number(text)):
            raise InputError(f"{place}: the step {text!r} is not a whole number. Write it in digits alone.")
    return pd.Series([int(text) if text.isdecimal() else np.nan for text in texts])


def _unknown(place: str, names: list[str]) -> InputError:
    others = f", nor are {len(names) - 1} more" if names[1:] else ""
    return InputError(
        f"{place} {names[0][:80]!r} is not one of the items{others}. "
        "Check that the responses are for these items, or remove the others."
    )
