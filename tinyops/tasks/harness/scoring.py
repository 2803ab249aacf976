"""A task's own filters and metrics score replies. Made-up replies show which of its metrics can be estimated."""

import math
import random
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np
from lm_eval.api.instance import Instance
from lm_eval.defaults import DEFAULT_RANDOM_SEED

from tinyops.protocols.task_ref import Replies
from tinyops.tasks.harness.faults import is_of_the_setup

NO_MEAN = "is no mean of scores in [0, 1]"
_SAMPLE_SCORES = ([0, 1, 1], [1, 0, 0, 0, 0.5])
_LIKELY, _UNLIKELY = -1e-3, -1e3


def metric_name(metric: str, filter_name: str) -> str:
    """Return the name that lm-eval's results and `--metric` use."""
    return f"{metric},{filter_name}".removesuffix(",none")


def as_score(value: Any) -> float | None:
    """Return a metric's value as a score in [0, 1] or NaN, or None if it is something else."""
    if not isinstance(value, Real | np.bool_):
        return None
    # A sum of probabilities may pass 1 by a rounding error.
    return number if math.isnan(number := float(value)) else min(number, 1.0) if 0 <= number <= 1 + 1e-6 else None


def filtered(task: Any, filter_name: str, answered: Sequence[tuple[Any, Replies]]) -> list[list[Any]]:
    """Return what the filter makes of each document's replies. Some filters are slow to start, so all go at once."""
    instances = [
        [Instance(task.OUTPUT_TYPE, document, (), number, resps=list(own)) for number, own in enumerate(replies)]
        for document, replies in answered
    ]
    next(one for one in _filters(task) if one.name == filter_name).apply([one for own in instances for one in own])
    return [[one.filtered_resps[filter_name] for one in own] for own in instances]


def metric_values(task: Any, document: Any, results: list[Any]) -> dict[str, Any]:
    """Return the task's metrics for one document. The same results always give the same values."""
    random.seed(DEFAULT_RANDOM_SEED)
    if langdetect := sys.modules.get("langdetect"):  # IFEval's, which has a random state of its own
        langdetect.DetectorFactory.seed = DEFAULT_RANDOM_SEED
    return task.process_results(document, results)


def favouring(chosen: int, requests: int, is_greedy: bool = True) -> Replies:
    """Return the replies of a model that is sure of one choice."""
    return [[(_LIKELY, is_greedy) if number == chosen else (_UNLIKELY, False)] for number in range(requests)]


def sort_metrics(
    task: Any, document: Any, trials: Sequence[Replies]
) -> tuple[dict[str, tuple[str, str]], dict[str, str]]:
    """Return the usable metrics by name, each with its key and filter, and the reason against each other one."""
    usable, refused = {}, {}
    for one in _filters(task):
        found = list(_tried(task, one.name, document, trials))
        # A function may return several metrics under names of its own, and the task's order decides the default.
        given = [key for values in found for key in values]
        declared = [key for key in task.aggregation() if key in given or not given]
        for key in dict.fromkeys([*declared, *given]):
            if fault := _fault(task, key, [values[key] for values in found if key in values]):
                refused[metric_name(key, one.name)] = fault
            else:
                usable[metric_name(key, one.name)] = key, one.name
    return usable, refused


def _tried(task: Any, filter_name: str, document: Any, trials: Sequence[Replies]) -> Iterator[dict[str, Any]]:
    for replies in trials:
        try:
            yield metric_values(task, document, filtered(task, filter_name, [(document, replies)])[0])
        except Exception as error:  # a task need not cope with a made-up reply
            if is_of_the_setup(error):
                raise


def _fault(task: Any, key: str, values: Sequence[Any]) -> str | None:
    if any(as_score(value) is None for value in values) or not _is_mean(task.aggregation().get(key, np.mean)):
        return NO_MEAN
    return "is better when lower" if task.higher_is_better().get(key) is False else None


def _is_mean(aggregation: Any) -> bool:
    with suppress(Exception):  # it takes something other than numbers
        return all(math.isclose(aggregation(list(scores)), np.mean(scores)) for scores in _SAMPLE_SCORES)
    return False


def _filters(task: Any) -> list[Any]:
    return task._filters  # `apply_filters` works only on all of a task's documents, with all of its filters
