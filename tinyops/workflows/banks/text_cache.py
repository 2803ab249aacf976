"""Benchmark text is kept on this machine, both copies that the user once gave and downloads from the hub."""

import contextlib
import json
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from itertools import groupby
from pathlib import Path
from typing import Literal

import xxhash

from tinyops.bank.bank import Bank
from tinyops.config import read_yaml
from tinyops.errors import InputError
from tinyops.progress import log
from tinyops.readers.identity import HASH_FIELD
from tinyops.readers.items import read_examples
from tinyops.readers.mapping import ItemSource
from tinyops.readers.tables import Source
from tinyops.records import Item
from tinyops.settings import Settings
from tinyops.workflows.banks.benchmark_fields import standardised
from tinyops.workflows.banks.leaderboard_tasks import SHOTS

Kind = Literal["items", "examples"]
_SOURCES = Path(__file__).parents[2] / "builtin_banks" / "sources.yaml"


class TextCache:
    """The items and solved examples of one bank's scenarios. The first text that it gets of each stays."""

    def __init__(self, bank: Bank, settings: Settings) -> None:
        self._folder, self._is_private = settings.cache_dir / "text", bank.private
        self._sole_scenario = bank.scenarios[0] if len(bank.scenarios) == 1 else ""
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

    def read_copy(self, copy: Source, kind: Kind) -> list[Item]:
        """Read a local copy: a table, a YAML mapping, or a folder that holds a built-in benchmark's data set."""
        is_folder = isinstance(copy, str | Path) and Path(copy).is_dir()
        parts = _sources(self._sole_scenario, kind) if is_folder else []
        sources: list[Source | ItemSource] = [part.model_copy(update={"source": str(copy)}) for part in parts]
        rows = (row for source in sources or [copy] for row in read_examples(source))
        return [
            item
            for scenario, own in groupby(rows, lambda row: row.scenario or self._sole_scenario)
            for item in (standardised(scenario, own) if scenario in self._keys else own)
        ]

    def keep_items(self, items: Sequence[Item]) -> None:
        """Remember a local copy of the items."""
        self._keep(items, "items")

    def keep_examples(self, examples: Sequence[Item]) -> None:
        """Remember a local copy of the solved examples."""
        self._keep(examples, "examples")

    def _keep(self, items: Sequence[Item], kind: Kind) -> None:
        for scenario, key in self._keys.items():
            own = [replace(item, scenario=scenario) for item in items if item.scenario in ("", scenario)]
            # Runs may be under way on the text that is here already.
            copy = self._path(f"{kind} {key}")
            is_known = copy.is_file() or self._download_path(scenario, kind).is_file()
            if own and not (self._is_private or is_known):
                _write(copy, own)

    def _find(self, scenario: str, kind: Kind) -> Sequence[Item]:
        if scenario in self._keys and (copy := self._path(f"{kind} {self._keys[scenario]}")).is_file():
            log.info("Using the %s of %s that were given earlier, from %s.", kind, scenario, copy)
            return _read(copy)
        if (download := self._download_path(scenario, kind)).is_file():
            return _read(download)
        if items := standardised(scenario, _fetch(scenario, kind)):
            _write(download, items)
        return items

    def _download_path(self, scenario: str, kind: Kind) -> Path:
        return self._path(" ".join(one.model_dump_json() for one in _sources(scenario, kind)) or f"{scenario} {kind}")

    def _path(self, key: str) -> Path:
        return self._folder / f"{xxhash.xxh3_64_hexdigest(key.encode())}.json"


def _fetch(scenario: str, kind: Kind) -> list[Item]:
    if kind == "examples" and scenario in SHOTS:
        return SHOTS[scenario]()
    if sources := _sources(scenario, kind):
        log.info("Fetching the %s of %s from %s.", kind, scenario, sources[0].source)
    try:
        return [item for source in sources for item in read_examples(source)]
    except InputError as error:
        option = "--items" if kind == "items" else "--items and its solved examples with --fewshot"
        raise InputError(f"{error} Without the hub, give a local copy of {scenario} once, with {option}.") from error


def _sources(scenario: str, kind: Kind) -> list[ItemSource]:
    """Return where the hub has a built-in scenario's `items` or `examples`."""
    entry = read_yaml(_SOURCES).get(scenario, {})
    splits = {"items": entry.pop("split", "test"), "examples": entry.pop("examples_split", None)}
    if not (entry and splits[kind]):
        return []
    fields = {column: column for column in entry.pop("columns", ())} | entry.pop("fields", {})
    parts = [
        {setting: name or subscenario, "fields": fields | {"subscenario": repr(subscenario)}}
        for setting in ("config", "split")
        for subscenario, name in entry.pop(f"{setting}s", {}).items()
    ]
    whole = entry | {"scenario": scenario, "split": splits[kind], "fields": fields}
    return [ItemSource(**whole | part) for part in parts or [{}]]


def _read(path: Path) -> list[Item]:
    return [Item(**item) for item in json.loads(path.read_text())]


def _write(path: Path, items: Sequence[Item]) -> None:
    with contextlib.suppress(OSError):  # the cache is optional
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            (draft := Path(scratch, path.name)).write_text(json.dumps([asdict(item) for item in items]))
            draft.replace(path)
