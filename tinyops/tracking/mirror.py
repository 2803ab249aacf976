"""Scores are copied to TensorBoard and W&B, each at its own step however late it comes. MLflow stays the record.

In both, the copy is a run of its own beside the trainer's. TensorBoard drops a run's later steps when an earlier one
comes, and a second writer to a W&B run can overwrite the first one's history, even in W&B's shared mode.
"""

import io
import math
import os
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tinyops.errors import InputError, TrackingError, first_line
from tinyops.extras import require_extra
from tinyops.progress import log

WANDB_STEP = "train/global_step"
"""The axis of the Hugging Face Trainer's charts."""
_TRAINERS_VARIABLES = ("SERVICE", "SWEEP_ID", "LAUNCH", "RESUME_FROM", "FORK_FROM")
"""Inherited from a trainer, these `WANDB_` variables would tie the mirror to its process or to its run."""
_WANDB_RUN = re.compile(r"(?:(?P<entity>[^/]+)/)?(?P<project>[^/]+)/(?P<id>[\w.-]+)")


class Mirror(ExitStack):
    """The copies of one series of scores. Only making it can raise: later faults are warnings."""

    def __init__(self, series: str, tensorboard: str | None = None, wandb_run: str | None = None) -> None:
        """Mirror into a `tensorboard` log folder, and beside the W&B run `[ENTITY/]PROJECT/ID`, if they are given."""
        super().__init__()
        self._series = series
        self._writers: dict[str, Callable[[int, Mapping[str, float]], None]] = {}
        if tensorboard:
            self._writers["TensorBoard"] = _EventFile(tensorboard, series).write
        if wandb_run:
            self._writers["W&B"] = self.enter_context(_wandb_writer(wandb_run, series))

    def log(self, step: int, metrics: Mapping[str, float]) -> None:
        """Copy one step's metrics, which are named within the series."""
        named = {f"{self._series}/{name}": value for name, value in metrics.items() if math.isfinite(value)}
        for tracker, write in self._writers.items():
            with _warning(f"Step {step} was not copied to {tracker}"):
                write(step, named)


class _EventFile:
    """A TensorBoard run that is kept in order of step, by replacing its file at each score."""

    def __init__(self, logs: str, series: str) -> None:
        require_extra("tensorboard", "--tensorboard")
        if "://" in logs:
            raise InputError("--tensorboard takes a local folder, not a URL. Copy it to the bucket afterwards.")
        self._folder = Path(logs).expanduser() / series
        self._frames: dict[int, bytes] = {}
        self._own_file: Path | None = None
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"Cannot write in {logs}: {first_line(error)}. Give --tensorboard another.") from error

    def write(self, step: int, metrics: Mapping[str, float]) -> None:
        from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
        from tensorboard.compat.proto.event_pb2 import Event, SessionLog
        from tensorboard.compat.proto.summary_pb2 import Summary

        summary = Summary(value=[Summary.Value(tag=name, simple_value=value) for name, value in metrics.items()])
        self._frames[step] = _frame(Event(wall_time=time.time(), step=step, summary=summary).SerializeToString())
        replaced = sorted(self._folder.glob("events.out.tfevents.*.tinyops"))
        for file in (file for file in replaced if file != self._own_file):  # an earlier watcher's, or a second one's
            for event in LegacyEventFileLoader(str(file)).Load():
                if event.HasField("summary") and event.step not in self._frames:
                    self._frames[event.step] = _frame(event.SerializeToString())
        # The restart makes a TensorBoard that is running forget what it read from the file before.
        opening = Event(file_version="brain.Event:2"), Event(session_log=SessionLog(status=SessionLog.START))
        frames = [_frame(event.SerializeToString()) for event in opening]
        (draft := self._folder / f".draft-{os.getpid()}").write_bytes(
            b"".join(frames + [self._frames[number] for number in sorted(self._frames)])
        )
        self._own_file = draft.rename(self._folder / f"events.out.tfevents.{time.time():.6f}.tinyops")
        for file in replaced:
            file.unlink(missing_ok=True)


def _frame(event: bytes) -> bytes:
    """Return an event with the length and checksums that it has in a file."""
    from tensorboard.summary.writer.record_writer import RecordWriter

    RecordWriter(buffer := io.BytesIO()).write(event)
    return buffer.getvalue()


@contextmanager
def _wandb_writer(beside: str, series: str) -> Iterator[Callable[[int, Mapping[str, float]], None]]:
    """Open the run `ID-SERIES`, or go on with it, and yield a function that logs a step to it."""
    require_extra("wandb", "--wandb")
    if not (parts := _WANDB_RUN.fullmatch(beside)):
        raise InputError("--wandb takes the trainer's run as PROJECT/ID or ENTITY/PROJECT/ID.")
    for name in _TRAINERS_VARIABLES:
        os.environ.pop(f"WANDB_{name}", None)
    import wandb

    name = f"{parts['id']}-{series}"
    try:
        run = wandb.init(
            entity=parts["entity"],
            project=parts["project"],
            id=name,
            name=name,
            job_type="eval",
            resume="allow",
            reinit="create_new",
            # The watcher's command line and log are not sent, as they may hold logins or a private bank's text.
            settings=wandb.Settings(
                console="off",
                silent=True,
                save_code=False,
                disable_git=True,
                x_disable_meta=True,
                x_disable_stats=True,
                x_save_requirements=False,
            ),
        )
    except Exception as error:
        raise TrackingError(
            f"Cannot open the W&B run {name}: {first_line(error)}. Run `wandb login`, or set WANDB_MODE=offline."
        ) from error
    charted: set[str] = set()

    def write(step: int, metrics: Mapping[str, float]) -> None:
        for metric in metrics.keys() - charted:
            run.define_metric(metric, step_metric=WANDB_STEP)
            charted.add(metric)
        run.log({**metrics, WANDB_STEP: step})

    try:
        yield write
    finally:
        with _warning("The W&B run was not closed"):
            run.finish()


@contextmanager
def _warning(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        log.warning("%s: %s. The scores are still logged to MLflow.", what, first_line(error))
