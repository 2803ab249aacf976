"""A file of rows in any supported format is opened as a `Table`, whose headers have been checked."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow.parquet as pq

from tinyops.errors import InputError
from tinyops.readers.cells import as_label, as_labels, fold_case
from tinyops.readers.files import json_lines, read_json, reading
from tinyops.readers.grids import read_delimited, read_workbook

Source = str | Path | pd.DataFrame
JSON_LINES = (".jsonl", ".jsonlines", ".ndjson")

_UNNAMED = re.compile(r"|Unnamed: \d+|__index_level_\d+__|\.\.\.\d+")
_GRIDS = {".csv": read_delimited, ".tsv": read_delimited, ".txt": read_delimited, ".xlsx": read_workbook}
SUFFIXES = (*_GRIDS, ".parquet", *JSON_LINES, ".json")


class Table:
    """A table reads its columns only when they are asked for, so that a large Parquet file is never in memory twice."""

    def __init__(
        self,
        name: str,
        headers: Iterable[object],
        numbers: Sequence[int],
        read: Callable[[list[int]], pd.DataFrame],
        unit: str = "row",
    ) -> None:
        self.name, self._numbers, self._read, self._unit = name, numbers, read, unit
        self._positions: dict[str, int] = {}
        self.row_names: pd.Series | None = None
        """The unnamed first column that R and pandas write, unless it only counts the rows."""
        for position, header in enumerate(map(as_label, headers)):
            if header in self._positions:
                raise InputError(f"{name} has the column {header!r} twice. Remove or rename one.")
            if not _UNNAMED.fullmatch(header):
                self._positions[header] = position
                continue
            cells = read([position]).iloc[:, 0]
            if any(as_labels(cells)[1]) and self._positions and not header.startswith("__"):
                raise InputError(f"{name}: column {position + 1} has cells but no header. Name it or remove it.")
            self._name_rows(cells)
        self.headers = list(self._positions)
        self._folded = [fold_case(header) for header in self.headers]

    def __len__(self) -> int:
        return len(self._numbers)

    def use_as_row_names(self, header: str) -> None:
        """Treat a column as one without a header, which names or counts the rows."""
        self._name_rows(self.column(header))
        position = self.headers.index(header)
        del self._positions[header], self.headers[position], self._folded[position]

    def _name_rows(self, cells: pd.Series) -> None:
        if not all(label.isdigit() and label == str(int(label)) for label in as_labels(cells)[1] if label):
            self.row_names = cells

    def place(self, row: int) -> str:
        return f"{self.name}, {self._unit} {self._numbers[row]}"

    def find(self, *names: str) -> str | None:
        """Return the header for the first of `names` that the table has, in whichever letter case and spacing."""
        for wanted in map(fold_case, names):
            found = [header for header, plain in zip(self.headers, self._folded, strict=True) if plain == wanted]
            if len(found) > 1:
                raise InputError(f"{self.name} has both columns {found[0]!r} and {found[1]!r}. Remove or rename one.")
            if found:
                return found[0]
        return None

    def columns(self, headers: Sequence[str]) -> pd.DataFrame:
        return self._read([self._positions[header] for header in headers])

    def column(self, header: str) -> pd.Series:
        return self.columns([header]).iloc[:, 0]

    def missing_column(self, column: str, remedy: str) -> InputError:
        """Return the error for a column that the table lacks, which lists the columns that it has."""
        found = ", ".join(repr(header[:40]) for header in self.headers[:8]) + (", ..." if self.headers[8:] else "")
        return InputError(f"{self.name} has no {column!r} column among: {found}. {remedy}")


def read_table(source: Source, known: Collection[str]) -> Table:
    """Open a file or a data frame as a table. The `known` column names tell a header from a title above it.

    Text formats give text cells, so that an id like `007` stays whole.
    """
    if isinstance(source, pd.DataFrame):
        return _from_frame("The table", _with_index(source).set_axis(range(1, len(source) + 1)))
    if not isinstance(source, str | Path):
        raise InputError(f"A {type(source).__name__} is not a table. Give a path or a data frame.")
    path = Path(source)
    suffix = path.suffix.lower()
    with reading(path):
        if suffix in _GRIDS:
            return _from_frame(str(path), _GRIDS[suffix](path, {fold_case(name) for name in known}))
        if suffix in JSON_LINES:
            return _from_records(str(path), json_lines(path, object_pairs_hook=_without_conflicts), "line")
        if suffix == ".json":
            records = read_json(path, object_pairs_hook=_without_conflicts)
            return _from_records(str(path), enumerate(records if isinstance(records, list) else [records], 1), "entry")
        if suffix == ".parquet":
            return _from_parquet(path)
    raise InputError(f"Cannot read {path}: a table's name ends in one of {', '.join(SUFFIXES)}. Save it so.")


def _from_records(name: str, records: Iterable[tuple[int, dict[str, Any]]], unit: str) -> Table:
    rows = {number: _flattened(record) for number, record in records}
    return _from_frame(name, pd.DataFrame(list(rows.values()), index=list(rows), dtype=object), unit)


def _flattened(record: dict[str, Any]) -> dict[str, Any]:
    """Return a py-irt record, which nests a model's scores, as a flat row. Other records stay as they are."""
    if record.keys() >= {"subject_id", "responses"} and isinstance(record["responses"], dict):
        return {"model": record["subject_id"], **record["responses"]}
    return record


def _without_conflicts(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Build a JSON object, and refuse a key that is repeated with another value."""
    record = dict(pairs)
    if len(record) < len(pairs):
        for key, value in pairs:
            if record[key] is not value and record[key] != value:
                raise ValueError(f"the key {key!r} has two different values")
    return record


def _with_index(frame: pd.DataFrame) -> pd.DataFrame:
    """Return the frame with its index as leading columns, unless the index only counts the rows."""
    if frame.index.names == [None] and pd.api.types.is_integer_dtype(frame.index):
        return frame
    index = frame.index.to_frame(index=False).set_axis([name or "" for name in frame.index.names], axis=1)
    index = index.drop(columns=[name for name in index if name in frame])
    return pd.concat([index, frame.reset_index(drop=True)], axis=1)


def _from_frame(name: str, frame: pd.DataFrame, unit: str = "row") -> Table:
    return Table(name, frame.columns, list(frame.index), lambda positions: frame.iloc[:, positions], unit)


def _from_parquet(path: Path) -> Table:
    file = pq.ParquetFile(path)
    names = file.schema_arrow.names

    def read(positions: list[int]) -> pd.DataFrame:
        chosen = [names[position] for position in positions]
        with reading(path):
            return file.read(chosen).select(chosen).replace_schema_metadata().to_pandas()

    return Table(str(path), names, range(1, file.metadata.num_rows + 1), read)
