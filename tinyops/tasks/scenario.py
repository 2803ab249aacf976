"""A scenario of lm-eval tasks gets its prompts and scores from lm-eval's process."""

import hashlib
import threading
from collections.abc import Sequence
from statistics import fmean

from cachetools import LRUCache

from tinyops.config import validating
from tinyops.errors import InputError
from tinyops.progress import log
from tinyops.protocols.generation import Generation
from tinyops.protocols.likelihood import Choice
from tinyops.protocols.prompts import Prompt
from tinyops.protocols.protocol import Protocol
from tinyops.protocols.task_ref import Replies, TaskScore
from tinyops.records import Item
from tinyops.tasks.outline import TaskOutline, TaskSource
from tinyops.tasks.process import harness

CACHED_PROMPTS = 20_000
_ITEMS_FOR_CHANCE = 100
_PER_LENGTH = ("acc_norm", "acc_bytes")


class TaskScenario:
    """This is the `LoadedTask` of one task, or of the tasks that make a group's score."""

    def __init__(self, name: str, source: TaskSource, tasks: Sequence[TaskOutline]) -> None:
        self._name, self._source, self._tasks = name, source, tasks
        self._takes_shots = any(task.shots != 0 for task in tasks)
        self.version = hashlib.sha256(" ".join(task.version for task in tasks).encode()).hexdigest()[:12]
        self.items: list[Item] = []
        self._places: dict[str, tuple[str, int]] = {}
        """Each item's task, by its version, and its position there."""
        for task in tasks:
            for position, document in enumerate(task.documents):
                self.items.append(Item(f"{task.name}/{position}", name, task.name, document))
                self._places[self.items[-1].item_id] = task.version, position
        self._prompts: LRUCache[tuple[str, str, str], Prompt] = LRUCache(CACHED_PROMPTS)
        self._lock = threading.Lock()

    def scoring(self, metric: str) -> Generation | Choice:
        """Return a way of scoring that stands for those of all the prompts. It samples if any task does."""
        if generating := [task.generation for task in self._tasks if task.generation]:
            return max(generating, key=lambda generation: generation.temperature)
        return Choice(kind="choice", per_character=metric.startswith(_PER_LENGTH))

    def with_shots(self, protocol: Protocol, shots: int | None) -> Protocol:
        """Return the protocol with this number of shots, if one is given and the task allows it."""
        if shots is None or not protocol.task:
            return protocol
        if shots and (fixed := [task.name for task in self._tasks if task.shots == 0]):
            log.warning("%s sets num_fewshot to 0, so it gets no shots, as in lm-eval.", fixed[0])
        changes = {"shots": shots * self._takes_shots, "task": protocol.task.model_copy(update={"own_shots": False})}
        with validating("The number of shots"):
            return Protocol.model_validate(protocol.model_dump() | changes)

    def chance(self, protocol: Protocol) -> float:
        """Return the score of guessing on some items from all over the scenario."""
        unshot, some = self.with_shots(protocol, 0), self.items[:: len(self.items) // _ITEMS_FOR_CHANCE + 1]
        rights = [[one.right for one in self.prompt(unshot, item).options if not one.alone] for item in some]
        return fmean(fmean(own) if len(own) > 1 else 0 for own in rights)

    def prompt(self, protocol: Protocol, item: Item) -> Prompt:
        """Return the item's requests as a prompt, whose own protocol has the item's way of scoring."""
        with self._lock:
            if (key := (protocol.digest, item.scenario, item.item_id)) not in self._prompts:
                changes = self._changes(protocol)
                self._prompts[key] = harness("prompt", self._source, *self._place(item), protocol, item, changes)
            return self._prompts[key]

    def scores(self, metric: str, answered: Sequence[tuple[Item, Replies]]) -> list[TaskScore]:
        """Filter and score the replies to these items."""
        return harness("scores", self._source, metric, [(*self._place(item), replies) for item, replies in answered])

    def _changes(self, protocol: Protocol) -> dict[str, str]:
        """Return the settings that a template has changed from the first task's, by lm-eval's names for them."""
        if protocol.task and protocol.scoring != self.scoring(protocol.task.metric):
            raise InputError(f"The task {self._name!r} decodes and scores by itself. Change `scoring` in its file.")
        if protocol.shots and not self._takes_shots:
            raise InputError(
                f"The task {self._name!r} sets num_fewshot to 0. Change that in its file, to give it shots."
            )
        first = self._tasks[0]
        pairs = {
            "target_delimiter": (protocol.delimiter, first.delimiter),
            "fewshot_delimiter": (protocol.separator, first.separator),
        }
        return {name: wanted for name, (wanted, own) in pairs.items() if wanted != own}

    def _place(self, item: Item) -> tuple[str, int]:
        if item.item_id not in self._places:
            raise InputError(f"The task {self._name!r} has no item {item.item_id!r}. Use the task's own items.")
        return self._places[item.item_id]
