"""This module describes a checkpoint that a trainer has saved from a listing, without reading its weights."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import xxhash

from tinyops.checkpoints.conversion import check_listing
from tinyops.checkpoints.files import Files, file_system, is_url, list_files
from tinyops.checkpoints.foreign import is_foreign
from tinyops.checkpoints.layout import directly_in, find_layout
from tinyops.checkpoints.plain import check_whole, is_plain
from tinyops.checkpoints.steps import TRAINER_STATE, step_in_name
from tinyops.checkpoints.weights import list_saves
from tinyops.errors import CheckpointError
from tinyops.privacy import without_logins
from tinyops.settings import Settings


@dataclass(frozen=True)
class Saved:
    """A saved checkpoint is one version of a folder's files, at one step. It may not be whole yet."""

    step: int
    stamp: str
    """Changes with any of the model's files."""
    name: str = field(compare=False)
    """Its path from the watched folder, which is empty or a dot for that folder itself."""
    place: str = field(compare=False)
    """A path or URL."""
    files: Files = field(compare=False)
    """The model's files."""
    fault: str | None = field(default=None, compare=False)
    """Why it cannot be scored, if that is known already."""

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files.values())

    @property
    def time(self) -> float:
        """Return when its weights were saved. A new save into an old folder writes other files before them."""
        weights = [file for path, file in self.files.items() if is_foreign(path)] or self.files.values()
        return max((file.time for file in weights if file.size), default=float("inf"))

    @property
    def state_lag(self) -> float:
        """Return by how many seconds the trainer's state is older than the weights, if only it gives the step."""
        state = self.files.get(TRAINER_STATE)
        return self.time - state.time if state and self.may_be_reused else 0

    @property
    def is_sealed(self) -> bool:
        """Say whether the trainer's state, which it writes last, is there and no older than the rest."""
        state = None if is_url(self.place) else self.files.get(TRAINER_STATE)
        is_last = state and all(file.time <= state.time for file in self.files.values() if file.size)
        return bool(is_last and read_state(self.place).get("global_step") == self.step)

    @property
    def may_be_reused(self) -> bool:
        """Say whether a later step may be saved to the same folder, as with `latest`."""
        return step_in_name(self.name or self.place) != self.step

    def check_whole(self, settings: Settings) -> None:
        """Raise an error unless all of the model's files are there and can be loaded."""
        if self.fault:
            raise CheckpointError(self.fault)
        if not is_url(self.place):
            check_whole(Path(self.place), settings)
            return
        # An object appears whole or not at all, and the worker checks each after its download.
        name = without_logins(self.place)
        if not is_plain(self.files, settings):
            check_listing(name, self.files)
            return
        layout = find_layout(name, self.files)
        if (inner := layout.weights) is not None:
            own = directly_in(self.files, inner)
            for save in list_saves(Path(inner), own, False, lambda index: _read_json(f"{self.place}/{inner}{index}")):
                save.check_present(name, own)

    def is_intact(self) -> bool:
        """Say whether every one of its files is still there, and as it was."""
        return self.files.items() <= list_files(self.place).items()


def describe_saved(place: str | Path, step: int, name: str, files: Files | None = None) -> Saved:
    """Describe the checkpoint at `place`, whose `files` may have been listed already."""
    files = list_files(place) if files is None else files
    try:
        files = find_layout(name, files).needed(files)
    except CheckpointError:  # `check_whole` reports it, once the trainer has had time to finish
        files = dict(sorted(files.items()))
    # Runs store the stamp, so this form stays.
    marks = [(path, f.size, None if f.version else f.time, f.version or None, None, None) for path, f in files.items()]
    return Saved(step, xxhash.xxh3_64_hexdigest(repr(marks).encode()), name, str(place), files)


def read_state(place: str) -> dict[str, Any]:
    """Return the trainer's state, which is empty while the file is being written or deleted."""
    return _read_json(f"{place}/{TRAINER_STATE}")


def _read_json(place: str) -> dict[str, Any]:
    files, path = file_system(place)
    try:
        return dict(json.loads(files.cat_file(path)))
    except FileNotFoundError, ValueError, TypeError:
        return {}
