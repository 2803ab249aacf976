"""The checkpoints that a trainer has saved in a folder, told from a listing and without reading their weights."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import Any

import xxhash

from tinyops.checkpoints.checkpoint import TRAINER_STATE, step_in_name
from tinyops.checkpoints.files import is_model_file, shard_names, weight_files
from tinyops.checkpoints.remote import file_system, is_url
from tinyops.errors import CheckpointError

_UNFINISHED = ("tmp-", "tmp_", ".", "_")


@dataclass(frozen=True)
class Saved:
    step: int
    stamp: str
    """Changes with any of the model's files."""
    name: str = field(compare=False)
    place: str = field(compare=False)
    """A path or URL."""
    files: Mapping[str, int] = field(compare=False)
    """The size of each of the model's files."""
    sealed: bool = field(compare=False)
    """Whether the trainer's state, which it writes last, is there and no older than the rest."""

    def check_whole(self, allow_pickle: bool) -> None:
        if not is_url(self.place):
            weight_files(Path(self.place), allow_pickle)
            return
        # An object appears whole or not at all, and the worker checks each after its download.
        shards = shard_names(self.files, lambda index: _read_json(f"{self.place}/{index}"))
        if missing := [shard for shard in shards or ["model.safetensors"] if shard not in self.files]:
            raise CheckpointError(f"The checkpoint {self.name} lacks {missing[0]}. Wait until it is saved.")


def list_saved(folder: str) -> list[Saved]:
    """The subfolders that have a step, in their name or their trainer's state."""
    files, root = file_system(folder)
    by_name: dict[str, dict[str, Any]] = {}
    for path, entry in files.find(root, maxdepth=2, detail=True).items():
        parts = PurePosixPath(path).relative_to(root).parts
        if parts and not parts[0].startswith(_UNFINISHED) and not parts[0].endswith((".tmp", ".partial")):
            if len(parts) == 2:
                by_name.setdefault(parts[0], {})[parts[1]] = entry
            elif parts[0].endswith(".ckpt"):  # so that it is refused aloud
                by_name[parts[0]] = {}
    found = (_describe(name, f"{folder.rstrip('/')}/{name}", entries) for name, entries in by_name.items())
    return [saved for saved in found if saved]


def describe_saved(folder: Path, step: int, name: str) -> Saved:
    """One local checkpoint whose step is known."""
    entries = {}
    for path in folder.glob("*"):
        if path.is_file():
            status = path.stat()
            entries[path.name] = {"size": status.st_size, "mtime": status.st_mtime}
    return _saved(step, name, str(folder), entries)


def _describe(name: str, place: str, entries: dict[str, Any]) -> Saved | None:
    saved = _saved(0, name, place, entries)
    stated = _stated_step(place, saved.stamp) if TRAINER_STATE in entries else None
    step = stated if type(stated) is int else step_in_name(name)
    return None if step is None else replace(saved, step=step, sealed=saved.sealed and step == stated)


@lru_cache(maxsize=2**16)
def _stated_step(place: str, stamp: str) -> object:
    """A trainer's state holds its whole log, so each version of it is read once."""
    return _read_json(f"{place}/{TRAINER_STATE}").get("global_step")


def _saved(step: int, name: str, place: str, entries: dict[str, Any]) -> Saved:
    own = {file: entry for file, entry in sorted(entries.items()) if is_model_file(file)}
    marks = [(file, *map(entry.get, ("size", "mtime", "ETag", "etag", "generation"))) for file, entry in own.items()]
    sizes = {file: entry["size"] for file, entry in own.items()}
    times = {file: entry["mtime"] for file, entry in own.items() if "mtime" in entry and entry["size"]}
    sealed = TRAINER_STATE in times and times[TRAINER_STATE] == max(times.values())
    return Saved(step, xxhash.xxh3_64_hexdigest(repr(marks).encode()), name, place, sizes, sealed)


def _read_json(place: str) -> dict[str, Any]:
    """Empty while the file is being written or deleted."""
    files, path = file_system(place)
    try:
        return dict(json.loads(files.cat_file(path)))
    except (FileNotFoundError, ValueError, TypeError):
        return {}
