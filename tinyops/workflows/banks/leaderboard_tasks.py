"""The Open LLM Leaderboard v2 kept some of its prompts in lm-eval's task files, and not in the data sets."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from tinyops.config import read_yaml
from tinyops.errors import InputError
from tinyops.extras import require_lm_eval
from tinyops.records import Item


def bbh_task(name: str) -> dict[str, Any]:
    """Return the settings of one task of BIG-Bench Hard, which hold its description, its choices and its shots."""
    if name not in (tasks := _bbh_tasks()):
        raise InputError(f"its subscenario is {name!r}, and must be a task such as 'snarks'")
    return tasks[name]


@cache
def _bbh_tasks() -> dict[str, dict[str, Any]]:
    files = sorted((_folder("bbh's descriptions, choices and shots") / "bbh_mc").glob("[a-z]*.yaml"))
    return {file.stem: read_yaml(file) for file in files}


def _bbh_shots() -> list[Item]:
    return [
        Item(f"{name} {number}", "bbh", name, shot)
        for name, task in _bbh_tasks().items()
        for number, shot in enumerate(task["fewshot_config"]["samples"])
    ]


def _math_shots() -> list[Item]:
    _folder("math_hard's shots")
    from lm_eval.tasks.leaderboard.math.utils import list_fewshot_samples

    return [Item(f"example {number}", "math_hard", "", shot) for number, shot in enumerate(list_fewshot_samples())]


def _folder(wanted: str) -> Path:
    """Return where lm-eval has the leaderboard's tasks, without importing it."""
    return require_lm_eval(wanted) / "tasks" / "leaderboard"


SHOTS: dict[str, Callable[[], list[Item]]] = {"bbh": _bbh_shots, "math_hard": _math_shots}
"""What reads each scenario's solved examples."""
