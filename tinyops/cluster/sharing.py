"""Scoring shares a pool with one long task, a refit, which gives way to it."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class WorkerSharing:
    """The count of who wants the pool's workers."""

    def __init__(self, capacity: Callable[[], int]) -> None:
        self._capacity = capacity
        self._changed = threading.Condition()
        self._lent = False
        self.scorers = 0
        """How many checkpoints are being scored, or wait for a worker."""

    @property
    def wanted(self) -> bool:
        """Whether scoring needs every worker, so that the long task should give its own back."""
        return self.scorers >= self._capacity()

    @contextmanager
    def scoring(self) -> Iterator[None]:
        """Wait until the long task has given back a worker that scoring needs."""
        try:
            with self._changed:
                self.scorers += 1
                self._changed.wait_for(lambda: not (self._lent and self.wanted))
            yield
        finally:
            with self._changed:
                self.scorers -= 1
                self._changed.notify_all()

    @contextmanager
    def spare(self) -> Iterator[None]:
        """Wait until scoring leaves a worker for the long task."""
        with self._changed:
            self._changed.wait_for(lambda: not self.wanted)
            self._lent = True
        try:
            yield
        finally:
            with self._changed:
                self._lent = False
                self._changed.notify_all()
