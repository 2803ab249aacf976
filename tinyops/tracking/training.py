"""A watcher reads from a run when its training began, so as not to score an earlier training's checkpoints."""

from dataclasses import dataclass

from tinyops.tracking.store import Store


@dataclass(frozen=True)
class TrainingStart:
    """The time at which a run began."""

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
