"""A worker's process may be a Ray actor, wherever the cluster has room for it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from time import monotonic
from typing import Any

import ray
from ray.exceptions import GetTimeoutError, ObjectLostError, OutOfMemoryError, RayActorError, RayTaskError

from tinyops.cluster.actor import Actor
from tinyops.cluster.logs import WorkerLog
from tinyops.cluster.placement import Placement
from tinyops.cluster.runtime import is_private
from tinyops.cluster.worker import ENVIRONMENT, CallFailedError, ProcessDiedError, Worker
from tinyops.errors import ClusterError
from tinyops.settings import Settings

_SECONDS_TO_START = 10
_RemoteActor = ray.remote(Actor)


class RayWorker(Worker):
    """A worker on a Ray cluster."""

    def __init__(
        self,
        settings: Settings,
        placement: Placement,
        sound_swaps: dict[tuple[str, str], bool],
        folder: Path,
        make_room: Callable[[], None],
    ) -> None:
        """Prepare a worker that calls `make_room` while the cluster has no place for it."""
        super().__init__(settings, placement.gpus, placement.threads, sound_swaps, folder)
        self._placement, self._make_room = placement, make_room

    @property
    def owns_its_devices(self) -> bool:
        """Say whether nobody else could use the worker's devices: Ray is private, and no GPU is shared."""
        return is_private() and not 0 < self._placement.gpus < 1

    def _launch(self, *arguments: Any) -> Any:
        place = self._placement
        environment = ENVIRONMENT | ({} if place.gpus else {"CUDA_VISIBLE_DEVICES": ""})
        options = {"num_gpus": place.gpus, "num_cpus": place.cpus, "runtime_env": {"env_vars": environment}}
        actor = _RemoteActor.options(**options).remote(*arguments)
        self._placed = actor.placed.remote()
        actor.describe_engine.remote()
        return actor

    def _find_log(self) -> WorkerLog:
        deadline = monotonic() + self._settings.placement_seconds
        while not ray.wait([self._placed], timeout=_SECONDS_TO_START)[0]:
            self._make_room()
            if monotonic() < deadline:
                continue
            self._end_process()
            raise ClusterError(
                f"No node had {self._placement.gpus:g} GPUs and {self._placement.cpus} CPUs free within "
                f"{self._settings.placement_seconds:g} s. Free some, or raise placement_seconds."
            )
        with _translating_faults():
            return ray.get(self._placed)

    def _call(self, method: str, *arguments: Any, seconds: float | None = None) -> Any:
        with _translating_faults():
            return ray.get(getattr(self._actor, method).remote(*arguments), timeout=seconds)

    def _stream(self, method: str, *arguments: Any) -> Iterator[Any]:
        with _translating_faults():
            yield from map(ray.get, getattr(self._actor, method).remote(*arguments))

    def _kill(self, actor: Any) -> None:
        if ray.is_initialized():
            ray.kill(actor)


@contextmanager
def _translating_faults() -> Iterator[None]:
    try:
        yield
    except RayTaskError as error:
        raise CallFailedError(error.cause) from error
    except (RayActorError, ObjectLostError, OutOfMemoryError, GetTimeoutError) as error:
        raise ProcessDiedError(str(error)) from error
