"""This module tells which of a folder's weight files are those of its last save, and whether they are whole."""

import json
import mmap
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from tinyops.checkpoints.files import ADAPTER_CONFIG, CONFIG, COPY_AGAIN, Files, read_json, tensor_shapes
from tinyops.errors import CheckpointError

SLOWEST_COPY = 10e6
"""In bytes a second. Copying a folder gives its files new times in any order, so a smaller gap proves nothing."""
_FULL_NAMES = ("model.safetensors", "pytorch_model.bin")
_ADAPTER_NAMES = ("adapter_model.safetensors", "adapter_model.bin")


@dataclass(frozen=True)
class Save:
    """A save is the set of weight files, of a model or an adapter, that one call of `save_pretrained` wrote."""

    folder: Path
    names: tuple[str, ...]
    index: str | None = None

    @property
    def shards(self) -> list[Path]:
        return [self.folder / name for name in self.names]

    def check_present(self, place: object, files: Files) -> None:
        """Raise an error that names `place` unless every shard and the index are among `files`."""
        for name in (*self.names, self.index):
            if name and name not in files:
                kind = "" if name == self.index else "its shard "
                raise CheckpointError(f"The checkpoint {place} lacks {kind}{name}. {COPY_AGAIN}")


def list_saves(folder: Path, files: Files, adapter: bool, read_index: Callable[[str], dict[str, Any]]) -> list[Save]:
    """Return each save that has left weights in a folder, in the order in which transformers prefers them."""
    saves = []
    for name in _ADAPTER_NAMES if adapter else _FULL_NAMES:
        index = f"{name}.index.json"
        listed = set(read_index(index).get("weight_map", {}).values()) if index in files else set()
        unlisted = {file for file in files if fnmatch(file, name.replace(".", "-*-of-*."))} - listed
        # A save in one file removes the shards before it, but not their index.
        for shards, own_index in (({name} - listed, None), (listed, index), (unlisted, f"{index} for its shards")):
            if shards & files.keys():
                saves.append(Save(folder, tuple(sorted(shards)), own_index))
    return saves


def last_save(folder: Path, files: Files, adapter: bool, allow_pickle: bool) -> Save:
    """Return the save that `folder` stands for. This is the one test of whether weights can be loaded."""
    saves = list_saves(folder, files, adapter, lambda index: read_json(folder / index))
    if not saves:
        raise CheckpointError(f"The checkpoint {folder} has shards but no model.safetensors.index.json. {COPY_AGAIN}")
    save = _newest(folder, files, saves)
    save.check_present(folder, files)
    for pickle in (shard for shard in save.shards if shard.suffix != ".safetensors"):
        if not allow_pickle:
            raise CheckpointError(
                f"{pickle} is a pickle, which can run code. "
                "Save it as safetensors, or set allow_pickle if you trust it."
            )
        if not zipfile.is_zipfile(pickle):
            raise CheckpointError(f"{pickle} is incomplete or damaged. {COPY_AGAIN}")
    tensor_shapes(save.shards)
    read_json(folder / (ADAPTER_CONFIG if adapter else CONFIG))
    return save


@contextmanager
def showing_only(save: Save) -> Iterator[Path]:
    """Yield a folder with no other weights than this save's, since engines load whichever they find."""
    own = {*save.names, save.index, ADAPTER_CONFIG if save.names[0] in _ADAPTER_NAMES else None}
    rivals = ("*.safetensors", "*model*.bin", "*.index.json", ADAPTER_CONFIG)
    paths = list(save.folder.iterdir())
    shown = [path for path in paths if path.name in own or not any(map(path.match, rivals))]
    if shown == paths:
        yield save.folder
        return
    with tempfile.TemporaryDirectory(prefix="tinyops-links-") as links:
        for path in shown:
            Path(links, path.name).symlink_to(path)
        yield Path(links)


def copying_seconds(files: Files) -> float:
    """Return the most by which the times of files that were copied together may differ."""
    return 1 + sum(file.size for file in files.values()) / SLOWEST_COPY


def _newest(folder: Path, files: Files, saves: Sequence[Save]) -> Save:
    """Choose by the files' times where they leave no doubt. Saves with the same tensors are as good as each other."""
    paths = {save: [folder / name for name in save.names if name in files] for save in saves}
    times = {save: [files[name].time for name in save.names if name in files] for save in saves}
    margin = copying_seconds(files)

    def is_older(save: Save, other: Save) -> bool:
        return max(times[save]) + margin < min(times[other])

    first, *others = saves

    def is_copy(save: Save) -> bool:
        return not is_older(first, save) if _is_legacy_pickle(paths[save][0]) else _is_copy(paths[save], paths[first])

    rivals = [first, *(save for save in others if not (is_older(save, first) or is_copy(save)))]
    for save in rivals:
        if all(is_older(other, save) for other in rivals if other != save):
            return save
    raise CheckpointError(
        f"{folder} holds the weights of two saves, {rivals[0].names[0]} and {rivals[1].names[0]}, and nothing shows "
        "which is the later. Delete the old ones."
    )


def _is_legacy_pickle(shard: Path) -> bool:
    """Say whether the file is in a format that is older than safetensors, and has no checksums to compare."""
    with shard.open("rb") as file:
        return shard.suffix == ".bin" and file.read(2) == b"\x80\x02"


def _is_copy(shards: Sequence[Path], original: Sequence[Path]) -> bool:
    """Say whether `shards` hold every tensor of `original`, without unpickling anything."""
    try:
        present = set(_checksums(shards))
        return all(checksum in present for checksum in _checksums(original))
    except ValueError, OverflowError, zipfile.BadZipFile:  # one of them is still being written
        return False


def _checksums(shards: Sequence[Path]) -> Iterator[int]:
    """Yield the CRC-32 of each tensor's bytes. A .bin file is a zip archive, whose directory has them already."""
    for shard in shards:
        if shard.suffix != ".safetensors":
            with zipfile.ZipFile(shard) as archive:
                yield from (member.CRC for member in archive.infolist() if "/data/" in member.filename)
            continue
        with shard.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            start = 8 + int.from_bytes(content[:8], "little")
            for name, tensor in json.loads(content[8:start]).items():
                if name != "__metadata__":
                    first, end = tensor["data_offsets"]
                    yield zlib.crc32(content[start + first : start + end])
