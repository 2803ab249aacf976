"""Benchmark text is kept on this machine, both copies that the user once gave and downloads from the hub."""

import contextlib
import json
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from pathlib import Path

import xxhash

from tinyops.bank.bank import Bank
from tinyops.config import read_yaml
from tinyops.errors import InputError
from tinyops.progress import log
from tinyops.readers.identity import HASH_FIELD
from tinyops.readers.items import read_examples
from tinyops.readers.mapping import ItemSource
from tinyops.records import Item
from tinyops.settings import Settings

_SOURCES = Path(__file__).parents[2] / "builtin_banks" / "sources.yaml"


class TextCache:
    """The items and solved examples of one bank's scenarios. The first text that it gets of each stays."""

    def __init__(self, bank: Bank, settings: Settings) -> None:
        self._folder, self._is_private = settings.cache_dir / "text", bank.private
        hashes: dict[str, list[str]] = {}
        for item in bank.items:
            if item.fields.keys() == {HASH_FIELD}:
                hashes.setdefault(item.scenario, []).append(item.fields[HASH_FIELD])
        # A copy belongs to the text that it was matched with, whatever another bank calls its scenarios.
        self._keys = {scenario: " ".join([scenario, *sorted(own)]) for scenario, own in hashes.items()}

    @property
    def scenarios(self) -> list[str]:
        """Those that hold hashes in place of text."""
        return list(self._keys)

    def items(self) -> list[Item]:
        """Return the text of the scenarios that have a copy here, or a data set on the hub."""
        return [item for scenario in self._keys for item in self._find(scenario, "items")]

    def examples(self, scenarios: Iterable[str]) -> list[Item]:
        """Return these scenarios' solved examples, from a copy here or from the hub."""
        return [item for scenario in scenarios for item in self._find(scenario, "examples")]

    def keep_items(self, items: Sequence[Item]) -> None:
        """Remember a local copy of the items."""
        self._keep(items, "items")

    def keep_examples(self, examples: Sequence[Item]) -> None:
        """Remember a local copy of the solved examples."""
        self._keep(examples, "examples")

    def _keep(self, items: Sequence[Item], kind: str) -> None:
        for scenario, key in self._keys.items():
            own = [replace(item, scenario=scenario) for item in items if item.scenario in ("", scenario)]
            # Runs may be under way on the text that is here already.
            source, copy = _source(scenario, kind), self._path(f"{kind} {key}")
            is_known = copy.is_file() or (source and self._path(source.model_dump_json()).is_file())
            if own and not (self._is_private or is_known):
                _write(copy, own)

    def _find(self, scenario: str, kind: str) -> Sequence[Item]:
        if scenario in self._keys and (copy := self._path(f"{kind} {self._keys[scenario]}")).is_file():
            log.info("Using the %s of %s that were given earlier, from %s.", kind, scenario, copy)
            return _read(copy)
        if not (source := _source(scenario, kind)):
            return ()
        if (download := self._path(source.model_dump_json())).is_file():
            return _read(download)
        log.info("Fetching the %s split of %s.", source.split, source.source)
        try:
            items = read_examples(source)
        except InputError as error:
            raise InputError(f"{error} Without the hub, give local copies once, with --items and --fewshot.") from error
        _write(download, items)
        return items

    def _path(self, key: str) -> Path:
        return self._folder / f"{xxhash.xxh3_64_hexdigest(key.encode())}.json"


def _source(scenario: str, kind: str) -> ItemSource | None:
    """Return where the hub has a built-in scenario's `items` or `examples`."""
    if not (entry := read_yaml(_SOURCES).get(scenario)):
        return None
    splits = {"items": "test", "examples": entry.pop("examples_split")}
    return ItemSource(scenario=scenario, split=splits[kind], **entry)


def _read(path: Path) -> list[Item]:
    return [Item(**item) for item in json.loads(path.read_text())]


def _write(path: Path, items: Sequence[Item]) -> None:
    with contextlib.suppress(OSError):  # the cache is optional
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            (draft := Path(scratch, path.name)).write_text(json.dumps([asdict(item) for item in items]))
            draft.replace(path)
