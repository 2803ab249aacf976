"""The backlog knows which checkpoints of a watched folder are waiting for a score."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from time import monotonic

from tinyops.checkpoints.files import is_url
from tinyops.checkpoints.holding import Holding, held_as
from tinyops.checkpoints.listing import Skipped, list_saved
from tinyops.checkpoints.saved import Saved
from tinyops.checkpoints.steps import TRAINER_STATE, step_in_name
from tinyops.checkpoints.weights import copying_seconds
from tinyops.errors import CheckpointError, first_line
from tinyops.progress import log
from tinyops.settings import Settings
from tinyops.tracking.training import TrainingStart
from tinyops.workflows.watch.rota import Rota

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


def missed(saved: Saved, fate: str = "deleted") -> Gap:
    """Return the gap of a checkpoint that was gone before its turn."""
    return Gap(saved.step, saved.stamp, "missed", f"{saved.name} was {fate} before it could be scored.")


class Backlog:
    """The checkpoints that have been saved whole and have no score yet, held so that the trainer cannot delete them."""

    def __init__(
        self,
        folder: str,
        owner: str,
        settings: Settings,
        scored: Collection[tuple[int, str]],
        handed_over: bool,
        start: TrainingStart | None = None,
        options: str = "",
    ) -> None:
        """Begin with the steps and stamps that are `scored`. With `handed_over`, take only what a callback holds."""
        self._folder, self._settings, self._handed_over = folder, settings, handed_over
        self.holding = None if is_url(folder) else Holding(Path(folder), owner, settings.held_gb, options)
        self._scored, self._start = scored, start
        self._is_live = self._had_last_call = False
        self._rota = Rota()
        self._taken: set[Saved] = set()
        self._holders: dict[int, Saved] = {}
        self._unsettled: dict[Saved | Skipped, float] = {}
        self._named: set[Skipped] = set()
        self._waiting: dict[int, Saved] = {}
        self._not_before: dict[Saved, float] = {}

    @property
    def is_settling(self) -> bool:
        return bool(self._unsettled)

    @property
    def has_taken_any(self) -> bool:
        return bool(self._holders)

    def look(self, last_call: bool) -> list[Gap | Skipped]:
        """Take in what is new. On the `last_call`, an incomplete checkpoint is not waited for."""
        self._is_live |= not last_call
        self._rota.wake(all_steps=last_call and not self._had_last_call)
        self._had_last_call |= last_call
        try:
            held = self.holding.held(self._rota.resting) if self.holding else []
            if self.holding and held:
                self.holding.attend()
            for saved in held:
                if not saved.fault:
                    self._take(saved)
            listed, skipped = ([], []) if self._handed_over else self._list()
            present = {saved.step for saved in listed} | {saved.step for saved in held if not saved.fault}
            outcomes = self._lost(held, present) + self._settle([*listed, *skipped], last_call)
            self._rota.rest(self._settled(held, listed, skipped))
            return outcomes
        except Exception as error:  # each file system raises its own client's errors
            fault = f"Cannot read the watched folder: {first_line(error)}."
            if last_call:
                raise CheckpointError(f"{fault} Check its address and your rights.") from error
            log.warning("%s Trying again.", fault)
            return []

    def newest(self, busy_steps: Collection[int], last_call: bool = False) -> Saved | None:
        """Take the highest step off the backlog. On the `last_call`, a retry does not wait for its time."""
        now = math.inf if last_call else monotonic()
        due = (step for step, saved in self._waiting.items() if self._not_before.get(saved, -math.inf) <= now)
        step = max((step for step in due if step not in busy_steps), default=None)
        return None if step is None else self._waiting.pop(step)

    def retry(self, saved: Saved, seconds: float, only_once: bool) -> None:
        """Put a checkpoint back, unless its step was saved again."""
        if not (only_once and saved in self._not_before) and self._waiting.setdefault(saved.step, saved) is saved:
            self._not_before[saved] = monotonic() + seconds

    def release(self, saved: Saved) -> None:
        """Stop holding a checkpoint."""
        if self.holding:
            self.holding.release(saved)

    def close(self) -> None:
        """Remove the folder of held checkpoints if it is empty."""
        if self.holding:
            self.holding.tidy()

    def _list(self) -> tuple[list[Saved], list[Skipped]]:
        converts = bool(self._settings.convert_command)
        listed, skipped = list_saved(self._folder, self._holders.values(), converts, self._rota.resting)
        if stale := [one for one in listed if self._has_stale_state(one)]:
            listed = [one for one in listed if one not in stale]
            cause = f"its {TRAINER_STATE} is older than its weights, so their step is not known yet"
            skipped += [Skipped(one.name, cause) for one in stale]
        start = self._start
        # A run that shows no sign of training may have been made for finished checkpoints.
        self._is_live |= bool(start and any(one.time >= start.time for one in listed))
        if not start or not (start.is_certain or self._is_live):
            return listed, skipped
        early = dict.fromkeys(
            one for one in listed if one.time < start.time and (one.step, one.stamp) not in self._scored
        )
        cause = "it was saved before the run began. If it belongs to the run, score it with `tinyops eval --run-id`"
        return [one for one in listed if one not in early], skipped + [Skipped(one.name, cause) for one in early]

    def _settled(self, held: list[Saved], listed: list[Saved], skipped: list[Skipped]) -> Iterator[tuple[int, str]]:
        """Yield the steps and names of what has been dealt with, and is not expected to change."""
        for saved in (*held, *listed):
            if self._holders.get(saved.step) == saved and not saved.fault:
                yield saved.step, held_as(saved)
        for saved in listed:
            if self._holders.get(saved.step) == saved and not saved.may_be_reused:
                yield saved.step, saved.name
        for one in self._named.intersection(skipped):
            if (step := step_in_name(one.name)) is not None:
                yield step, one.name

    def _has_stale_state(self, saved: Saved) -> bool:
        """Say whether the step is still that of the save before, as it is until the trainer has written all else."""
        if saved.state_lag <= 0 or saved in self._taken or (saved.step, saved.stamp) in self._scored:
            return False
        is_taken = saved.step in self._holders or any(step == saved.step for step, _ in self._scored)
        return is_taken or saved.state_lag > copying_seconds(saved.files)

    def _lost(self, held: Sequence[Saved], present: Collection[int]) -> list[Gap | Skipped]:
        """Return the gaps of checkpoints that are gone and whose steps have not been saved again."""
        overwritten = [saved for saved in held if saved.fault]
        for saved in overwritten:
            self.release(saved)
            if self._waiting.get(saved.step) == saved:
                del self._waiting[saved.step]
        absent = (one for one in self._unsettled if isinstance(one, Saved) and one.step not in present)
        # A checkpoint whose files remain was only listed too early, before the file that tells its step.
        gone = [saved for saved in absent if not (saved.files and saved.is_intact())]
        fates = dict.fromkeys(gone, "deleted or overwritten") | dict.fromkeys(overwritten, "overwritten")
        return [missed(saved, fate) for saved, fate in fates.items() if saved.step not in present]

    def _settle(self, found: Sequence[Saved | Skipped], last_call: bool) -> list[Gap | Skipped]:
        """Take the checkpoints that have stopped changing, and return what will get no score."""
        new = (one for one in found if one not in self._taken and one not in self._named)
        self._unsettled = {one: self._unsettled.get(one, monotonic()) for one in new}
        outcomes: list[Gap | Skipped] = []
        for one, since in list(self._unsettled.items()):
            is_quiet = (quiet := monotonic() - since) >= self._settings.settle_seconds
            if isinstance(one, Skipped):
                if not is_quiet:
                    continue
                self._named.add(one)
                outcomes.append(one)
            elif (one.step, one.stamp) in self._scored:
                self._take(one)
            elif is_quiet or one.is_sealed:
                try:
                    one.check_whole(self._settings)
                    self._take(self.holding.hold(one) if self.holding else one)
                except CheckpointError as error:
                    if not last_call and quiet < PATIENCE_SECONDS:
                        continue
                    outcomes.append(Gap(one.step, one.stamp, "failed", str(error)))
                    self._taken.add(one)
            else:
                continue
            del self._unsettled[one]
        return outcomes

    def _take(self, saved: Saved) -> None:
        if saved in self._taken:
            return
        self._taken.add(saved)
        self._holders[saved.step] = saved
        if (saved.step, saved.stamp) in self._scored:
            self.release(saved)
            return
        if earlier := self._waiting.get(saved.step):
            self.release(earlier)
        self._waiting[saved.step] = saved
