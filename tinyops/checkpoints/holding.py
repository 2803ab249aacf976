"""This module keeps a checkpoint's files until it is scored, even if the trainer deletes or overwrites them."""

import contextlib
import errno
import fnmatch
import os
import shutil
import tempfile
import time
from collections.abc import Container
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote, unquote

from filelock import FileLock, Timeout

from tinyops.checkpoints.saved import Saved, describe_saved
from tinyops.progress import log

FOLDER = "_tinyops_held"
"""The Hugging Face Trainer neither rotates nor uploads a folder with such a name."""
_ROOM_TO_SAVE = 8
"""The free space, in checkpoints' weights, that is left for the trainer's next save with its optimiser's state."""
_LONGEST_COPY_SECONDS = 3600
_OPTIONS = "options.txt"


def held_as(saved: Saved) -> str:
    """Return the name that a checkpoint has in a holding."""
    return f"{saved.step}@{saved.stamp}@{quote(saved.name, safe='=@+, ')}"


class Holding:
    """A holding is a folder of links to, or copies of, the checkpoints that one series of one run has yet to score.

    It outlasts the process, and several processes may share it.
    """

    def __init__(self, watched: Path, owner: str, most_gb: float, options: str = "") -> None:
        """Open `owner`'s holding in the watched folder. `options` say how to score, as flags of the command line."""
        self._options = options
        self.owner, self.folder = owner, watched / FOLDER / owner
        self._watched, self._most_bytes = watched, most_gb * 1e9
        self._lock = FileLock(self.folder / "watcher.lock", blocking=False, thread_local=False)
        self._reported: set[int | None] = set()
        self._sizes: dict[str, int] = {}
        """The bytes that each held checkpoint keeps on the disk, by its name here."""

    def hold(self, saved: Saved) -> Saved:
        """Return the checkpoint in a safe place, or as it is where the disk cap or the file system forbids that."""
        target, source = self._place(saved), Path(saved.place)
        source = source.parent if (is_file := source.is_file()) else source
        # A link would share whatever the next save writes to the same file.
        copies = saved.may_be_reused and FOLDER not in source.resolve().parts
        if not target.exists() and (copies or is_file or source != self._watched) and self._has_room(saved):
            try:
                self._make_folder()
                with tempfile.TemporaryDirectory(prefix=".", dir=self.folder) as scratch:
                    draft = Path(scratch, "files")
                    for path in saved.files:
                        (draft / path).parent.mkdir(parents=True, exist_ok=True)
                        if copies:
                            shutil.copy2(source / path, draft / path)
                        else:
                            (draft / path).hardlink_to((source / path).resolve())
                    if replace(saved, place=str(draft)).is_intact():
                        draft.rename(target)
            except OSError as error:
                self._report(saved, error)
        return replace(saved, place=str(target)) if target.exists() else saved

    def hand_over(self, saved: Saved, move: bool) -> None:
        """Leave the checkpoint for a watcher. One that cannot be held is pointed to."""
        self._make_folder()
        if move and self._has_room(saved):
            Path(saved.place).rename(self._place(saved))
        elif self.hold(saved) is saved:
            self._place(saved).symlink_to(saved.place)

    def held(self, left_out: Container[str] = ()) -> list[Saved]:
        """Return the held checkpoints, oldest first. One that has since been overwritten in place has a `fault`."""
        found = []
        for path in (self.folder / name for name in fnmatch.filter(self._names(left_out), "[0-9]*@*@*")):
            step, stamp, name = path.name.split("@", 2)
            with contextlib.suppress(FileNotFoundError):
                since, now = path.lstat().st_mtime_ns, describe_saved(path, int(step), unquote(name))
                fault = f"{now.name} was overwritten." if now.files and now.stamp != stamp else None
                found.append((since, replace(now, stamp=stamp, fault=fault)))
        return [saved for _, saved in sorted(found, key=lambda pair: pair[0])]

    def release(self, saved: Saved) -> None:
        """Remove the held links or copies of a checkpoint."""
        target = self._place(saved)
        with contextlib.suppress(OSError):  # it was never held, or another watcher was faster
            if target.is_symlink():
                target.unlink()
            else:
                shutil.rmtree(target.rename(target.with_name(f".{target.name}")))

    def attend(self) -> bool:
        """Show that a living watcher looks after these checkpoints. Return False if another does already."""
        if not self._lock.is_locked and self.folder.is_dir():
            with contextlib.suppress(Timeout, OSError):
                self._lock.acquire()
                for draft in self.folder.glob(".*/"):  # of a process that was killed
                    if time.time() - draft.stat().st_mtime > _LONGEST_COPY_SECONDS:
                        shutil.rmtree(draft)
        return self._lock.is_locked

    def noted_options(self) -> str | None:
        """Return the options of whoever began to hold here, if they are known."""
        return note.read_text() if (note := self.folder / _OPTIONS).is_file() else None

    def others(self) -> list[Holding]:
        """Return the holdings of other runs in the same folder."""
        owners = (folder.name for folder in sorted(self.folder.parent.glob("*/")) if folder != self.folder)
        return [Holding(self._watched, owner, self._most_bytes / 1e9) for owner in owners]

    def tidy(self) -> None:
        """Leave nothing behind in the trainer's folder, unless something is still held."""
        with contextlib.suppress(OSError):
            if self.attend():
                Path(self._lock.lock_file).unlink(missing_ok=True)
                self._lock.release()
            if not self.held():
                (self.folder / _OPTIONS).unlink(missing_ok=True)
            self.folder.rmdir()
            self.folder.parent.rmdir()

    def _make_folder(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        if self._options and not self.noted_options():
            with contextlib.suppress(OSError):
                (self.folder / _OPTIONS).write_text(self._options)

    def _report(self, saved: Saved, error: OSError) -> None:
        """Say once for each cause why checkpoints cannot be held. Scoring goes on from their own folders."""
        is_a_race = error.errno in (errno.ENOENT, errno.ENOTEMPTY)  # with the trainer, or another watcher
        if not is_a_race and error.errno not in self._reported:
            self._reported.add(error.errno)
            log.warning(
                "Cannot hold %s in %s (%s), so a checkpoint that is deleted before its turn gets no score. "
                "Hard links need a file system that has them, and the user who owns the checkpoints.",
                saved.name or saved.place,
                self.folder,
                error.strerror,
            )

    def _place(self, saved: Saved) -> Path:
        return self.folder / held_as(saved)

    def _names(self, left_out: Container[str]) -> list[str]:
        try:
            return [name for name in os.listdir(self.folder) if name not in left_out]  # noqa: PTH208
        except OSError:
            return []

    def _has_room(self, saved: Saved) -> bool:
        new = {held_as(one): 0 if Path(one.place).is_symlink() else one.size for one in self.held(self._sizes)}
        self._sizes |= new
        held = sum(self._sizes.get(name, 0) for name in self._names(()))
        with contextlib.suppress(OSError):
            free = shutil.disk_usage(saved.place).free
            return held + saved.size <= self._most_bytes and free > _ROOM_TO_SAVE * saved.size
        return False
