"""A worker is one engine in one Ray actor, which is replaced when it dies or cannot take the next checkpoint."""

import contextlib
import math
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from time import monotonic
from typing import Any

import ray
from ray.exceptions import ObjectLostError, OutOfMemoryError, RayActorError, RayError, RayTaskError

from tinyops.checkpoints.locate import Source
from tinyops.cluster.actor import Actor
from tinyops.cluster.logs import WorkerLog
from tinyops.cluster.placement import Placement
from tinyops.cluster.runtime import is_private
from tinyops.engines.engine import Change
from tinyops.errors import CheckpointError, ClusterError, ContextTooShortError, EngineError, TinyopsError, first_line
from tinyops.privacy import NO_TELEMETRY
from tinyops.progress import log
from tinyops.protocols.prompts import Prompt
from tinyops.records import Answer, Origin
from tinyops.settings import Settings

ATTEMPTS = 3
_SECONDS_TO_START = 10
SWAP_TOLERANCE = 1e-3
"""In nats, on the probe text. A false alarm only costs time."""
# OpenMP's default of long busy waits makes a model ten times slower beside any other work.
_ENVIRONMENT = NO_TELEMETRY | {"GOMP_SPINCOUNT": "3000", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
_RemoteActor = ray.remote(Actor)


class Worker:
    """This class is the caller's handle on a worker. It starts the actor, and retries on a new one if that dies."""

    def __init__(
        self,
        settings: Settings,
        placement: Placement,
        sound_swaps: dict[tuple[str, str], bool],
        folder: Path,
        make_room: Callable[[], None],
    ) -> None:
        """Prepare a worker, whose process starts at its first use.

        `sound_swaps` holds, by node and architecture, whether swapped weights gave a cold start's answers. Relative
        paths start from `folder`. `make_room` is called while the cluster has no place for the worker.
        """
        self._folder, self._make_room = folder, make_room
        self._settings, self._placement, self._sound_swaps = settings, placement, sound_swaps
        self._actor: Any = None
        self._log: WorkerLog | None = None
        """Known once the process has a place."""
        self._longest_request = 0
        self._current: Source | None = None
        self._origins: dict[str, Origin] = {}
        self._closed = False
        self.seconds: dict[str, float] = {}
        """Spent in `load` and in `model` since `forget`."""

    @property
    def owns_its_devices(self) -> bool:
        """Say whether nobody else could use the worker's devices: Ray is private, and no GPU is shared."""
        return is_private() and not 0 < self._placement.gpus < 1

    def start(self) -> None:
        """Start the worker's process, and return while it imports its engine."""
        if self._closed:
            raise ClusterError("The worker was stopped.")
        if self._actor is None:
            place = self._placement
            environment = _ENVIRONMENT | ({} if place.gpus else {"CUDA_VISIBLE_DEVICES": ""})
            options = {"num_gpus": place.gpus, "num_cpus": place.cpus, "runtime_env": {"env_vars": environment}}
            self._scratch = self._settings.new_scratch_path()
            self._actor = _RemoteActor.options(**options).remote(
                self._settings, place.gpus, place.threads, self._scratch, self._longest_request
            )
            self._placed = self._actor.placed.remote()
            self._actor.describe_engine.remote()

    def describe_engine(self) -> str:
        """Name the worker's engine, its release, its precision and its devices."""
        return self._persist(None, lambda: str(ray.get(self._actor.describe_engine.remote())))

    def open(self, source: Source) -> Origin:
        """Check and fingerprint a checkpoint on the worker's node, and return its origin."""
        return self._persist(source, lambda: self._origins[source.name])

    def answer(
        self, source: Source, prompts: Sequence[Prompt], trial: int, advance: Callable[[int], None]
    ) -> list[Answer]:
        """Return the checkpoint's answers in the order of the prompts. Generated text is not graded yet.

        `advance` is called with the number of answers in each batch as it arrives.
        """
        answers: dict[str, Answer] = {}

        def ask_the_rest() -> None:
            waiting = [prompt for prompt in prompts if prompt.item.item_id not in answers]
            for ref in self._actor.answer.remote(waiting, self._settings.seed, trial):
                batch, seconds = ray.get(ref)
                answers.update((answer.item_id, answer) for answer in batch)
                self.seconds |= {clock: self.seconds.get(clock, 0) + spent for clock, spent in seconds.items()}
                advance(len(batch))

        def ask_and_grow() -> None:
            while True:
                try:
                    return ask_the_rest()
                except RayTaskError as error:
                    if not isinstance(error.cause, ContextTooShortError):
                        raise
                log.info("The engine starts again, with room for longer prompts.")
                self._open_cold(source)
                self._current = source

        self._persist(source, ask_and_grow)
        return [answers[prompt.item.item_id] for prompt in prompts]

    def forget(self) -> None:
        """Drop the checkpoints and their downloads, but keep the engine."""
        self._current, self._origins, self.seconds = None, {}, {}
        if self._log:
            with contextlib.suppress(RayError):
                ray.get(self._actor.forget.remote(), timeout=30)

    def close(self) -> None:
        """End the worker's process for good."""
        self._closed = True
        self._end_process()

    def _end_process(self) -> None:
        """Kill the actor and remove its downloads. Nothing less makes an engine give a GPU back."""
        actor, self._actor, self._log, self._current = self._actor, None, None, None
        if actor is not None:
            if ray.is_initialized():
                ray.kill(actor)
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
        except RayTaskError as error:
            cause = error.cause
            if isinstance(cause, TinyopsError) and not isinstance(cause, EngineError):
                raise cause from None
            logged = self._describe_log()
            self._end_process()  # an engine that has failed may be in any state
            if isinstance(cause, EngineError):
                raise type(cause)(f"{cause}{logged}") from None
            raise EngineError(f"The worker failed on {subject}: {first_line(cause)}.{logged}") from error
        except (RayActorError, ObjectLostError, OutOfMemoryError) as error:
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
            with contextlib.suppress(RayTaskError):
                swapped = ray.get(self._actor.probe.remote())
            self._open_cold(source)
            self._sound_swaps[kind] = abs(ray.get(self._actor.probe.remote()) - swapped) <= SWAP_TOLERANCE
            if not self._sound_swaps[kind]:
                log.warning("This engine answers differently after a swap of weights, so each checkpoint starts cold.")
        elif change is Change.RESTART or (change is Change.SWAP and not self._sound_swaps[kind]):
            self._open_cold(source)
        self._current = source

    def _open_cold(self, source: Source) -> None:
        self._longest_request = ray.get(self._actor.longest_request.remote())
        ray.get(self._actor.forget.remote())
        self._end_process()
        self._open(source)

    def _open(self, source: Source) -> tuple[Change, tuple[str, str]]:
        self.start()
        node = self._wait_for_a_place()
        origin, change, architecture = ray.get(self._actor.open.remote(source, self._folder))
        if self._origins.setdefault(source.name, origin) != origin:
            raise CheckpointError(f"{source.name} changed while it was being evaluated. Evaluate it again.")
        return change, (node, architecture)

    def _wait_for_a_place(self) -> str:
        deadline = monotonic() + self._settings.placement_seconds
        while not self._log and not ray.wait([self._placed], timeout=_SECONDS_TO_START)[0]:
            self._make_room()
            if monotonic() < deadline:
                continue
            self._end_process()
            raise ClusterError(
                f"No node had {self._placement.gpus:g} GPUs and {self._placement.cpus} CPUs free within "
                f"{self._settings.placement_seconds:g} s. Free some, or raise placement_seconds."
            )
        self._log = self._log or ray.get(self._placed)
        return self._log.node
