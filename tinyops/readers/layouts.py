"""A table of scores is either wide, with a column per item, or long, with a row per score. Both become a `Block`."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from tinyops import progress
from tinyops.errors import InputError
from tinyops.readers.blocks import ONLY_TRIAL, Block, from_entries
from tinyops.readers.cells import SCORE_RULE, as_label, as_labels, as_number, as_scores, fold_case
from tinyops.readers.dates import as_dates
from tinyops.readers.limits import check_limit, check_matrix
from tinyops.readers.matching import Document, Matcher
from tinyops.readers.tables import Source, Table, read_table

_LABELS = {
    "model": ("model", "model_name", "model_id", "subject_id"),
    "trial": ("trial",),
    "date": ("date",),
    "run": ("run",),
    "step": ("step",),
    "source": ("source",),
    "protocol": ("protocol",),
}
_ITEM = ("item_id", "item", "question_id")
_SCORE = ("score", "correct", "is_correct")
_SUMMARIES = {"total", "sum", "average", "avg", "mean", "accuracy", "score"}
_ROW_NAMES = re.compile(r"(?i)X(\.\d+)?|V1|Row\.names|rowname|rn|index|level_0")
"""R and pandas give these names to an unnamed first column, or to a column made of the rows' names."""
_COLUMNS_AT_ONCE = 1000


def read_layout(source: Source, matcher: Matcher, metrics: Sequence[str]) -> Block:
    """Read a table of scores, and tell from its headers whether it is wide or long."""
    table = read_table(source, [*(name for names in _LABELS.values() for name in names), *_ITEM, *_SCORE])
    if not len(table) or not table.headers:
        raise InputError(f"{table.name} holds no scores. Check that it is the right file.")
    check_limit(table.name, len(table), "scores")
    for made_up in list(filter(_ROW_NAMES.fullmatch, table.headers)):
        if _names_rows(table, made_up, matcher):
            table.use_as_row_names(made_up)
    headers = {label: header for label, names in _LABELS.items() if (header := table.find(*names))}
    labels = {label: table.column(header) for label, header in headers.items()}
    item, score = table.find(*_ITEM, "question"), table.find(*metrics, *_SCORE)
    if item and not score:
        raise table.missing_column("score", "Name the column of scores so, or choose it with --metric.")
    if item and score:
        return _read_long(table, labels, table.column(item), item == table.find("question"), score, matcher)
    if score and set(table.headers) <= {score, *headers.values()}:
        if table.row_names is None:
            raise table.missing_column("item_id", "Say which item each score is for.")
        return _read_long(table, labels, table.row_names, False, score, matcher)
    if "model" not in labels and table.row_names is not None:
        labels["model"] = table.row_names
    if "model" not in labels and "trial" not in labels and len(table) > 1:
        raise table.missing_column("model", "It needs that and a column per item, or the columns item_id and score.")
    return _read_wide(table, labels, [name for name in table.headers if name not in headers.values()], matcher)


def _names_rows(table: Table, header: str, matcher: Matcher) -> bool:
    """Return whether a column holds the rows' names or numbers, and not the scores of an item with such an id."""
    if matcher.items is not None and header in matcher.items:
        return False
    cells = table.column(header)
    scores, labels = as_scores(cells.to_frame()), [label for label in as_labels(cells)[1] if label]
    if not np.isfinite(scores).any():
        return bool(np.isinf(scores).any())
    # Row numbers stand first and never repeat. A 0 or a 1 alone is more likely a score.
    counts = header == table.headers[0] and len(labels) == cells.count() and all(map(str.isdecimal, labels))
    return counts and bool(np.isinf(scores).any())


