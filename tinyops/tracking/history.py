"""What a training run holds besides its scores: its loss, the steps without a score, gates' verdicts, its report."""

import re

import numpy as np
from mlflow.entities import Run

from tinyops.tracking.gates import TAG
from tinyops.tracking.run_log import RunLog
from tinyops.tracking.store import Store

_LOSS = re.compile(r"(^|[\W_])loss([/_](train|step|epoch))?$", re.IGNORECASE)
_SIDE_LOSS = re.compile(r"eval|val|test|aux|balanc|(^|[\W_])z[\W_]", re.IGNORECASE)
_LARGEST = 1e300
"""MLflow stores an infinite value as the largest float."""


def loss_history(store: Store, run: Run) -> tuple[str, np.ndarray, np.ndarray] | None:
    """The name, steps and values of the metric most like a training loss. A value that is not finite is NaN."""
    for name in sorted(filter(_LOSS.search, run.data.metrics), key=lambda n: (bool(_SIDE_LOSS.search(n)), len(n), n)):
        with store.calling("read the loss"):
            points = store.client.get_metric_history(run.info.run_id, name)
        # A resumed run logs some steps again, and the later value stands.
        by_step = {point.step: point.value for point in sorted(points, key=lambda point: (point.step, point.timestamp))}
        if len(by_step) > 1:  # one point is a summary, such as the `train_loss` of transformers
            values = np.array(list(by_step.values()), dtype=float)
            return name, np.array(list(by_step)), np.where(np.abs(values) < _LARGEST, values, np.nan)
    return None


def gaps(run: Run, series: str) -> list[tuple[int, str, str]]:
    """Step, state and cause, for checkpoints that `failed`, were `missed` or were `superseded`."""
    pattern = re.compile(rf"{re.escape(series)}\.(failed|missed|superseded)\.(\d+)")
    return sorted((int(m[2]), m[1], text) for key, text in run.data.tags.items() if (m := pattern.fullmatch(key)))


def gate_verdicts(run: Run) -> list[tuple[str, str]]:
    """Each outcome, and what was gated, in order of version."""
    keys = sorted((key for key in run.data.tags if key.startswith(f"{TAG}.verdict.")), key=lambda key: (len(key), key))
    return [run.data.tags[key].partition(": ")[::2] for key in keys]


def scored_series(run: Run) -> list[str]:
    return sorted({m[1] for key in run.data.params if (m := re.fullmatch(r"(.+)\.estimate\.\d+\.\d+", key))})


def log_report(log: RunLog, page: str) -> str:
    """Returns the artifact's path. A later report replaces it."""
    with log.store.calling("store the report"):
        log.store.client.log_text(log.run_id, page, path := f"{log.series}/report.html")
    return path
