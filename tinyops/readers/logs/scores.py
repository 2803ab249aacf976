"""Logs become scores by matching their samples to items and choosing one metric."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from tinyops import progress
from tinyops.errors import InputError
from tinyops.readers.blocks import Block, from_entries
from tinyops.readers.cells import SCORE_RULE, as_number, as_scores
from tinyops.readers.logs.log import Log
from tinyops.readers.matching import Document, Matcher

Settle = Callable[[Log, dict[Document, str]], Log]
"""Such a function takes a log and its documents' item ids, and narrows the scores to those that a bank wants."""

CHANCE_OVERLAP = 0.05
"""Benchmarks share a few questions. A log and a scenario with less in common than this share of each are unrelated."""


def score_logs(logs: Iterable[Log], matcher: Matcher, metrics: Sequence[str], settle: Settle | None) -> list[Block]:
    """Return a block of scores for each log that is about the matcher's items, and warn of what is left out."""
    sizes = Counter(item.scenario for item in (matcher.items or {}).values())
    blocks, unrelated, offered = [], [], set()
    for log in logs:
        matched = matcher.match(log.task, (sample.document for sample in log.samples))
        unmatched = [sample for sample in log.samples if sample.document not in matched]
        total = len({sample.document for sample in log.samples})
        hits = Counter(matcher.items[item_id].scenario for item_id in matched.values()) if matcher.items else {}
        if len(matched) < CHANCE_OVERLAP * total and all(hits[name] < CHANCE_OVERLAP * sizes[name] for name in hits):
            unrelated.append(f"{len(matched) or 'none'} of the {total} samples in {log.name}")
            continue
        if unmatched:
            message = "%d of %d samples match no item by id or text, and are left out. One is at %s."
            progress.log.warning(message, total - len(matched), total, unmatched[0].place)
        log = replace(log, samples=[sample for sample in log.samples if sample.document in matched])
        offered |= set(metric_names(log))
        blocks.append(_block(settle(log, matched) if settle else log, matched, metrics))
    if unrelated and not blocks:
        raise InputError(
            f"The items match {unrelated[0]}. Answers are matched by item id or text, never by position: "
            "check that the log is of this benchmark, and that the items have their text."
        )
    if unrelated:
        message = "Logs of other benchmarks are left out (%d): the items match %s."
        progress.log.warning(message, len(unrelated), unrelated[0])
    if blocks and metrics and not named(offered, metrics):
        raise InputError(f"No log has the metric {metrics[0]!r}. Choose one of: {_listed(sorted(offered))}.")
    return blocks


def metric_names(log: Log) -> list[str]:
    return list(dict.fromkeys(name for sample in log.samples for name in sample.scores))


def named(names: Iterable[str], wanted: Sequence[str]) -> list[str]:
    """Return the `names` that the first fitting entry of `wanted` picks, in whole or by their metric or filter."""
    for one in (name.removesuffix(",none") for name in wanted):
        if found := [name for name in names if one == name] or [name for name in names if one in name.split(",")]:
            return found
    return []


def _block(log: Log, matched: dict[Document, str], metrics: Sequence[str]) -> Block:
    metric = _only_metric(log, metrics)
    samples = [sample for sample in log.samples if metric in sample.scores]
    scores = as_scores(pd.DataFrame({metric: pd.Series([sample.scores[metric] for sample in samples], dtype=object)}))
    if len(bad := np.flatnonzero(np.isinf(scores))):
        sample = samples[bad[0]]
        raise InputError(f"{sample.place}: {metric!r} is {str(sample.scores[metric])[:60]!r}. {SCORE_RULE}")
    if np.isnan(scores).all():
        raise InputError(f"{log.name} has no scores under {metric!r}. Check that the run finished.")
    row_codes, trials = pd.factorize(np.array([sample.trial for sample in samples], dtype=object))
    columns, item_ids = pd.factorize(np.array([matched[sample.document] for sample in samples], dtype=object))
    rows = pd.DataFrame({"model": log.model, "trial": trials, "place": log.name})
    at = (row_codes, columns)
    return from_entries(log.name, rows, list(item_ids), at, scores[:, 0], lambda entry: samples[entry].place)


def _only_metric(log: Log, wanted: Sequence[str]) -> str:
    if not (names := metric_names(log)):
        raise InputError(f"{log.name} has no metric with a score for each sample. Use a task that logs one.")
    names = named(names, wanted) or names
    # Metrics that agree on every sample leave nothing to choose.
    if len(names) > 1 and len({_values(log, name) for name in names}) > 1:
        raise InputError(f"{log.name} has several metrics or filters: {_listed(names)}. Choose one with --metric.")
    return names[0]


def _values(log: Log, metric: str) -> frozenset[tuple[Document, str, str]]:
    scored = (sample for sample in log.samples if metric in sample.scores)
    return frozenset((one.document, one.trial, str(as_number(one.scores[metric]))) for one in scored)


def _listed(names: Iterable[str]) -> str:
    return ", ".join(map(repr, names))
