"""The user's choice of tasks is plain data, which a training script can hold without importing anything heavy."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

Tasks = str | Path | Sequence[str | Path] | None
Metrics = str | Sequence[str] | None
_SUFFIXES = (".yaml", ".yml")


@dataclass(frozen=True)
class TaskChoice:
    """Which tasks to load, and how to ask and score them. It is false if it names no task."""

    tasks: tuple[str, ...] = ()
    """Each is a name in lm-eval, or a file's absolute path."""
    metrics: tuple[str, ...] = ()
    exact_prompts: bool = False
    confirm_run_unsafe_code: bool = False

    @classmethod
    def of(
        cls,
        task: Tasks = None,
        metric: Metrics = None,
        exact_prompts: bool = False,
        confirm_run_unsafe_code: bool = False,
    ) -> TaskChoice:
        """Read the options of a command or a call. As in lm-eval, commas may separate tasks."""
        given = [task] if isinstance(task, str | Path) else task or ()
        parts = (part for one in given for part in ([one] if Path(one).is_file() else str(one).split(",")))
        tasks = [str(Path(part).expanduser().absolute()) if is_file(part) else str(part).strip() for part in parts]
        metrics = (metric,) if isinstance(metric, str) else tuple(metric or ())
        return cls(tuple(dict.fromkeys(filter(None, tasks))), metrics, exact_prompts, confirm_run_unsafe_code)

    def __bool__(self) -> bool:
        return bool(self.tasks)

    def flags(self) -> list[str]:
        """Return the same choice as options of the command line."""
        return [
            *(f"--task={task}" for task in self.tasks),
            *(f"--metric={metric}" for metric in self.metrics),
            *["--exact-prompts"] * self.exact_prompts,
            *["--confirm-run-unsafe-code"] * self.confirm_run_unsafe_code,
        ]


def is_file(task: str | Path) -> bool:
    """Say whether the task is given as a file. A bare name never is one, whatever the working folder holds."""
    return isinstance(task, Path) or task.lower().endswith(_SUFFIXES) or "/" in task
