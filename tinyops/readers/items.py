"""A benchmark's items and its few-shot examples are read from tables, data sets and YAML mappings."""

import ast
import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from tinyops.errors import InputError
from tinyops.readers.cells import as_label, canonical_name, is_empty
from tinyops.readers.leaderboard import PICKLES, read_leaderboard
from tinyops.readers.limits import check_limit
from tinyops.readers.mapping import FIELDS, ItemSource, Record, data_set_records, map_records, read_item_sources
from tinyops.readers.tables import SUFFIXES, Source, read_table
from tinyops.records import Item

_LIST_FIELDS = ("choices", "mc2_choices", "mc2_labels")


def read_items(source: Source | ItemSource | tuple[Item, ...]) -> tuple[Item, ...]:
    """Read items, which must have unique ids. One without a subscenario takes its scenario's name for it."""
    if isinstance(source, tuple):  # a task's, which are read already
        return source
    if isinstance(source, str | Path) and Path(source).suffix.lower() in PICKLES:
        return read_leaderboard(Path(source))[1]
    items: dict[str, tuple[str, Item]] = {}
    spellings: dict[tuple[str, str], str] = {}
    for place, fields in _records(source, required=("item_id", "scenario")):
        item_id, scenario, subscenario = _take_labels(fields)
        if not item_id or not scenario:
            raise InputError(f"{place} has no {'scenario' if item_id else 'item_id'}. Give it one, or remove it.")
        for parent, name in (("", scenario), (scenario, subscenario)):
            if (known := spellings.setdefault((parent, canonical_name(name).casefold().rstrip(".")), name)) != name:
                raise InputError(f"{place} has {name!r}, where an earlier item has {known!r}. Spell them alike.")
        item = Item(item_id, scenario, subscenario or scenario, fields)
        first_place, first = items.setdefault(item_id, (place, item))
        if first != item:
            raise InputError(f"{first_place} and {place} both have the item_id {item_id!r}. Give each item its own.")
    return tuple(item for _, item in items.values())


def read_examples(source: Source | ItemSource) -> tuple[Item, ...]:
    """Read solved items to draw shots from. An empty scenario or subscenario means that the example suits any."""
    examples = []
    for number, (_, fields) in enumerate(_records(source, required=()), start=1):
        item_id, scenario, subscenario = _take_labels(fields)
        examples.append(Item(item_id or f"example {number}", scenario, subscenario, fields))
    return tuple(examples)


def _take_labels(fields: dict[str, Any]) -> list[str]:
    return [as_label(fields.pop(name, None)) for name in ("item_id", "scenario", "subscenario")]


def _records(source: Source | ItemSource, required: tuple[str, ...]) -> list[Record]:
    records = []
    for place, row in _rows(source, required):
        fields = {name: _plain(cell) for name, cell in row.items() if not is_empty(cell)}
        fields = {name: value for name, value in fields.items() if name not in FIELDS or str(value).strip()}
        check_limit(place, _characters(fields), "characters")
        for name in _LIST_FIELDS:
            if isinstance(fields.get(name), str):
                fields[name] = _parse_list(fields[name], f"{place}: {name}")
        if fields:
            records.append((place, fields))
    if not records:
        subject = source if isinstance(source, str | Path) else getattr(source, "source", "The table")
        raise InputError(f"{subject} holds no items. Check that it is the right file.")
    return records


def _rows(source: Source | ItemSource, required: tuple[str, ...]) -> Iterator[Record]:
    if isinstance(source, ItemSource):
        path = Path(source.source)
        is_table = path.is_file() or path.suffix.lower() in SUFFIXES  # so the hub is not told of a mistyped file
        yield from map_records(source, _table_rows(path, (), source) if is_table else data_set_records(source))
    elif isinstance(source, str | Path) and Path(source).suffix.lower() in (".yaml", ".yml"):
        for part in read_item_sources(Path(source)):
            yield from _rows(part, required)
    else:
        yield from _table_rows(source, required)


def _table_rows(source: Source, required: tuple[str, ...], mapping: ItemSource | None = None) -> Iterator[Record]:
    mapped = list(mapping.fields.values()) if mapping else []
    table = read_table(source, [*FIELDS, "id", *mapped])
    check_limit(table.name, len(table), "items")
    names = {header: name for name in (*FIELDS, *_LIST_FIELDS) if (header := table.find(name))}
    if required and "item_id" not in names.values() and (header := table.find("id")):
        names[header] = "item_id"
    for name in required:
        if len(table) and name not in names.values():
            raise table.missing_column(name, "Add it, or give a YAML file that maps the columns.")
    for number, cells in enumerate(table.columns(table.headers).astype(object).to_numpy()):
        row = dict(zip(table.headers, cells, strict=True))
        if not all(map(is_empty, cells)):
            renamed = {names.get(header, header): cell for header, cell in row.items()}
            # A mapping may call a column by the name that it has in the file.
            yield table.place(number), _plain(row | renamed) if mapping else renamed


def _plain(cell: Any) -> Any:
    """Return the cell as a JSON value, whatever container the table's format kept it in."""
    if isinstance(cell, str):
        return cell
    if isinstance(cell, list | tuple | np.ndarray):
        return [_plain(part) for part in cell]
    if isinstance(cell, dict):
        return {str(name): _plain(part) for name, part in cell.items()}
    if isinstance(cell, np.generic):
        cell = cell.item()
    if isinstance(cell, float) and cell.is_integer():
        return int(cell)  # one empty cell turns a column of whole numbers into floats
    return None if is_empty(cell) else cell if isinstance(cell, int | float) else str(cell)


def _characters(value: Any) -> int:
    if isinstance(value, list | dict):
        return sum(map(_characters, value.values() if isinstance(value, dict) else value))
    return len(value) if isinstance(value, str) else 1


def _parse_list(text: str, place: str) -> list[Any]:
    """Parse a list that is written as JSON, or as pandas writes it.

    Python would read numpy's `['a' 'b']` as one string, so its reading must spell the same text again.
    """
    with suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(text), list):
            return value
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        if isinstance(value := ast.literal_eval(text.strip()), list) and _bare(repr(value)) == _bare(text):
            return list(_plain(value))
    raise InputError(f'{place} is {text[:60]!r}. Write it as a JSON list, such as ["yes", "no"].')


def _bare(text: str) -> str:
    return "".join(text.split())
