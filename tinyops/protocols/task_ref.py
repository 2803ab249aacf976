"""A protocol can leave prompts and scores to an lm-eval task. It holds the task's name and hash, never a path.

Only `tinyops.tasks.load` fills `LOADED`, with tasks that the user has named, so no bank or run can start a task's code.
"""

import typing
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from tinyops.config import Frozen
from tinyops.errors import InputError
from tinyops.records import Item

if TYPE_CHECKING:
    from tinyops.protocols.prompts import Prompt
    from tinyops.protocols.protocol import Protocol

Replies = Sequence[Sequence[str | tuple[float, bool]]]
"""For each request of an item and each repeat: a text, or a log-likelihood and whether greedy decoding gives it."""


class TaskScore(NamedTuple):
    """A task's score for one item. It is NaN where there is a `failure`."""

    score: float
    unparsed: bool = False
    failure: str | None = None


class LoadedTask(typing.Protocol):
    """A task or group whose code is at hand in this process."""

    def with_shots(self, protocol: Protocol, shots: int | None) -> Protocol:
        """Return the protocol with this number of shots, if one is given and the task allows it."""

    def chance(self, protocol: Protocol) -> float:
        """Return about the score of guessing."""

    def prompt(self, protocol: Protocol, item: Item) -> Prompt:
        """Return the item's requests as a prompt, whose own protocol has the item's way of scoring."""

    def scores(self, metric: str, answered: Sequence[tuple[Item, Replies]]) -> list[TaskScore]:
        """Filter and score the replies to these items."""


LOADED: dict[str, LoadedTask] = {}
"""The tasks by their `version`."""


class TaskRef(Frozen):
    """This is all that a protocol stores of its task."""

    name: str
    version: str
    """A hash of the task's settings, code, documents and pool of shots."""
    metric: str
    """The metric, with a comma and the filter if the task has one."""
    exact_prompts: bool = False
    """Whether each item has the shots that lm-eval draws for it, in place of one set for all."""
    own_shots: bool = False
    """Whether each task of a group keeps its own number of shots, up to the protocol's."""

    def loaded(self) -> LoadedTask:
        """Return the task, if the user has given it."""
        if self.version not in LOADED:
            raise InputError(
                f"{self.name!r} is an lm-eval task. A task runs code, so it is never loaded from a bank or a run. "
                "Give it again with --task."
            )
        return LOADED[self.version]
