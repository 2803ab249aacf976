"""This module downloads a checkpoint from an fsspec URL, such as one of S3."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from tinyops.checkpoints.files import Files, file_system, is_shard, list_files
from tinyops.checkpoints.layout import directly_in, find_layout, is_convertible
from tinyops.checkpoints.shards.metadata import Piece, read_metadata
from tinyops.errors import CheckpointError, TinyopsError, UnreachableError, first_line
from tinyops.privacy import without_logins

_PIECES_AT_ONCE = 8


def download_checkpoint(url: str, scratch: Path, converts: bool = False) -> Path:
    """Download the model's files, and leave out the optimiser's state, which is most of a checkpoint.

    If the user's command `converts` the checkpoint, it gets every file.
    """
    store, root = file_system(url)
    name, root = without_logins(url).rstrip("/"), root.rstrip("/")
    try:
        if not (files := list_files(url.rstrip("/"))):
            raise CheckpointError(f"{name} holds no files. Check the URL.")
        layout = None if converts and is_convertible(files) else find_layout(name, files)
        wanted = [path for path in layout.needed(files) if not is_shard(path)] if layout else list(files)
        for path in wanted:
            (scratch / path).parent.mkdir(parents=True, exist_ok=True)
        sources = [root] if len(files) == 1 and store.isfile(root) else [f"{root}/{path}" for path in wanted]
        if wanted:
            store.get(sources, [str(scratch / path) for path in wanted])
        if layout and (inner := layout.shards) is not None:
            place = f"{name}/{inner}".rstrip("/")
            _download_pieces(store, f"{root}/{inner}", scratch / inner, directly_in(files, inner), place)
    except TinyopsError:
        raise
    except Exception as error:  # each file system raises its own client's errors
        kind = CheckpointError if isinstance(error, FileNotFoundError | PermissionError) else UnreachableError
        raise kind(f"Cannot download {name}: {first_line(error)}. Check the URL.") from error
    return scratch


def _download_pieces(store: Any, source: str, target: Path, files: Files, place: str) -> None:
    """Download the shards with holes in place of the optimiser's state, which shares their files."""
    pieces = [piece for tensor in read_metadata(target, files, place).values() for piece in tensor.pieces]
    for name in filter(is_shard, files):
        (target / name).touch()
        os.truncate(target / name, files[name].size)

    def download(piece: Piece) -> None:
        with (target / piece.file).open("r+b") as file:
            file.seek(piece.start)
            file.write(store.cat_file(source + piece.file, start=piece.start, end=piece.end))

    with ThreadPoolExecutor(_PIECES_AT_ONCE) as threads:
        list(threads.map(download, pieces))
