"""Which checkpoints of a watched folder are waiting for a score."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from time import monotonic

from tinyops.checkpoints.holding import Holding
from tinyops.checkpoints.listing import Saved, list_saved
from tinyops.checkpoints.remote import is_url
from tinyops.errors import CheckpointError, TinyopsError, first_line
from tinyops.progress import log
from tinyops.settings import Settings

PATIENCE_SECONDS = 300
"""How long an incomplete checkpoint may lie unchanged before it counts as failed. It is tried again if it changes."""


@dataclass(frozen=True)
class Gap:
    """A checkpoint that got no score."""

    step: int
    stamp: str
    state: str
    """`failed` or `missed`."""
    cause: str


def missed(saved: Saved) -> Gap:
    return Gap(saved.step, saved.stamp, "missed", f"{saved.name} was deleted before it could be scored.")


class Backlog:
    def __init__(
        self, folder: str, owner: str, settings: Settings, scored: Collection[tuple[int, str]], handed_over: bool
    ) -> None:
        """`scored` holds steps with their stamps. With `handed_over`, only what a callback holds is taken."""
        self._folder, self._settings, self._handed_over = folder, settings, handed_over
        self._holding = None if is_url(folder) else Holding(Path(folder), owner, settings.held_gb)
        self._scored = scored
        self._taken: set[Saved] = set()
        self._unsettled: dict[Saved, float] = {}
        self._waiting: dict[int, Saved] = {}
        self._not_before: dict[Saved, float] = {}

    @property
    def is_settling(self) -> bool:
        return bool(self._unsettled)

    def look(self, last_call: bool) -> list[Gap]:
        """Take in what is new. On the `last_call`, an incomplete checkpoint is not waited for."""
        held = self._holding.held() if self._holding else []
        for saved in held:
            self._take(saved)
        if self._handed_over:
            return []
        try:
            listed = list_saved(self._folder)
        except TinyopsError:
            raise
        except Exception as error:  # each file system raises its own client's errors
            fault = f"Cannot list the watched folder: {first_line(error)}."
            if last_call:
                raise CheckpointError(f"{fault} Check its address and your rights.") from error
            log.warning("%s Trying again.", fault)
            return []
        present = {saved.step for saved in (*listed, *held)}
        gaps = [missed(saved) for saved in self._unsettled if saved.step not in present]
        self._unsettled = {
            saved: self._unsettled.get(saved, monotonic()) for saved in listed if saved not in self._taken
        }
        for saved, since in list(self._unsettled.items()):
            if (saved.step, saved.stamp) in self._scored:
                self._take(saved)
            elif (quiet := monotonic() - since) >= self._settings.settle_seconds or saved.sealed:
                try:
                    saved.check_whole(self._settings.allow_pickle)
                    self._take(self._holding.hold(saved) if self._holding else saved)
                except CheckpointError as error:
                    if last_call or quiet >= PATIENCE_SECONDS:
                        gaps.append(Gap(saved.step, saved.stamp, "failed", str(error)))
                        self._taken.add(saved)
        self._unsettled = {saved: since for saved, since in self._unsettled.items() if saved not in self._taken}
        return gaps

    def newest(self, busy_steps: Collection[int]) -> Saved | None:
        """Takes it off the backlog."""
        due = (step for step, saved in self._waiting.items() if self._not_before.get(saved, -math.inf) <= monotonic())
        step = max((step for step in due if step not in busy_steps), default=None)
        return None if step is None else self._waiting.pop(step)

    def retry_once(self, saved: Saved, seconds: float) -> bool:
        """Put a checkpoint back, unless it has had its second chance or its step was saved again."""
        if saved in self._not_before or self._waiting.setdefault(saved.step, saved) is not saved:
            return False
        self._not_before[saved] = monotonic() + seconds
        return True

    def release(self, saved: Saved) -> None:
        if self._holding:
            self._holding.release(saved)

    def close(self) -> None:
        if self._holding:
            self._holding.tidy()

    def _take(self, saved: Saved) -> None:
        if saved in self._taken:
            return
        self._taken.add(saved)
        if (saved.step, saved.stamp) in self._scored:
            self.release(saved)
            return
        if earlier := self._waiting.get(saved.step):
            self.release(earlier)
        self._waiting[saved.step] = saved
