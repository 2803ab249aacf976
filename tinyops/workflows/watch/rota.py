"""A watcher looks at the checkpoints that it has dealt with in turns, so that a look costs the same in a long run."""

from collections.abc import Iterable
from itertools import islice

NEWEST, PER_LOOK = 4, 8
"""Each look takes in so many of the highest steps, and so many of the others."""


class Rota:
    """The names that the next look leaves out. Those of one step have their turn together."""

    def __init__(self) -> None:
        self.resting: set[str] = set()
        self._queue: dict[int, set[str]] = {}

    def wake(self, all_steps: bool = False) -> None:
        """Wake the steps that have rested longest, or all."""
        for step in list(islice(self._queue, None if all_steps else PER_LOOK)):
            self.resting -= self._queue.pop(step)

    def rest(self, settled: Iterable[tuple[int, str]]) -> None:
        """Leave out these steps' names until their turn, except those of the highest steps."""
        settled = sorted(settled)
        newest = sorted({step for step, _ in settled})[-NEWEST:]
        for step, name in settled:
            if step not in newest:
                self._queue.setdefault(step, set()).add(name)
                self.resting.add(name)