def _read_wide(table: Table, labels: dict[str, pd.Series], headers: list[str], matcher: Matcher) -> Block:
    check_matrix(table.name, len(table), len(headers))
    models = [as_label(cell) for cell in labels.get("model", [""] * len(table))]
    totals = [model for model in models if fold_case(model) in _SUMMARIES]
    rows = np.flatnonzero(~np.isin(models, totals))
    scores = np.empty((len(rows), len(headers)), order="F")
    read: list[str] = []
    for start in range(0, len(headers), _COLUMNS_AT_ONCE):
        part = headers[start : start + _COLUMNS_AT_ONCE]
        cells = table.columns(part).set_axis(part, axis=1)
        cells = cells if len(rows) == len(table) else cells.iloc[rows]
        values = as_scores(cells)
        scored = np.isfinite(values).any(axis=0)
        kept = [n for n, name in enumerate(part) if not _is_note(name, cells, scored[n], matcher)]
        values = values if len(kept) == len(part) else values[:, kept]
        _check_scores(table, rows, cells, [part[n] for n in kept], values)
        scores[:, len(read) : len(read) + len(kept)] = values
        read += [part[n] for n in kept]
    if not read:
        found = f"its column {headers[0]!r} has none. {SCORE_RULE}" if headers else "it needs a column per item."
        raise InputError(f"{table.name} holds no scores: {found}")
    if left_out := [*sorted(set(headers) - set(read)), *totals]:
        progress.log.warning("%s: notes and totals are left out: %s.", table.name, ", ".join(map(repr, left_out[:8])))
    scores = scores[:, : len(read)]
    # A row with no score at all is a blank line, a note below the table, or a model that was never run.
    answered = ~np.isnan(scores).all(axis=1)
    described = _rows(table, labels, rows[answered], merge=False)[1]
    return Block(described, _item_ids(table, read, matcher), scores if answered.all() else scores[answered])


def _is_note(header: str, cells: pd.DataFrame, has_scores: bool, matcher: Matcher) -> bool:
    """Return whether a column holds totals or only words, and is not known to be an item."""
    if matcher.items is not None and matcher.by_id(header):
        return False
    if has_scores or fold_case(header) in _SUMMARIES:
        return fold_case(header) in _SUMMARIES
    numbers = np.array([as_number(cell) for cell in as_labels(cells[header])[1]])
    return not np.isfinite(numbers).any() and (matcher.items is not None or bool(np.isinf(numbers).any()))


def _item_ids(table: Table, headers: list[str], matcher: Matcher) -> list[str]:
    item_ids: dict[str, str] = {}
    for header in headers:
        if (item_id := matcher.by_id(header)) is None:
            raise _unknown(f"{table.name}: the column", [name for name in headers if matcher.by_id(name) is None])
        if item_ids.setdefault(item_id, header) != header:
            raise InputError(f"{table.name} has both columns {item_ids[item_id]!r} and {header!r}. Remove one.")
    return list(item_ids)


def _read_long(
    table: Table, labels: dict[str, pd.Series], items: pd.Series, by_text: bool, score: str, matcher: Matcher
) -> Block:
    cells = table.column(score).to_frame(score)
    scores = as_scores(cells)[:, 0]
    _check_scores(table, np.arange(len(table)), cells, [score], scores[:, None])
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
    return from_entries(table.name, rows, list(item_ids), at, scores[kept], lambda entry: table.place(int(kept[entry])))


def _check_scores(table: Table, rows: np.ndarray, cells: pd.DataFrame, headers: list[str], scores: np.ndarray) -> None:
    if (bad := np.isinf(scores)).any():
        row, column = np.argwhere(bad)[0]
        cell = str(cells[headers[column]].iloc[row])[:60]
        raise InputError(f"{table.place(rows[row])}, column {headers[column]!r} holds {cell!r}. {SCORE_RULE}")


def _rows(table: Table, labels: dict[str, pd.Series], kept: np.ndarray, merge: bool) -> tuple[np.ndarray, pd.DataFrame]:
    """Return the block's row for each `kept` row of the table, and the labels of the block's rows.

    With `merge`, rows of the same model and trial become one.
    """
    if not len(kept):
        raise InputError(f"{table.name} holds no scores: every cell for one is empty. Check that it is the right file.")
    coded = {label: as_labels(cells.iloc[kept]) for label, cells in labels.items()}
    codes = np.arange(len(kept))
    if merge:
        codes = np.zeros(len(kept), dtype=np.int64)
        for label_codes, names in (coded[label] for label in ("model", "trial") if label in coded):
            codes = pd.factorize(codes * len(names) + label_codes)[0]
    first = np.unique(codes, return_index=True)[1]
    places = [table.place(row) for row in kept[first]]
    rows: dict[str, object] = {"model": Path(table.name).stem, "trial": ONLY_TRIAL, "place": places}
    for label, (label_codes, names) in coded.items():
        if label in ("source", "protocol") and (label_codes != label_codes[first][codes]).any():
            continue  # it varies within a model, so it is about the items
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
