"""This module downloads a checkpoint from an fsspec URL, such as one of S3."""

from pathlib import Path

from tinyops.checkpoints.files import file_system, list_files
from tinyops.checkpoints.layout import find_layout
from tinyops.errors import CheckpointError, TinyopsError, UnreachableError, first_line
from tinyops.privacy import without_logins


def download_checkpoint(url: str, scratch: Path) -> Path:
    """Download the model's files, and leave out the optimiser's state, which is most of a checkpoint."""
    store, root = file_system(url)
    name = without_logins(url)
    try:
        if not (files := list_files(url.rstrip("/"))):
            raise CheckpointError(f"{name} holds no files. Check the URL.")
        wanted = find_layout(name, files).needed(files)
        for path in wanted:
            (scratch / path).parent.mkdir(parents=True, exist_ok=True)
        store.get([f"{root.rstrip('/')}/{path}" for path in wanted], [str(scratch / path) for path in wanted])
    except TinyopsError:
        raise
    except Exception as error:  # each file system raises its own client's errors
        kind = CheckpointError if isinstance(error, FileNotFoundError | PermissionError) else UnreachableError
        raise kind(f"Cannot download {name}: {first_line(error)}. Check the URL.") from error
    return scratch
