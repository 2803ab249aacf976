"""The text of banks that hold only its hashes: from a file, or from the benchmark's data set on the hub."""

import contextlib
import json
import tempfile
from collections.abc import Collection, Sequence
from dataclasses import asdict, replace
from pathlib import Path

import xxhash

from tinyops.bank.bank import Bank
from tinyops.config import read_yaml
from tinyops.errors import BankError, InputError
from tinyops.progress import log
from tinyops.readers.identity import HASH_FIELD, text_hash
from tinyops.readers.items import read_examples
from tinyops.readers.mapping import ItemSource
from tinyops.readers.tables import Source
from tinyops.records import Item
from tinyops.settings import Settings

_SOURCES = Path(__file__).parents[1] / "builtin_banks" / "sources.yaml"
_ASKED_FIELDS = ("question", "choices", "answer")


def has_text(item: Item) -> bool:
    return bool(item.fields.keys() - {HASH_FIELD})


def with_text(bank: Bank, items: Source | None, settings: Settings) -> Bank:
    """An item with a hash takes the text that has it. One without takes the text of its id."""
    bare = {item.scenario for item in bank.items if not has_text(item)}
    if items is not None and not bare:
        raise InputError("The bank has its items' text already. Leave out --items, or --bank.")
    hashed = {item.scenario for item in bank.items if HASH_FIELD in item.fields} & bare
    texts = _from_hub(hashed, settings, examples=False) if items is None else read_examples(items)
    if not texts:
        return bank
    by_id = {text.item_id: text for text in texts}
    by_hash = {text_hash(text.fields): text for text in texts}

    def filled(item: Item) -> Item:
        text, wanted = by_id.get(item.item_id), item.fields.get(HASH_FIELD)
        if has_text(item) or not wanted:
            return item if has_text(item) or not text else replace(item, fields=text.fields)
        if not (text := text if text and text_hash(text.fields) == wanted else by_hash.get(wanted)):
            return item
        # The same fields from any copy, so that a run may begin with one and go on with another.
        return replace(item, fields={name: text.fields[name] for name in _ASKED_FIELDS if name in text.fields})

    bank = replace(bank, items=tuple(map(filled, bank.items)))
    if unmatched := [item.item_id for item in bank.items if not has_text(item)]:
        place = "The data set on the hub" if items is None else items if isinstance(items, str | Path) else "The table"
        raise BankError(
            f"{place} lacks {len(unmatched)} of the bank's items or has other text for them, such as {unmatched[0]!r}. "
            "Give --items a copy of the benchmark as the reference models saw it."
        )
    return bank


def examples_for(scenarios: Collection[str], settings: Settings) -> Sequence[Item]:
    """Solved examples of those scenarios that are built in."""
    return _from_hub(scenarios, settings, examples=True)


def _from_hub(scenarios: Collection[str], settings: Settings, examples: bool) -> list[Item]:
    found: list[Item] = []
    for scenario, entry in read_yaml(_SOURCES).items():
        if scenario in scenarios:
            split = entry.pop("examples_split")
            found += _kept(ItemSource(scenario=scenario, split=split if examples else "test", **entry), settings)
    return found


def _kept(source: ItemSource, settings: Settings) -> Sequence[Item]:
    """Fetched at first use only."""
    path = settings.cache_dir / "text" / f"{xxhash.xxh3_64_hexdigest(source.model_dump_json().encode())}.json"
    if not path.is_file():
        log.info("Fetching the %s split of %s.", source.split, source.source)
        try:
            items = read_examples(source)
        except InputError as error:
            raise InputError(f"{error} Without the hub, give local copies with --items and --fewshot.") from error
        text = json.dumps([asdict(item) for item in items])
        with contextlib.suppress(OSError):  # the cache is optional
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
                (draft := Path(scratch, path.name)).write_text(text)
                draft.replace(path)
    else:
        text = path.read_text()
    return [Item(**item) for item in json.loads(text)]
