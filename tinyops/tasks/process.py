"""lm-eval runs in a process of its own, which starts at the first call and ends with this one.

Tasks seed and use the global random state, print, and set time limits that work on the main thread only. Elsewhere
some mathematics tasks would mark right answers as wrong. `multiprocessing` would run the caller's script again.
"""

import atexit
import pickle
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from tinyops.errors import GradingError, TinyopsError
from tinyops.extras import require_lm_eval


class HarnessProcess:
    """Calling this with the name of a method of `harness.server.Harness` runs it there. Any thread may call."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._lock = threading.Lock()

    def __call__(self, method: str, *arguments: object) -> Any:
        with self._lock:
            process = self._process = self._process if self._process and self._process.poll() is None else _start()
            assert process.stdin
            assert process.stdout
            try:
                process.stdin.write(pickle.dumps((method, arguments)))
                process.stdin.flush()
                reply = pickle.load(process.stdout)
            except EOFError, BrokenPipeError, pickle.UnpicklingError:
                self.close()
                raise GradingError(
                    f"lm-eval's process ended with status {process.returncode}. Check the task's code and the memory."
                ) from None
            except BaseException:  # or else the next call would read this one's reply
                self.close()
                raise
        if isinstance(reply, TinyopsError):
            raise reply
        return reply

    def close(self) -> None:
        """End the process. A later call starts another."""
        process, self._process = self._process, None
        if process:
            with suppress(BrokenPipeError), process:
                process.kill()


def _start() -> subprocess.Popen[bytes]:
    require_lm_eval("Tasks")
    # It must find this very package, which a Ray job or a script may have put on the path.
    code = f"import sys; sys.path[:] = {[*map(str, sys.path), str(Path(__file__).parents[2])]!r}"
    return subprocess.Popen(
        [sys.executable, "-c", f"{code}; from tinyops.tasks.harness.server import serve; serve()"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        process_group=0,  # Ctrl-C is for the caller, which then ends it
    )


harness = HarnessProcess()
atexit.register(harness.close)
