"""A pool keeps workers warm, and lends each to one caller at a time."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from time import monotonic

from cachetools import TTLCache, cached

from tinyops.cluster.placement import plan_placement
from tinyops.cluster.ray_worker import RayWorker
from tinyops.cluster.runtime import connect
from tinyops.settings import Settings

IDLE_SECONDS = 300
"""The time after which a worker gives back devices that others may be waiting for, unless `idle_seconds` is set."""
CAPACITY_SECONDS = 5
"""How long the cluster's size is taken to stay the same. Asking for it lists every node."""


class Pool:
    """The workers of one process. Callers keep within `capacity`, since a worker beyond it would wait for room."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._folder = settings, Path.cwd()
        connect(settings)
        self._sound_swaps: dict[tuple[str, str], bool] = {}
        self._lock = threading.Lock()
        self._idle: dict[RayWorker, float] = {}
        self._busy: set[RayWorker] = set()
        remember = cached(TTLCache[tuple[()], int](1, CAPACITY_SECONDS), lock=threading.Lock())
        self._count_workers = remember(lambda: plan_placement(settings).workers)

    @property
    def capacity(self) -> int:
        return self._count_workers()

    def warm_up(self) -> None:
        """Start a worker in the background, ahead of its first checkpoint."""
        with self.worker() as worker:
            worker.start()

    @contextmanager
    def worker(self) -> Iterator[RayWorker]:
        """Lend a worker, which is a warm one if any is idle."""
        with self._lock:
            if self._idle:  # the one used last, so that the others can expire
                worker, _ = self._idle.popitem()
            else:
                placement, make_room = plan_placement(self._settings), partial(self.release_idle, 0)
                worker = RayWorker(self._settings, placement, self._sound_swaps, self._folder, make_room)
            self._busy.add(worker)
        try:
            yield worker
        except KeyboardInterrupt:
            worker.close()
            raise
        finally:
            worker.forget()
            with self._lock:
                self._busy.discard(worker)
                self._idle[worker] = monotonic()

    def release_idle(self, seconds: float | None = None) -> None:
        """End the workers that have had no checkpoint for so long, or for `idle_seconds`.

        If neither is given, the one used last stays warm where its devices are tinyops' own.
        """
        seconds = self._settings.idle_seconds if seconds is None else seconds
        with self._lock:
            idle = list(self._idle.items())
            if seconds is None:
                seconds = IDLE_SECONDS
                if idle and idle[-1][0].owns_its_devices:
                    idle.pop()
            for worker, since in idle:
                if monotonic() - since >= seconds:
                    del self._idle[worker]
                    worker.close()

    def close(self) -> None:
        """End every worker."""
        with self._lock:
            for worker in (*self._idle, *self._busy):
                worker.close()
            self._idle.clear()
