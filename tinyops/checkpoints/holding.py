"""Hard links that keep a checkpoint's files after the trainer has deleted them, until it is scored."""

import contextlib
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

from tinyops.checkpoints.listing import Saved, describe_saved

FOLDER = "_tinyops_held"
"""The Hugging Face Trainer neither rotates nor uploads a folder with such a name."""
_ROOM_TO_SAVE = 8
"""The free space, in checkpoints' weights, that is left for the trainer's next save with its optimiser's state."""


class Holding:
    """The held checkpoints of one series of one run. They outlast the process, and several may share them."""

    def __init__(self, watched: Path, owner: str, most_gb: float) -> None:
        self.folder = watched / FOLDER / owner
        self._most_bytes = most_gb * 1e9

    def hold(self, saved: Saved) -> Saved:
        """The checkpoint in a safe place, or as it is where the disk cap or the file system forbids that."""
        target = self._place(saved)
        if not target.exists() and self._has_room(saved):
            with contextlib.suppress(OSError):
                self.folder.mkdir(parents=True, exist_ok=True)
                with tempfile.TemporaryDirectory(prefix=".", dir=self.folder) as scratch:
                    (draft := Path(scratch, "links")).mkdir()
                    for file in saved.files:
                        (draft / file).hardlink_to(Path(saved.place, file).resolve())
                    draft.rename(target)
        return replace(saved, place=str(target)) if target.exists() else saved

    def hand_over(self, saved: Saved, move: bool) -> None:
        """Leave the checkpoint for a watcher. One that cannot be held is pointed to."""
        self.folder.mkdir(parents=True, exist_ok=True)
        if move and self._has_room(saved):
            Path(saved.place).rename(self._place(saved))
        elif self.hold(saved) is saved:
            self._place(saved).symlink_to(saved.place)

    def held(self) -> list[Saved]:
        """Oldest first. One that has since been overwritten in place is let go."""
        found = []
        for path in self.folder.glob("[0-9]*@*@*"):
            step, stamp, name = path.name.split("@", 2)
            with contextlib.suppress(FileNotFoundError):
                since, now = path.lstat().st_mtime_ns, describe_saved(path, int(step), name)
                if now.stamp == stamp or not now.files:
                    found.append((since, replace(now, stamp=stamp)))
                elif not path.is_symlink() or path.exists():
                    self.release(replace(now, stamp=stamp))
        return [saved for _, saved in sorted(found, key=lambda pair: pair[0])]

    def release(self, saved: Saved) -> None:
        target = self._place(saved)
        with contextlib.suppress(OSError):  # it was never held, or another watcher was faster
            if target.is_symlink():
                target.unlink()
            else:
                shutil.rmtree(target.rename(target.with_name(f".{target.name}")))

    def tidy(self) -> None:
        """Leave nothing behind in the trainer's folder, unless something is still held."""
        with contextlib.suppress(OSError):
            self.folder.rmdir()
            self.folder.parent.rmdir()

    def _place(self, saved: Saved) -> Path:
        return self.folder / f"{saved.step}@{saved.stamp}@{saved.name}"

    def _has_room(self, saved: Saved) -> bool:
        size = sum(saved.files.values())
        held = sum(sum(one.files.values()) for one in self.held() if not Path(one.place).is_symlink())
        with contextlib.suppress(OSError):
            return held + size <= self._most_bytes and shutil.disk_usage(saved.place).free > _ROOM_TO_SAVE * size
        return False
