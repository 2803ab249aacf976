"""This module reads and writes the trainer's own part of a run: when it began, and its loss."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import batched

from mlflow.entities import Metric

from tinyops.tracking.store import METRICS_PER_CALL, Store


@dataclass(frozen=True)
class TrainingStart:
    """The time at which a run began. A watcher leaves out an earlier training's checkpoints by it."""

    time: float
    """In seconds since 1970."""
    is_certain: bool
    """Whether the run has a trainer's metrics. Without them it may as well have been made only to hold scores."""


def training_start(store: Store, run_id: str) -> TrainingStart | None:
    """Return when the run began, unless nothing but tinyops has used it."""
    run = store.run(run_id)
    series = tuple(name.removesuffix(".bank") for name in run.data.params if name.endswith(".bank"))
    has_metrics = any(name.partition("/")[0] not in (*series, "system") for name in run.data.metrics)
    has_parameters = any(name.partition(".")[0] not in series for name in run.data.params)
    if has_metrics or has_parameters or run.info.status == "RUNNING":
        return TrainingStart(run.info.start_time / 1000, has_metrics)
    return None


def log_training(store: Store, run_id: str, entries: Iterable[tuple[int, int, Mapping[str, float]]]) -> None:
    """Log the step, time and metrics of each entry. With their own times, logging them again doubles no point."""
    points = (Metric(name, value, time, step) for step, time, metrics in entries for name, value in metrics.items())
    for batch in batched(points, METRICS_PER_CALL, strict=False):
        with store.calling("log the trainer's metrics"):
            store.client.log_batch(run_id, list(batch), synchronous=True)
