"""Items files and few-shot files."""

import json
from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from tinyops.errors import InputError
from tinyops.readers.tables import Source, describe, read_table, with_known_headers
from tinyops.records import Item

_HEADERS = {"item_id", "scenario", "subscenario", "question", "choices", "answer", "solution"}
_LIST_FIELDS = ("choices", "mc2_choices", "mc2_labels")


def read_items(source: Source) -> tuple[Item, ...]:
    """Items with unique ids. One without a subscenario is in the subscenario named like its scenario."""
    items = []
    for number, row in _rows(source, required=("item_id", "scenario")):
        item_id, scenario = _label(row.pop("item_id")), _label(row.pop("scenario"))
        if not item_id or not scenario:
            raise InputError(f"{describe(source)}, row {number}: an item needs an item_id and a scenario.")
        items.append(Item(item_id, scenario, _label(row.pop("subscenario", "")) or scenario, row))
    item_id, count = Counter(item.item_id for item in items).most_common(1)[0]
    if count > 1:
        raise InputError(f"{describe(source)} has the item_id {item_id!r} {count} times. Give each item its own.")
    return tuple(items)


def read_examples(source: Source) -> tuple[Item, ...]:
    """Solved items to draw shots from. An empty scenario or subscenario means that the example suits any."""
    return tuple(
        Item(
            _label(row.pop("item_id", f"example {number}")),
            _label(row.pop("scenario", "")),
            _label(row.pop("subscenario", "")),
            row,
        )
        for number, row in _rows(source, required=())
    )


def _rows(source: Source, required: tuple[str, ...]) -> list[tuple[int, dict[str, Any]]]:
    table = with_known_headers(read_table(source), _HEADERS)
    if table.empty:
        raise InputError(f"{describe(source)} holds no items.")
    for name in required:
        if name not in table:
            raise InputError(f"{describe(source)} has no {name!r} column. It has: {', '.join(table.columns[:10])}.")
    rows = []
    for number, cells in enumerate(table.to_dict("records"), start=1):
        row = {str(name): _plain(cell) for name, cell in cells.items() if not _is_empty(cell)}
        for name in _LIST_FIELDS:
            if isinstance(row.get(name), str):
                row[name] = _parse_list(row[name], f"{describe(source)}, row {number}: {name}")
        rows.append((number, dict.fromkeys(required, "") | row))
    return rows


def _is_empty(cell: Any) -> bool:
    return pd.api.types.is_scalar(cell) and bool(pd.isna(cell))


def _plain(cell: Any) -> Any:
    """The cell as a JSON value, whatever container the table's format kept it in."""
    if isinstance(cell, list | tuple | np.ndarray):
        return [_plain(part) for part in cell]
    if isinstance(cell, dict):
        return {str(name): _plain(part) for name, part in cell.items()}
    if isinstance(cell, np.generic):
        cell = cell.item()
    if isinstance(cell, float) and cell.is_integer():
        return int(cell)  # one empty cell turns a column of whole numbers into floats
    return cell if cell is None or isinstance(cell, str | int | float) else str(cell)


def _parse_list(text: str, place: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(f'{place} must be a JSON list, such as ["yes", "no"].') from error


def _label(cell: Any) -> str:
    return str(cell).strip()
