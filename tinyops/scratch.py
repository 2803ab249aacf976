"""Scratch folders hold temporary files, and are cleaned up even if the process that made them was killed."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock, Timeout

from tinyops.errors import DiskError

_LOCK = "in-use.lock"


class Scratch:
    """Each process owns one scratch folder. Its first use creates it, and removes those that dead processes left."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = FileLock(path / _LOCK, thread_local=False)

    @contextmanager
    def folder(self) -> Iterator[Path]:
        """Yield a new, empty folder, which is removed when the block ends."""
        try:
            if not self._lock.is_locked:
                self._path.mkdir(mode=0o700, parents=True, exist_ok=True)
                self._lock.acquire()
                remove_abandoned(self._path.parent)
            temporary = TemporaryDirectory(dir=self._path, ignore_cleanup_errors=True)
        except OSError as error:
            raise DiskError(f"Cannot write in {self._path.parent}: {error.strerror}. Change cache_dir.") from error
        with temporary as name:
            yield Path(name)


def remove_abandoned(parent: Path) -> None:
    """Remove the scratch folders whose processes have ended."""
    for lock in parent.glob(f"*/{_LOCK}"):
        with suppress(Timeout, OSError), FileLock(lock, blocking=False):
            shutil.rmtree(lock.parent, ignore_errors=True)
