"""Progress goes to standard error, as bars on a terminal and as occasional lines in a log."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from time import monotonic
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

log = logging.getLogger("tinyops")


class _Console(Console):
    """This console ignores a full disk or a closed pipe, so that a failure to log never ends the work."""

    def print(self, *parts: Any, **options: Any) -> None:
        with suppress(OSError):
            super().print(*parts, **options)

    def on_broken_pipe(self) -> None:
        self.quiet = True


console = _Console(stderr=True, markup=False, highlight=False, emoji=False)
_SECONDS_BETWEEN_LINES = 10

_columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
_bars = Progress(*_columns, console=console, transient=True, redirect_stdout=False, disable=not console.is_terminal)
_lock = threading.Lock()


def printable(text: object) -> str:
    """Return the text with its control characters escaped, so that a terminal does not obey them."""
    return "".join(c if c.isprintable() or c in "\n\t" else repr(c)[1:-1] for c in str(text))


def say(line: str) -> None:
    """Print a line in a program that is not tinyops' own, where its log is not shown."""
    console.print(printable(line), soft_wrap=True)


@contextmanager
def task(description: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Show a task's progress while the block runs, and yield a function that adds to the count of finished work."""
    with _lock:
        bar = _bars.add_task(printable(description), total=total)
        _bars.start()
    done, last_line = 0, monotonic()

    def advance(count: int) -> None:
        nonlocal done, last_line
        done += count
        _bars.update(bar, completed=done, total=total and max(total, done))
        if _bars.disable and monotonic() - last_line > _SECONDS_BETWEEN_LINES:
            log.info("%s: %d of %s", description, done, max(total, done) if total else "?")
            last_line = monotonic()

    try:
        yield advance
    finally:
        with _lock:
            _bars.remove_task(bar)
            if not _bars.tasks and not _bars.disable:
                _bars.stop()
