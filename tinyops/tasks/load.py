"""The tasks that a user names are loaded here, and nowhere else, as items and protocols."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tinyops.config import validating
from tinyops.errors import InputError
from tinyops.progress import log, task
from tinyops.protocols.protocol import Protocol
from tinyops.protocols.task_ref import LOADED, TaskRef
from tinyops.records import Item
from tinyops.tasks.choice import TaskChoice
from tinyops.tasks.metrics import Scored, check_all_are_known, scenarios_of, usable_metrics
from tinyops.tasks.outline import Outline, TaskSource
from tinyops.tasks.process import harness
from tinyops.tasks.scenario import TaskScenario


def makings_of_bank(choice: TaskChoice, **given: Any) -> dict[str, Any]:
    """Return the `items`, `protocol`, `fewshot` and `shots` to make a bank of: the tasks', or else those given."""
    check_options(choice, **{name: value for name, value in given.items() if name != "shots"})
    if not choice:
        return given
    items, protocols = load_tasks(choice, given["shots"])
    return {"items": items, "protocol": protocols}


def check_options(choice: TaskChoice, **others: object) -> None:
    """Refuse a task's options without a task, and with one any of the `others`, which it would override."""
    if not choice and (flags := choice.flags()):
        raise InputError(f"{flags[0].partition('=')[0]} is an option of a task. Give --task, or leave it out.")
    if choice and (given := [name for name, value in others.items() if value is not None]):
        raise InputError(f"A task has its own items, prompts and shots. Leave out --{given[0]}, or --task.")


def load_tasks(
    choice: TaskChoice, shots: int | None = None, kept: Mapping[str, Protocol] | None = None
) -> tuple[tuple[Item, ...], dict[str, Protocol]]:
    """Load the tasks, which runs their code, and return their items and each scenario's protocol.

    A scenario that has a protocol in `kept` keeps those of its options that are not given anew.
    """
    kept = kept or {}
    sources = [
        TaskSource(name, choice.confirm_run_unsafe_code, str(Path.cwd()), list(map(str, sys.path)), dict(os.environ))
        for name in choice.tasks
    ]
    with task("Loading the tasks"):
        outlines: list[Outline] = [harness("load", source) for source in sources]
    check_all_are_known(outlines, choice.metrics)
    kept_metrics = {name: protocol.task.metric for name, protocol in kept.items() if protocol.task}
    items: dict[str, Item] = {}
    protocols = {}
    for source, outline in zip(sources, outlines, strict=True):
        for scored in scenarios_of(outline, choice.metrics, kept_metrics):
            scenario = TaskScenario(scored.name, source, scored.tasks)
            if twice := next((item for item in scenario.items if item.item_id in items), None):
                raise InputError(f"The task {twice.subscenario!r} is given twice, alone or in groups. Give it once.")
            items |= {item.item_id: item for item in scenario.items}
            protocol = _protocol(scored, scenario, choice.exact_prompts, kept.get(scored.name))
            protocols[scored.name] = scenario.with_shots(protocol, shots)
            LOADED[scenario.version] = scenario
            _describe(scored, protocols[scored.name])
    return tuple(items.values()), protocols


def _protocol(scored: Scored, scenario: TaskScenario, exact: bool, kept: Protocol | None) -> Protocol:
    counts = {one.shots or 0 for one in scored.tasks}
    shots, own_shots, chat = max(counts), len(counts) > 1, False
    if kept and kept.task:
        shots, own_shots, chat, exact = kept.shots, kept.task.own_shots, kept.chat, exact or kept.task.exact_prompts
    ref = TaskRef(
        name=scored.name, version=scenario.version, metric=scored.metric, exact_prompts=exact, own_shots=own_shots
    )
    with validating(f"The task {scored.name!r}"):
        return Protocol(
            name=f"{scored.name} ({scored.metric})",
            prompt="",
            scoring=scenario.scoring(scored.metric),
            shots=shots,
            delimiter=scored.tasks[0].delimiter,
            separator=scored.tasks[0].separator,
            chat=chat,
            weighting=scored.weighting,
            task=ref,
        )


def _describe(scored: Scored, protocol: Protocol) -> None:
    others = [name for name in usable_metrics(scored.tasks) if name != scored.metric]
    offer = f" --metric also takes: {'; '.join(others)}." if others else ""
    size = sum(len(one.documents) for one in scored.tasks)
    log.info("%s: %d items, %d shots, scored by %s.%s", scored.name, size, protocol.shots, scored.metric, offer)
    if ignored := sorted({name for one in scored.tasks for name in one.ignored}):
        message = "%s sets %s, which tinyops does not apply. Its score may differ from lm-eval's."
        log.warning(message, scored.name, ", ".join(ignored))
