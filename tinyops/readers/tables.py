"""A file of rows, in any supported format, as a data frame."""

import csv
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from tinyops.errors import InputError, first_line

Source = str | Path | pd.DataFrame
MOST_BYTES = 8 * 2**30
ENCODING = "utf-8-sig"


def read_table(source: Source) -> pd.DataFrame:
    """Rows with their headers stripped. Text formats give text cells, so that an id like `007` stays whole."""
    table = source if isinstance(source, pd.DataFrame) else _read_file(Path(source))
    table = table.rename(columns=lambda name: str(name).strip())
    if table.columns.has_duplicates:
        repeated = table.columns[table.columns.duplicated()][0]
        raise InputError(f"{describe(source)} has the column {repeated!r} twice. Remove or rename one.")
    return table.dropna(how="all")


def describe(source: Source) -> str:
    return "The table" if isinstance(source, pd.DataFrame) else str(source)


def with_known_headers(table: pd.DataFrame, known: set[str]) -> pd.DataFrame:
    """Accept `Item ID` for `item_id`, and leave every other header as it is."""
    plain = {name: name.lower().replace(" ", "_") for name in table.columns}
    return table.rename(columns={name: new for name, new in plain.items() if new in known and new not in plain})


def _read_file(path: Path) -> pd.DataFrame:
    reader = _READERS.get(path.suffix.lower())
    try:
        if path.stat().st_size > MOST_BYTES:
            raise InputError(f"it is larger than the limit of {MOST_BYTES >> 30} GiB")
        if reader is None:
            raise InputError(f"its name does not end in one of {', '.join(_READERS)}")
        return reader(path)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or first_line(error)}. Check the path.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"Cannot read {path}: it is not UTF-8 text. Save it as UTF-8.") from error
    except (ValueError, csv.Error) as error:
        raise InputError(f"Cannot read {path}: {first_line(error)}.") from error


def _read_delimited(path: Path) -> pd.DataFrame:
    with path.open(encoding=ENCODING) as lines:
        header = next((line for line in lines if line.strip()), "")
    # The header is read as a row, because pandas would rename a repeated column without a word.
    rows = pd.read_csv(
        path,
        sep=max(",;\t", key=header.count),
        header=None,
        dtype=object,
        encoding=ENCODING,
        keep_default_na=False,
        na_values=[""],
        skipinitialspace=True,
    ).dropna(how="all")
    named = rows.iloc[0].notna()
    return rows.loc[:, named].iloc[1:].set_axis(list(rows.iloc[0][named]), axis=1).rename(index=lambda row: row - 1)


def _read_json_lines(path: Path) -> pd.DataFrame:
    rows: dict[int, dict[str, Any]] = {}
    with path.open(encoding=ENCODING) as lines:
        for number, line in enumerate(lines):
            if not line.strip():
                continue
            try:
                rows[number] = json.loads(line)
            except json.JSONDecodeError as error:
                raise InputError(f"line {number + 1} is not JSON ({error.msg})") from error
            if not isinstance(rows[number], dict):
                raise InputError(f"line {number + 1} is not a JSON object")
    return pd.DataFrame(list(rows.values()), index=list(rows), dtype=object)


_READERS: dict[str, Callable[[Path], pd.DataFrame]] = {
    ".csv": _read_delimited,
    ".tsv": _read_delimited,
    ".parquet": pd.read_parquet,
    ".jsonl": _read_json_lines,
}
