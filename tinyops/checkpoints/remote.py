"""Checkpoints behind an fsspec URL."""

from pathlib import Path
from typing import Any

from tinyops.checkpoints.files import is_model_file
from tinyops.errors import CheckpointError, InputError, first_line
from tinyops.privacy import without_logins


def is_url(ref: str) -> bool:
    return "://" in ref


def file_system(url: str) -> tuple[Any, str]:
    """The file system and the path within it. A local path is fine too."""
    from fsspec.core import url_to_fs

    try:
        return url_to_fs(url, use_listings_cache=False)
    except (ImportError, ValueError) as error:
        raise InputError(f"Cannot open {without_logins(url)}: {first_line(error)}.") from error


def download_checkpoint(url: str, scratch: Path) -> Path:
    """Leaves out the optimiser's state, which is most of a checkpoint."""
    files, folder = file_system(url)
    try:
        paths = [entry["name"] for entry in files.ls(folder, detail=True) if entry["type"] == "file"]
        if wanted := [path for path in paths if is_model_file(Path(path).name)]:
            files.get(wanted, [str(scratch / Path(path).name) for path in wanted])
    except Exception as error:  # each file system raises its own client's errors
        raise CheckpointError(f"Cannot download {without_logins(url)}: {first_line(error)}. Check the URL.") from error
    if not wanted:
        raise CheckpointError(
            f"{without_logins(url)} holds no model files. Give a folder written by `save_pretrained`."
        )
    return scratch
