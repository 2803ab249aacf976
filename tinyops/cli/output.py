"""A command returns an `Output`, which is printed as text or as JSON."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

RESULT_MARK = "result| "
"""A job has one log, in which this tells its result from its progress."""


@dataclass(frozen=True)
class Output:
    """A command's result, with its exit status."""

    data: Any
    """Printed with `--json`."""
    shown: Sequence[Any]
    """Printed otherwise: tables, and strings as plain text."""
    status: int = 0


def print_output(output: Output, as_json: bool) -> None:
    """Print the output, with users' text as plain text."""
    from rich.console import Console

    from tinyops.progress import printable
    from tinyops.settings import SUBMITTER_VARIABLE

    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 200
    with console.capture() as captured:
        for part in [json.dumps(output.data, indent=1)] if as_json else output.shown:
            if isinstance(part, str):
                console.print(printable(part), soft_wrap=True)
            else:
                console.print(part)
    mark = RESULT_MARK if os.getenv(SUBMITTER_VARIABLE) else ""
    for line in captured.get().splitlines():
        print(mark + line.rstrip())
