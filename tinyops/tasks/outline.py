"""An outline is what lm-eval's process tells of the tasks that it has loaded."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tinyops.protocols.generation import Generation


@dataclass(frozen=True)
class TaskSource:
    """All that loading a task depends on, so that a new process can load it again."""

    task: str
    may_run_code: bool
    working_folder: str
    import_path: Sequence[str]
    environment: Mapping[str, str] = field(repr=False)


@dataclass(frozen=True)
class TaskOutline:
    """One task, which is a scenario or a subscenario."""

    name: str
    version: str
    documents: Sequence[dict[str, Any]]
    shots: int | None
    """lm-eval lets a command change None or any number but 0."""
    delimiter: str
    separator: str
    generation: Generation | None
    """How it decodes, unless it scores by likelihood."""
    metrics: Sequence[str]
    """Those that are means of scores in [0, 1], in the task's order."""
    refused: Mapping[str, str]
    """The reason why each other metric is not."""
    ignored: Sequence[str]
    """The options of its decoding that no engine applies."""

    @property
    def tasks(self) -> list[TaskOutline]:
        return [self]


@dataclass(frozen=True)
class GroupOutline:
    """A group of tasks, or the tasks of a tag."""

    name: str
    members: Sequence[TaskOutline | GroupOutline]
    by_size: Mapping[str, bool]
    """For each metric that has a group score, whether tasks count by their size. A metric may lack its filter."""

    @property
    def tasks(self) -> list[TaskOutline]:
        """The tasks at any depth. lm-eval averages over these, whatever subgroups they are in."""
        return list({task.name: task for member in self.members for task in member.tasks}.values())


Outline = TaskOutline | GroupOutline
