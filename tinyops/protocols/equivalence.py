"""Mathematical answers are compared by math-verify, in a process of its own.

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
from typing import Any

from tinyops.errors import GradingError
from tinyops.protocols.extractors import final_expression, last_box
from tinyops.protocols.extractors.expressions import as_box, clash, with_percent_of

CPU_SECONDS = 5.0
_DIGITS = 400
"""math-verify takes a difference for zero if it vanishes at this many decimal places."""
_MAX_CHARACTERS = 2000
"""A longer expression is a model repeating itself, and is not parsed."""
_LARGEST_EXPONENT = 10**5
"""A power or a factorial beyond this is not worked out, and so equals only what is written in the same way."""
_ROUNDING = 5e-6
"""The relative error of a decimal with six significant digits."""


class Equivalence:
    """Calling an instance compares an answer with its targets. The process starts at the first call that needs it."""

    def __init__(self, cpu_seconds: float = CPU_SECONDS) -> None:
        self._cpu_seconds = cpu_seconds
        self._process: subprocess.Popen[str] | None = None
        self._lock = threading.Lock()

    def __call__(self, text: str, targets: Sequence[str], cues: Sequence[str] = ()) -> bool | None:
        """Return whether the text's answer equals one of the targets, or None if it has none."""
        if (given := final_expression(text, cues)) is None:
            return None
        targets = [as_box(last_box(target) or target.strip().strip("$")) for target in targets]
        if given in targets:
            return True
        if len(given) > _MAX_CHARACTERS:
            return None
        targets += [variant for target in targets if (variant := with_percent_of(given, target)) != target]
        if not (targets := [target for target in targets if not clash(given, target)]):
            return False
        with self._lock:
            if not self._process or self._process.poll() is not None:
                self._process = self._start()
            process = self._process
            assert process.stdout
            print(json.dumps([given, targets]), file=process.stdin, flush=True)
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


def _equal(target: Any, given: Any) -> bool:
    """Compare two parsed answers exactly, since math-verify would round both to six decimal places."""
    from math_verify import verify

    if _is_huge(target) or _is_huge(given):
        return bool(target == given)
    exact = [_without_floats(one) for one in (target, given)]
    if verify(*exact, numeric_precision=_DIGITS, timeout_seconds=None):
        return not _differ_minutely(*exact)
    return verify(target, given, timeout_seconds=None) and (_rounds(target, given) or _rounds(given, target))


def _is_huge(parsed: Any) -> bool:
    """Return whether an expression holds a power or a factorial that would take too long to work out."""
    from sympy import Pow, factorial, postorder_traversal

    # Inner parts come first, so no part that is evaluated here is huge itself.
    sizes = (part.args[-1] for part in postorder_traversal(parsed) if isinstance(part, Pow | factorial))
    return any((size := abs(one.evalf())).is_Float and size > _LARGEST_EXPONENT for one in sizes if one.is_number)


def _differ_minutely(first: Any, second: Any) -> bool:
    """Return whether two numbers differ by less than math-verify can see, as 1/2004! and 1/2006! do."""
    if not all(getattr(one, "is_number", False) for one in (first, second)):
        return False
    difference = (first - second).doit()
    return bool(difference.is_Rational and 0 < abs(difference) * 10 ** (_DIGITS // 2) < 1)


def _without_floats(parsed: Any) -> Any:
    from sympy import Float, Rational, evaluate

    if isinstance(parsed, str) or not (floats := parsed.atoms(Float)):
        return parsed
    with evaluate(False):
        return parsed.xreplace({number: Rational(str(number)) for number in floats})


def _rounds(decimal: Any, exact: Any) -> bool:
    """Return whether a decimal gives six significant digits of an endless one, as 0.333333 does."""
    from sympy import Eq, Float

    decimal, exact = (one.rhs if isinstance(one, Eq) else one for one in (decimal, exact))
    if not (isinstance(decimal, Float) and getattr(exact, "is_number", False)):
        return False
    exact = _without_floats(exact).doit()
    return not (exact * 10**_DIGITS).is_integer and bool(abs(decimal - exact) <= _ROUNDING * abs(exact))


def _serve(cpu_seconds: float) -> None:
    """Answer comparisons from standard input, one per line, and die if one takes more than `cpu_seconds`."""
    from math_verify import LatexExtractionConfig, parse

    def read(text: str) -> list[Any]:
        # By default, any number inside a box that does not parse would do.
        return parse(text, [LatexExtractionConfig()], extraction_mode="first_match", parsing_timeout=None)

    read(as_box("x"))  # builds the parser before the clock runs
    for line in sys.stdin:
        signal.setitimer(signal.ITIMER_PROF, cpu_seconds)  # ends this process, and a busy machine does not hasten it
        text, targets = json.loads(line)
        given = read(text)
        equal = any(_equal(right, one) for target in targets for right in read(target) for one in given)
        print(json.dumps(equal if given else None), flush=True)


if __name__ == "__main__":
    _serve(float(sys.argv[1]))
