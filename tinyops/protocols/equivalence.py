"""Mathematical equivalence, by math-verify in a process of its own.

SymPy can take for ever, and math-verify's own time limit works on the main thread only. This file is also that
process's script, since `multiprocessing` would run the caller's training script again.
"""

import json
import signal
import subprocess
import sys
import threading
import weakref
from collections.abc import Sequence

from tinyops.errors import GradingError
from tinyops.protocols.extractors import last_box

CPU_SECONDS = 5.0


class Equivalence:
    def __init__(self, cpu_seconds: float = CPU_SECONDS) -> None:
        self._cpu_seconds = cpu_seconds
        self._process: subprocess.Popen[str] | None = None
        self._lock = threading.Lock()

    def __call__(self, text: str, targets: Sequence[str]) -> bool | None:
        """Whether the text's answer equals one of the targets, or None if it has none."""
        box, targets = last_box(text), [last_box(target) or target.strip().strip("$") for target in targets]
        if box in targets:
            return True
        with self._lock:
            if not self._process or self._process.poll() is not None:
                self._process = self._start()
            process = self._process
            assert process.stdin
            assert process.stdout
            print(json.dumps([_boxed(box) if box else text, [*map(_boxed, targets)]]), file=process.stdin, flush=True)
            if reply := process.stdout.readline():
                return json.loads(reply)
            status = process.wait()
        if status == -signal.SIGPROF:
            raise GradingError(f"math-verify did not decide within {self._cpu_seconds:g} s")
        raise GradingError("math-verify crashed; check that `import math_verify` works")

    def _start(self) -> subprocess.Popen[str]:
        process = subprocess.Popen(
            [sys.executable, "-P", __file__, str(self._cpu_seconds)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )
        weakref.finalize(self, _end, process)
        return process


def _end(process: subprocess.Popen[str]) -> None:
    with process:
        process.kill()


def _boxed(latex: str) -> str:
    return f"\\boxed{{{latex}}}"


def _serve(cpu_seconds: float) -> None:
    from math_verify import parse, verify

    parse(_boxed("x"), parsing_timeout=None)  # builds the parser before the clock runs
    for line in sys.stdin:
        signal.setitimer(signal.ITIMER_PROF, cpu_seconds)  # ends this process, and a busy machine does not hasten it
        text, targets = json.loads(line)
        given = parse(text, parsing_timeout=None)
        equal = any(verify(parse(target, parsing_timeout=None), given, timeout_seconds=None) for target in targets)
        print(json.dumps(equal if given else None), flush=True)


if __name__ == "__main__":
    _serve(float(sys.argv[1]))
