"""This module names a checkpoint's files, lists them on a disk or in an object store, and reads their headers."""

import json
import os
import shutil
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path, PurePosixPath
from typing import Any

from safetensors import SafetensorError, safe_open

from tinyops.errors import CheckpointError, InputError, first_line
from tinyops.privacy import without_logins

DESCRIPTION = "_tinyops_model"
"""Beside sharded checkpoints, a callback writes their configuration and tokenizer to this folder."""
CONFIG = "config.json"
ADAPTER_CONFIG = "adapter_config.json"
TOKENIZER_FILES = ("tokenizer.json", "tokenizer.model", "vocab.json", "tekken.json", "tiktoken.model")
SMALL_FILES = ["*.json", "*.txt", "*.model", "*.jinja", "*.tiktoken"]
WEIGHTS = ["model*.safetensors", "ft-model*.safetensors", "adapter_model.safetensors"]
PICKLED_WEIGHTS = ["*_model*.bin"]
SHARD_METADATA = ".metadata"
"""`torch.distributed.checkpoint` writes this file after all ranks have written their shards."""
COPY_AGAIN = "Wait until it is saved, or copy it again."
MOST_DEPTH = 4
"""How far below its folder a trainer puts a model. NeMo-RL's is in `policy/weights/model/consolidated`."""


@dataclass(frozen=True)
class File:
    """A file is known from a listing by its size, time and version."""

    size: int
    time: float
    """When it was last written, in seconds since 1970."""
    version: str = ""
    """An object store's own mark of the content."""


Files = Mapping[str, File]
"""Files by their paths from one folder."""


def is_url(ref: str) -> bool:
    return "://" in ref


def file_system(url: str) -> tuple[Any, str]:
    """Return the file system of a URL or local path, and the path within it."""
    from fsspec.core import url_to_fs

    try:
        return url_to_fs(url, use_listings_cache=False)
    except (ImportError, ValueError) as error:
        raise InputError(f"Cannot open {without_logins(url)}: {first_line(error)}.") from error


def list_files(
    place: str | Path, enters: Callable[[PurePosixPath], bool] = lambda _: True, left_out: Container[str] = ()
) -> dict[str, File]:
    """List a folder or URL, and those of its subfolders that `enters` accepts. Symbolic links are followed.

    The paths that are `left_out` are not even looked at.
    """
    found: dict[str, File] = {}
    folders = [PurePosixPath()]
    for folder in folders:
        with suppress(FileNotFoundError, NotADirectoryError):  # trainers delete folders at any time
            for name, file in _entries(str(place), folder.parts, left_out):
                if file:
                    found[str(folder / name)] = file
                elif not name.startswith((".", "_")) and len(folder.parts) <= MOST_DEPTH and enters(folder / name):
                    folders.append(folder / name)
    return found


def _entries(top: str, parts: Sequence[str], left_out: Container[str]) -> Iterator[tuple[str, File | None]]:
    """Yield each name in a folder with its file, or with None for a subfolder. A file yields itself."""
    place, prefix, required = "/".join([top, *parts]), "/".join([*parts, ""]), not parts
    if is_url(place):
        files, root = file_system(place)
        for entry in files.ls(root, detail=True):
            if prefix + PurePosixPath(entry["name"]).name in left_out:
                continue
            if entry["name"].rstrip("/") != root.rstrip("/") or (entry["type"] == "file" and entry["size"]):
                yield PurePosixPath(entry["name"]).name, _object(entry) if entry["type"] == "file" else None
    elif required and (path := Path(place)).is_file():
        yield path.name, File(path.stat().st_size, path.stat().st_mtime)
    elif required or os.access(place, os.R_OK | os.X_OK):  # such as `lost+found`
        for local in [local for local in os.scandir(place) if prefix + local.name not in left_out]:
            with suppress(OSError):  # a link to nothing
                status = local.stat()
                yield local.name, None if local.is_dir() else File(status.st_size, status.st_mtime)


def _object(entry: Mapping[str, Any]) -> File:
    """Return an object store's entry as a `File`. Each kind of store has its own words for time and version."""
    time = next(filter(None, map(entry.get, ("mtime", "LastModified", "last_modified"))), float("inf"))
    version = next(filter(None, map(entry.get, ("ETag", "etag", "generation"))), "")
    # Stores round a time down to the second.
    return File(entry["size"], time.timestamp() + 1 if hasattr(time, "timestamp") else time, str(version))


def has_tokenizer(folder: Path) -> bool:
    return any((folder / name).is_file() for name in TOKENIZER_FILES)


def is_weights(name: str) -> bool:
    """Say whether a file's name is one that transformers or PEFT give to weights."""
    return any(fnmatch(name, pattern) for pattern in (*WEIGHTS, *PICKLED_WEIGHTS)) and "_fsdp" not in name


def is_shard(name: str) -> bool:
    """Say whether a file's name is one that `torch.distributed.checkpoint` gives to a rank's tensors."""
    return name.endswith(".distcp")


def copy_configuration(source: Path, target: Path) -> None:
    """Copy what describes a model, apart from its weights and tokenizer. Files that `target` has are kept."""
    for path in (source / CONFIG, source / "generation_config.json", *source.glob("*.py")):
        if path.is_file() and not (target / path.name).exists():
            shutil.copyfile(path, target / path.name)


def tensor_shapes(shards: Sequence[Path]) -> dict[str, list[int]]:
    """Return the shapes in the safetensors shards. Opening one checks its length against its header."""
    shapes: dict[str, list[int]] = {}
    for shard in (shard for shard in shards if shard.suffix == ".safetensors"):
        if shard.exists() and not os.access(shard, os.R_OK):
            raise CheckpointError(f"This user may not read {shard}. Run tinyops as the user who saves checkpoints.")
        try:
            with safe_open(shard, "numpy") as tensors:
                shapes |= {name: tensors.get_slice(name).get_shape() for name in tensors.keys()}  # noqa: SIM118
        except (SafetensorError, OSError) as error:
            raise CheckpointError(f"{shard} is incomplete or damaged ({first_line(error)}). {COPY_AGAIN}") from error
    return shapes


def read_json(path: Path) -> dict[str, Any]:
    """Return the JSON object in a checkpoint's file, or raise an error that says what is wrong with it."""
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise CheckpointError(f"Cannot read {path}: {error.strerror}. {COPY_AGAIN}") from error
    except ValueError as error:
        raise CheckpointError(f"{path} is not valid JSON ({first_line(error)}). {COPY_AGAIN}") from error
    if not isinstance(content, dict):
        raise CheckpointError(f"{path} is not a JSON object. {COPY_AGAIN}")
    return content
