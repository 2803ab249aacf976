"""CSV, TSV and xlsx files are read as grids of text, whose header may stand below a title."""

import csv
import warnings
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tinyops.errors import InputError
from tinyops.readers.cells import as_label, fold_case
from tinyops.readers.files import ENCODING, open_zip
from tinyops.readers.limits import LIMITS, check_limit

TOP_ROWS = 20
"""The header is looked for in this many rows."""
Row = list[str]


def read_delimited(path: Path, known: Collection[str]) -> pd.DataFrame:
    """Read a text table, with the delimiter that gives the header with the most `known` column names."""
    csv.field_size_limit(max(csv.field_size_limit(), 2 * LIMITS["characters"]))
    with path.open(encoding=ENCODING) as file:
        top = list(islice(file, TOP_ROWS))
        found = {mark: _find_header(csv.reader(top, delimiter=mark, skipinitialspace=True), known) for mark in ",;\t|"}
        delimiter = max(found, key=lambda mark: _delimiter_rank(path, mark, *found[mark][0]))
        position = found[delimiter][1]
        # Only where the header is typed as `a, b` are such spaces no part of a cell.
        spaced = f"{delimiter} " in "".join(top[position : position + 1])
        rows = csv.reader(chain(top, file), delimiter=delimiter, skipinitialspace=spaced, strict=not spaced)
        try:
            return _frame(path, rows, position)
        except csv.Error as error:
            raise InputError(f"{path}, line {rows.line_num}: {error}. Check the quotation marks up to it.") from error


def read_workbook(path: Path, known: Collection[str]) -> pd.DataFrame:
    """Read the sheet of an xlsx file whose header has the most `known` column names."""
    from openpyxl import load_workbook

    open_zip(path).close()
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):  # about styles, which do not matter here
        sheets = load_workbook(file, read_only=True, data_only=True).worksheets
        found = {sheet: _find_header(islice(_sheet_rows(sheet), TOP_ROWS), known) for sheet in sheets}
        most = max(rank[0] for rank, _ in found.values())
        best = [sheet for sheet, (rank, _) in found.items() if rank[0] == most and rank[1]] or sheets[:1]
        if len(best) > 1:
            names = ", ".join(repr(sheet.title) for sheet in best)
            raise InputError(f"{path} has a table on each of the sheets {names}. Save one as a file of its own.")
        return _frame(path, _sheet_rows(best[0]), found[best[0]][1])


def _delimiter_rank(path: Path, delimiter: str, names: int, cells: int) -> tuple[int, bool, int]:
    """Rank a delimiter by the header that it gives. Commas in a TSV file's names may split it into more cells."""
    return names, delimiter == "\t" and path.suffix.lower() == ".tsv" and cells > 1, cells


def _sheet_rows(sheet: Any) -> Iterator[Row]:
    sheet.reset_dimensions()  # the size that a file states is often wrong
    for row in sheet.iter_rows(values_only=True):
        yield [cell if isinstance(cell, str) else as_label(cell) for cell in row]


def _find_header(rows: Iterable[Row], known: Collection[str]) -> tuple[tuple[int, int], int]:
    """Return the rank and the position of the likeliest header. Rows rank by their known names, then their width."""
    ranks = []
    for row in rows:
        filled = [column for column, cell in enumerate(row) if cell.strip()]
        names = len({fold_case(cell) for cell in set(row)}.intersection(known))
        ranks.append((names, filled[-1] + 1 if filled else 0))
    best = max(ranks, default=(0, 0))
    return best, ranks.index(best) if ranks else 0


def _frame(path: Path, rows: Iterator[Row], position: int) -> pd.DataFrame:
    """Return the rows below the header as text or None, indexed by the row numbers that a spreadsheet shows."""
    header = next(islice(rows, position, None), [])
    width = len(header) + 1  # R's write.table puts no header above its row names
    cells: list[str | None] = []
    numbers, longer = [], []
    shared: dict[str, Any] = {"": None}  # equal cells share one string, which is most of a matrix's memory
    for number, row in enumerate(rows, start=position + 2):
        if row == header or not any(map(str.strip, row)):
            continue
        if any(map(str.strip, row[width:])):
            raise _too_long(path, number)
        if len(row) >= width:
            longer.append(number)
        row = row[:width] + [""] * (width - len(row))
        cells.extend(map(shared.setdefault, row, row, strict=True))
        numbers.append(number)
        check_limit(path, len(cells), "scores")
    grid = np.array(cells, dtype=object).reshape(len(numbers), width)
    if not (beyond := [number for number, cell in zip(numbers, grid[:, -1], strict=True) if as_label(cell)]):
        return pd.DataFrame(grid[:, :-1], numbers, header, dtype=object)
    if longer != numbers or len(numbers) == 1:
        raise _too_long(path, beyond[0])
    return pd.DataFrame(grid, numbers, ["", *header], dtype=object)


def _too_long(path: Path, number: int) -> InputError:
    return InputError(f"{path}, row {number} has more cells than the header. Quote any cell that holds the separator.")
