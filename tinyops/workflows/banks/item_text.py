"""A bank that holds only hashes gets its items' text from a file, or from the benchmark's data set on the hub."""

from collections import Counter, deque
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from tinyops.bank.bank import Bank
from tinyops.bank.revision import revised
from tinyops.errors import BankError, InputError
from tinyops.progress import log
from tinyops.readers.identity import HASH_FIELD, text_hash
from tinyops.readers.tables import Source
from tinyops.records import Item
from tinyops.workflows.banks.benchmark_fields import asked_fields
from tinyops.workflows.banks.text_cache import TextCache

MOST_CHANGED = 0.05
"""The share of a scenario's items that may be revised or removed, and likewise added, in the same benchmark."""


def has_text(item: Item) -> bool:
    """Say whether the item holds more than a hash."""
    return bool(item.fields.keys() - {HASH_FIELD})


def with_text(bank: Bank, items: Source | None, kept: TextCache, adding: bool = True) -> Bank:
    """Return the bank with its items' text, from `items` or else from an earlier copy or the hub.

    An item with a hash takes the text that has it, and one without takes the text of its id. Without
    `adding`, text that belongs to none of the bank's items is left out.
    """
    if items is not None and all(map(has_text, bank.items)):
        raise InputError("The bank has its items' text already. Leave out --items, or --bank.")
    texts = kept.items() if items is None else kept.read_copy(items, "items")
    if not texts:
        return bank
    by_id = {text.item_id: text for text in texts}
    by_hash: dict[str | None, deque[Item]] = {}
    for text in texts:
        by_hash.setdefault(text_hash(text.fields), deque()).append(text)

    def filled(item: Item) -> Item:
        text, wanted = by_id.get(item.item_id), item.fields.get(HASH_FIELD)
        if has_text(item) or not wanted:
            return item if has_text(item) or not text else replace(item, fields=text.fields)
        if not (alike := by_hash.get(wanted)):
            return item
        alike.rotate(-1)  # a benchmark may hold one text twice with different answers, so each is taken in turn
        return _asking(item, text if text and text in alike else alike[-1])

    matched = replace(bank, items=tuple(map(filled, bank.items)))
    place = "The benchmark's text" if items is None else str(items) if isinstance(items, str | Path) else "The table"
    _check_few_are_lacking(matched, place)
    known = {item.fields.get(HASH_FIELD) for item in bank.items}
    strangers = [alike[-1] for digest, alike in by_hash.items() if digest and digest not in known]
    current = _as_of_today(matched, strangers, kept.scenarios if adding else (), place)
    if items is not None:
        kept.keep_items(current.items)
    return current


def _asking(item: Item, text: Item) -> Item:
    # The same fields from any copy, so that a run may begin with one and go on with another.
    return replace(item, fields=asked_fields(item.scenario, text))


def _check_few_are_lacking(bank: Bank, place: str) -> None:
    for part in bank.columns.values():
        lacking = [item for column in part if not has_text(item := bank.items[column])]
        if len(lacking) > MOST_CHANGED * len(part) or any(HASH_FIELD not in item.fields for item in lacking):
            raise BankError(
                f"{place} lacks {len(lacking)} of the bank's items or has other text for them, such as "
                f"{lacking[0].item_id!r}. Give --items a copy of the benchmark as the reference models saw it."
            )


def _as_of_today(bank: Bank, strangers: Sequence[Item], hashed: Collection[str], place: str) -> Bank:
    """Revise or drop the items that have no text, and add the `strangers`, whose text the bank does not know."""
    by_id = {text.item_id: text for text in strangers}
    lacking = [item for item in bank.items if not has_text(item)]
    rewritten = {item.item_id: _asking(item, by_id[item.item_id]) for item in lacking if item.item_id in by_id}
    added = _added(bank, [text for text in strangers if text.item_id not in rewritten], hashed, place)
    if not (lacking or added):
        return bank
    _say_once(
        f"{place} differs from the bank's: {len(rewritten)} items are revised, {len(added)} added and "
        f"{len(lacking) - len(rewritten)} removed. It is asked as it is, and the bank is not relied on for those."
    )
    items = [*filter(has_text, (rewritten.get(item.item_id, item) for item in bank.items)), *added]
    return revised(bank, items, {*rewritten, *(item.item_id for item in added)})


def _added(bank: Bank, texts: Sequence[Item], hashed: Collection[str], place: str) -> list[Item]:
    added = []
    for text in texts:
        scenario = text.scenario or (next(iter(hashed)) if len(hashed) == 1 else "")
        if scenario in hashed:
            names = bank.subscenarios[scenario][0]
            subscenario = str(names[0]) if len(names) == 1 else text.subscenario or scenario
            # Named by its text, since a copy's own ids may be mere positions.
            added.append(_asking(Item(f"{scenario}_{text_hash(text.fields)}", scenario, subscenario), text))
    counts = Counter(item.scenario for item in added)
    for scenario, count in list(counts.items()):
        if count > MOST_CHANGED * len(bank.columns[scenario]):
            _say_once(f"{place} has {count} items that {scenario} lacks. They are left out, as they are too many.")
            del counts[scenario]
    return sorted((item for item in added if item.scenario in counts), key=lambda item: item.item_id)


@cache
def _say_once(message: str) -> None:
    log.warning("%s", message)
