"""This module runs the user's own command on a checkpoint that no engine reads, once its files look whole."""

import re
import shlex
import subprocess
import tempfile
import zipfile
from pathlib import Path, PurePosixPath

from tinyops.checkpoints.files import COPY_AGAIN, SHARD_METADATA, Files, is_shard, tensor_shapes
from tinyops.checkpoints.foreign import is_foreign
from tinyops.errors import CheckpointError
from tinyops.privacy import without_logins
from tinyops.settings import Settings

_PLACEHOLDER = re.compile(r"\{(checkpoint|output)\}")
_ONE_OF_RANKS = re.compile(r"(.*world_size_(\d+)_rank_)\d+(\.pt)")
"""verl's names tell how many files there will be."""
_TORCH_SUFFIXES = (".pt", ".pth", ".ckpt", ".bin")
_QUOTED_BYTES = 300


def check_listing(place: object, files: Files) -> None:
    """Raise an error if the names and sizes of the files show that the save is unfinished."""
    for path, file in files.items():
        folder = path.removesuffix(PurePosixPath(path).name)
        if is_shard(path):
            if not any(other.startswith(folder) and other.endswith(SHARD_METADATA) for other in files):
                raise CheckpointError(f"The checkpoint {place} lacks {folder}{SHARD_METADATA}. {COPY_AGAIN}")
        elif is_foreign(path) and not file.size:
            raise CheckpointError(f"{path} in {place} is empty. {COPY_AGAIN}")
        if match := _ONE_OF_RANKS.fullmatch(path):
            ranks = (f"{match[1]}{rank}{match[3]}" for rank in range(int(match[2])))
            if missing := next((name for name in ranks if name not in files), None):
                raise CheckpointError(f"The checkpoint {place} lacks its shard {missing}. {COPY_AGAIN}")


def check_files(place: Path, files: Files) -> None:
    """Raise an error if the save is unfinished, as far as that shows without knowing its format."""
    check_listing(place, files)
    paths = [place] if place.is_file() else [place / path for path in files]
    tensor_shapes(paths)
    for path in (path for path in paths if path.suffix in _TORCH_SUFFIXES):
        with path.open("rb") as file:  # `torch.save` writes a zip archive, whose directory comes last
            if file.read(2) == b"PK" and not zipfile.is_zipfile(file):
                raise CheckpointError(f"{path} is incomplete or damaged. {COPY_AGAIN}")


def convert(name: str, checkpoint: Path, output: Path, settings: Settings) -> None:
    """Run `convert_command`. It is split into words before the paths go in, so no path is ever read as a command."""
    paths = {"checkpoint": str(checkpoint.absolute()), "output": str(output)}
    words = [
        _PLACEHOLDER.sub(lambda found: paths[found[1]], word) for word in shlex.split(settings.convert_command or "")
    ]
    with tempfile.TemporaryFile() as log:
        try:
            status = subprocess.call(
                words, stdin=subprocess.DEVNULL, stdout=log, stderr=log, timeout=settings.convert_seconds
            )
        except subprocess.TimeoutExpired:
            raise CheckpointError(
                f"convert_command took over {settings.convert_seconds:g} s on {name}. Raise convert_seconds."
            ) from None
        except OSError as error:
            raise CheckpointError(
                f"convert_command cannot start {words[0]}: {error.strerror}. Install it on the worker's node."
            ) from error
        if status:
            log.seek(max(0, log.seek(0, 2) - _QUOTED_BYTES))
            last = without_logins(log.read().decode(errors="replace")).strip().splitlines()[-1:] or ["no output"]
            raise CheckpointError(
                f"convert_command ended with status {status} on {name} ({last[0].strip()}). Try it by hand."
            )
