"""A scenario is scored by one metric and filter, and a group is one scenario only if its tasks share that metric."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from tinyops.errors import InputError
from tinyops.progress import log
from tinyops.readers.logs.scores import named
from tinyops.records import Weighting
from tinyops.tasks.outline import GroupOutline, Outline, TaskOutline


class Scored(NamedTuple):
    """The tasks of one scenario, with what makes their score."""

    name: str
    tasks: Sequence[TaskOutline]
    metric: str
    weighting: Weighting


def scenarios_of(outline: Outline, wanted: Sequence[str], kept: Mapping[str, str]) -> Iterator[Scored]:
    """Yield the task or group as one scenario, or else each member of a group that has no score of its own.

    The metric is the first of `wanted` that it has, else the one that `kept` has for it, else its first usable one.
    """
    if isinstance(outline, GroupOutline) and not outline.by_size:
        metric = None
    else:
        metric = _named_metric(outline, wanted) or _named_metric(outline, [kept.get(outline.name, "")])
        metric = metric or _default_metric(outline)
    if metric:
        yield Scored(outline.name, _tasks_with(outline, metric), metric, _weighting(outline, metric))
    elif isinstance(outline, GroupOutline):
        for member in outline.members:
            yield from scenarios_of(member, wanted, kept)
    else:
        reasons = ", ".join(f"{name!r} {reason}" for name, reason in outline.refused.items())
        raise InputError(f"The task {outline.name!r} has no usable metric: {reasons}. Run it with lm-eval itself.")


def check_all_are_known(outlines: Sequence[Outline], wanted: Sequence[str]) -> None:
    """Refuse a metric that none of the tasks has."""
    tasks = [task for outline in outlines for task in outline.tasks]
    for one in wanted:
        if not any(named([*task.metrics, *task.refused], [one]) for task in tasks):
            raise InputError(f"No task has the metric or filter {one!r}. {_choices(tasks)}")


def usable_metrics(tasks: Sequence[TaskOutline]) -> list[str]:
    """Return the metrics that any of the tasks can be scored by, in their order."""
    return list(dict.fromkeys(metric for task in tasks for metric in task.metrics))


def _named_metric(outline: Outline, wanted: Sequence[str]) -> str | None:
    refused = {name: reason for task in outline.tasks for name, reason in task.refused.items()}
    for one in wanted:
        if found := named(usable_metrics(outline.tasks), [one]):
            return found[0]
        if found := named(refused, [one]):
            raise InputError(
                f"The metric {found[0]!r} of {outline.name!r} {refused[found[0]]}. {_choices(outline.tasks)}"
            )
    return None


def _default_metric(outline: Outline) -> str | None:
    shared = [name for name in usable_metrics(outline.tasks) if all(name in task.metrics for task in outline.tasks)]
    return next(iter(named(shared, list(outline.by_size)) if isinstance(outline, GroupOutline) else shared), None)


def _tasks_with(outline: Outline, metric: str) -> list[TaskOutline]:
    if lacking := [task.name for task in outline.tasks if metric not in task.metrics]:
        message = "The score of %s leaves out its tasks that lack %s (%d), such as %s."
        log.warning(message, outline.name, metric, len(lacking), lacking[0])
    return [task for task in outline.tasks if metric in task.metrics]


def _weighting(outline: Outline, metric: str) -> Weighting:
    """Return the group's weighting of this metric. For one that it does not average, that of its first holds."""
    if isinstance(outline, TaskOutline):
        return "item"
    own = (by_size for name, by_size in outline.by_size.items() if named([metric], [name]))
    return "item" if next(own, next(iter(outline.by_size.values()))) else "subscenario"


def _choices(tasks: Sequence[TaskOutline]) -> str:
    usable = ", ".join(map(repr, usable_metrics(tasks)))
    return f"Give --metric one of: {usable}." if usable else "There is no usable metric: run it with lm-eval itself."
