"""A worker is one engine in one process, which is replaced when it dies or cannot take the next checkpoint."""

import contextlib
import math
import shutil
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tinyops.checkpoints.locate import Source
from tinyops.cluster.logs import WorkerLog
from tinyops.engines.engine import Change
from tinyops.errors import CheckpointError, ClusterError, ContextTooShortError, EngineError, TinyopsError, first_line
from tinyops.privacy import NO_TELEMETRY
from tinyops.progress import log
from tinyops.records import Answer, Deliver, Origin
from tinyops.settings import Settings

if TYPE_CHECKING:  # a worker starts sooner without NumPy's import
    from tinyops.protocols.prompts import Prompt

ATTEMPTS = 3
SWAP_TOLERANCE = 1e-3
"""In nats, on the probe text. A false alarm only costs time."""
# OpenMP's default of long busy waits makes a model ten times slower beside any other work.
ENVIRONMENT = NO_TELEMETRY | {"GOMP_SPINCOUNT": "3000", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}


class CallFailedError(Exception):
    """A method has raised `cause` in the worker's process."""

    def __init__(self, cause: Exception) -> None:
        super().__init__(cause)
        self.cause = cause


class ProcessDiedError(Exception):
    """The worker's process has ended, or cannot be reached."""


class Worker(ABC):
    """This class is the caller's handle on a worker. It starts the actor, and retries on a new one if that dies."""

    def __init__(
        self, settings: Settings, gpus: float, threads: int, sound_swaps: dict[tuple[str, str], bool], folder: Path
    ) -> None:
        """Prepare a worker, whose process starts at its first use.

        `sound_swaps` holds, by node and architecture, whether swapped weights gave a cold start's answers. Relative
        paths start from `folder`.
        """
        self._folder, self._gpus, self._threads = folder, gpus, threads
        self._settings, self._sound_swaps = settings, sound_swaps
        self._actor: Any = None
        self._log: WorkerLog | None = None
        """Known once the process has a place."""
        self._longest_request = 0
        self._current: Source | None = None
        self._origins: dict[str, Origin] = {}
        self._closed = False
        self.seconds: dict[str, float] = {}
        """Spent in `load` and in `model` since `forget`."""
        self.work = Counter[str]()
        """The engine's sequential `steps` and computed `tokens` since `forget`."""

    @property
    def outputs_at_once(self) -> int:
        """How many long outputs are worth asking this worker for at once."""
        from tinyops.engines.catalog import outputs_at_once  # which imports NumPy

        return outputs_at_once(self._settings, has_gpu=bool(self._gpus))

    def start(self) -> None:
        """Start the worker's process, and return while it imports its engine."""
        if self._closed:
            raise ClusterError("The worker was stopped.")
        if self._actor is None:
            self._scratch = self._settings.new_scratch_path()
            self._actor = self._launch(self._settings, self._gpus, self._threads, self._scratch, self._longest_request)

    def describe_engine(self) -> str:
        """Name the worker's engine, its release, its precision and its devices."""
        return self._persist(None, lambda: str(self._call("describe_engine")))

    def open(self, source: Source) -> Origin:
        """Check and fingerprint a checkpoint on the worker's node, and return its origin."""
        return self._persist(source, lambda: self._origins[source.name])

    def answer(self, source: Source, prompts: Sequence[Prompt], deliver: Deliver = lambda _: None) -> list[Answer]:
        """Return the checkpoint's answers in the order of the prompts. Generated text is not graded yet.

        `deliver` gets each of them once as it arrives, while the engine goes on.
        """
        answers: dict[int, Answer] = {}

        def ask_the_rest() -> None:
            waiting = [place for place in range(len(prompts)) if place not in answers]
            for batch, seconds, work in self._stream("answer", [prompts[at] for at in waiting], self._settings.seed):
                answers.update(arrived := {waiting[index]: answer for index, answer in batch.items()})
                self.seconds |= {clock: self.seconds.get(clock, 0) + spent for clock, spent in seconds.items()}
                self.work.update(work)
                try:
                    deliver(arrived)
                except Exception:
                    if len(answers) < len(prompts):  # nothing less stops the engine from writing the rest
                        self._end_process()
                    raise

        def ask_and_grow() -> None:
            while True:
                try:
                    return ask_the_rest()
                except CallFailedError as error:
                    if not isinstance(error.cause, ContextTooShortError):
                        raise
                log.info("The engine starts again, with room for longer prompts.")
                self._open_cold(source)
                self._current = source

        self._persist(source, ask_and_grow)
        return [answers[place] for place in range(len(prompts))]

    def forget(self) -> None:
        """Drop the checkpoints and their downloads, but keep the engine."""
        self._current, self._origins, self.seconds, self.work = None, {}, {}, Counter()
        if self._log:
            with contextlib.suppress(CallFailedError, ProcessDiedError):
                self._call("forget", seconds=30)

    def close(self) -> None:
        """End the worker's process for good."""
        self._closed = True
        self._end_process()

    def _end_process(self) -> None:
        """Kill the actor and remove its downloads. Nothing less makes an engine give a GPU back."""
        actor, self._actor, self._log, self._current = self._actor, None, None, None
        if actor is not None:
            self._kill(actor)
            # On another node, or if this process is killed, the next worker there removes it.
            shutil.rmtree(self._scratch, ignore_errors=True)

    def _persist[Value](self, source: Source | None, work: Callable[[], Value], attempts: int = ATTEMPTS) -> Value:
        """Do `work` with `source` open, and again on a new actor if this one dies."""
        subject = source.name if source else "starting"
        try:
            self.start()
            self._wait_for_a_place()
            if source:
                self._switch_to(source)
            return work()
        except CallFailedError as error:
            cause = error.cause
            if isinstance(cause, TinyopsError) and not isinstance(cause, EngineError):
                raise cause from None
            logged = self._describe_log()
            self._end_process()  # an engine that has failed may be in any state
            if isinstance(cause, EngineError):
                raise type(cause)(f"{cause}{logged}") from None
            raise EngineError(f"The worker failed on {subject}: {first_line(cause)}.{logged}") from error
        except ProcessDiedError as error:
            logged = self._describe_log() if attempts == 1 else ""
            self._end_process()
            if attempts == 1 or self._closed:
                raise ClusterError(
                    f"{ATTEMPTS} workers died on {subject} ({first_line(error)}). Check that the model fits in "
                    f"memory, and that every node has tinyops installed.{logged}"
                ) from error
            log.warning("A worker died on %s. Trying another.", subject)
            return self._persist(source, work, attempts - 1)

    def _describe_log(self) -> str:
        return f" {self._log.describe()}" if self._log else ""

    def _switch_to(self, source: Source) -> None:
        """Open `source`, in a new process if need be. The first swap of its kind is checked against a cold start."""
        if self._current is source:
            return
        self._current = None
        change, kind = self._open(source)
        if change is Change.SWAP and kind not in self._sound_swaps:
            swapped = math.nan
            # vLLM refuses to swap some quantised weights. If the checkpoint is at fault, the cold start says so.
            with contextlib.suppress(CallFailedError):
                swapped = self._call("probe")
            self._open_cold(source)
            self._sound_swaps[kind] = abs(self._call("probe") - swapped) <= SWAP_TOLERANCE
            if not self._sound_swaps[kind]:
                log.warning("This engine answers differently after a swap of weights, so each checkpoint starts cold.")
        elif change is Change.RESTART or (change is Change.SWAP and not self._sound_swaps[kind]):
            self._open_cold(source)
        self._current = source

    def _open_cold(self, source: Source) -> None:
        self._longest_request = self._call("longest_request")
        self._call("forget")
        self._end_process()
        self._open(source)

    def _open(self, source: Source) -> tuple[Change, tuple[str, str]]:
        self.start()
        node = self._wait_for_a_place()
        origin, change, architecture = self._call("open", source, self._folder)
        if self._origins.setdefault(source.name, origin) != origin:
            raise CheckpointError(f"{source.name} changed while it was being evaluated. Evaluate it again.")
        return change, (node, architecture)

    def _wait_for_a_place(self) -> str:
        self._log = self._log or self._find_log()
        return self._log.node

    @abstractmethod
    def _launch(self, *arguments: Any) -> Any:
        """Start a process with an `Actor` of these arguments, have it import its engine, and return its handle."""

    @abstractmethod
    def _find_log(self) -> WorkerLog:
        """Wait until the process has a place, and return its log."""

    @abstractmethod
    def _call(self, method: str, *arguments: Any, seconds: float | None = None) -> Any:
        """Return what a method of the actor returns. One that is far away is waited for so many `seconds` at most."""

    @abstractmethod
    def _stream(self, method: str, *arguments: Any) -> Iterator[Any]:
        """Yield what a method of the actor yields."""

    @abstractmethod
    def _kill(self, actor: Any) -> None:
        """End the process with this handle."""
