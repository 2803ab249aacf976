"""The process reads calls from standard input and writes their results, until its caller closes the pipe."""

import os
import pickle
import random
import sys
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import datasets
import lm_eval.utils
import numpy as np
from lm_eval.api.group import Group
from lm_eval.defaults import DEFAULT_OTHER_SEED, DEFAULT_RANDOM_SEED

from tinyops.errors import InputError, TinyopsError
from tinyops.protocols.prompts import Prompt
from tinyops.protocols.protocol import Protocol
from tinyops.protocols.task_ref import Replies, TaskScore
from tinyops.records import Item
from tinyops.tasks.harness.faults import CONSENT, explaining
from tinyops.tasks.harness.finding import build
from tinyops.tasks.harness.task import HarnessTask
from tinyops.tasks.outline import GroupOutline, Outline, TaskSource


class Harness:
    """This holds the tasks that have been loaded. Every call names their source, in case this process is a new one."""

    def __init__(self) -> None:
        self._tasks: dict[str, HarnessTask] = {}

    def load(self, source: TaskSource) -> Outline:
        """Load a task, group or tag as lm-eval's own command would in the caller's place."""
        with explaining(f"load the task {source.task}"):
            os.chdir(source.working_folder)
            sys.path[:] = source.import_path
            os.environ.clear()
            os.environ.update(source.environment)
            random.seed(DEFAULT_RANDOM_SEED)
            np.random.seed(DEFAULT_OTHER_SEED)  # noqa: NPY002, as tasks shuffle their choices by the global state
            return self._outline(source, build(source.task))

    def prompt(
        self, source: TaskSource, version: str, position: int, protocol: Protocol, item: Item, changes: dict[str, str]
    ) -> Prompt:
        """Return the requests for one document."""
        task = self._task(source, version)
        with explaining(f"build the requests of {item.item_id}"):
            return task.prompt(position, protocol, item, changes)

    def scores(self, source: TaskSource, metric: str, answered: Sequence[tuple[str, int, Replies]]) -> list[TaskScore]:
        """Score the replies to some documents, each given by its task's version and its position there."""
        by_task: dict[str, dict[int, tuple[int, Replies]]] = defaultdict(dict)
        for number, (version, position, replies) in enumerate(answered):
            by_task[version][number] = position, replies
        found: dict[int, TaskScore] = {}
        for version, own in by_task.items():
            task = self._task(source, version)
            with explaining(f"score {task.outline.name}"):
                found.update(zip(own, task.scores(metric, list(own.values())), strict=True))
        return [found[number] for number in range(len(answered))]

    def _outline(self, source: TaskSource, built: Any) -> Outline:
        if isinstance(built, Group):
            if not len(built):
                raise InputError(f"The group {built.name!r} has no tasks. List them under `task`.")
            by_size = {
                f"{one.metric},{name}" if name else one.metric: one.weight_by_size
                for one in built.aggregate_metric_list or ()
                for name in one.filter_list or [None]
            }
            return GroupOutline(built.name, [self._outline(source, member) for member in built], by_size)
        if getattr(built, "UNSAFE_CODE", False) and not source.may_run_code:
            raise InputError(f"The task {built.task_name!r} runs code that the model writes. {CONSENT}")
        task = HarnessTask(built)
        self._tasks[task.outline.version] = task
        return task.outline

    def _task(self, source: TaskSource, version: str) -> HarnessTask:
        if version not in self._tasks:
            self.load(source)
        if version not in self._tasks:
            raise InputError(f"The task {source.task} has changed since it was loaded. Start again.")
        return self._tasks[version]


def serve() -> None:
    """Answer the caller's calls."""
    calls, results = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    # A task may print or read, and must reach neither pipe.
    os.dup2(2, 1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    datasets.disable_progress_bars()
    # lm-eval compiles a template at each use, which takes most of the time of a prompt with shots.
    lm_eval.utils.env.from_string = lru_cache(maxsize=1024)(lm_eval.utils.env.from_string)
    harness = Harness()
    while calls.peek(1):
        method, arguments = pickle.load(calls)
        try:
            result = getattr(harness, method)(*arguments)
        except TinyopsError as error:
            result = error
        results.write(pickle.dumps(result))
        results.flush()
