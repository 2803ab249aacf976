"""This module runs a trainer's companion in a process of its own."""

import contextlib
import subprocess
import sys
import threading
from collections.abc import Mapping
from pathlib import Path
from time import monotonic, sleep

from tinyops.progress import log
from tinyops.workflows.training.channel import Channel

FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 2, 600
"""Between restarts. The pause doubles, so that a companion which cannot start takes little from the trainer."""
LAST_TRIES = 2
"""The restarts that it gets once training has ended."""
_POLL_SECONDS = 0.2


class Companion:
    """This class starts the companion's process with its plan, and starts it again whenever it dies."""

    def __init__(self, plan: str, environment: Mapping[str, str]) -> None:
        self.inbox, self.replies = Channel(), Channel()
        self.inbox.send("plan", plan=plan)
        self._environment, self._folder = environment, Path.cwd()
        self._lock, self._finishing = threading.Lock(), threading.Event()
        self._pause: float = FIRST_PAUSE_SECONDS
        self._start()
        threading.Thread(target=self._supervise, daemon=True).start()

    def revive(self) -> None:
        """Start the companion again if it has ended."""
        with self._lock:
            if (status := self._process.poll()) is not None:
                log.warning("tinyops: its companion process has ended with status %d, and is started again.", status)
                self._tell_to_finish()
                self._start()

    def finish(self, seconds: float) -> bool:
        """Tell the companion that no more steps come, and say whether it has ended within `seconds`."""
        self._finishing.set()
        deadline = monotonic() + seconds
        with contextlib.suppress(subprocess.TimeoutExpired, OSError):
            for _ in range(1 + LAST_TRIES):
                self.revive()
                self._tell_to_finish()
                if self._process.wait(max(0, deadline - monotonic())) >= 0:  # else a signal has killed it
                    break
            return True
        return False

    def _start(self) -> None:
        self._started = monotonic()
        channels = self.inbox.descriptor, self.replies.descriptor
        self._process = subprocess.Popen(
            [sys.executable, "-m", "tinyops", "accompany", *map(str, channels)],
            pass_fds=channels,
            cwd=self._folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            env=self._environment,
            start_new_session=True,  # it scores what it has even if the trainer is interrupted
        )

    def _tell_to_finish(self) -> None:
        """Send the companion a line. Closing the pipe is not enough, as the trainer's forks may keep it open."""
        if (pipe := self._process.stdin) and not pipe.closed:
            with contextlib.suppress(BrokenPipeError), pipe:
                pipe.write(b"\n")

    def _supervise(self) -> None:
        while not self._finishing.is_set():
            sleep(_POLL_SECONDS)
            if self._process.poll() is None:
                continue
            if monotonic() - self._started > LONGEST_PAUSE_SECONDS:
                self._pause = FIRST_PAUSE_SECONDS
            if not self._finishing.wait(self._pause):
                self._pause = min(2 * self._pause, LONGEST_PAUSE_SECONDS)
                with contextlib.suppress(OSError):
                    self.revive()
