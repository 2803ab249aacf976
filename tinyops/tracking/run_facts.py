"""A report also reads a run's loss, its steps without a score, and gates' verdicts on it."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from mlflow.entities import Run

from tinyops.errors import TrackingError
from tinyops.tracking.gates import TAG
from tinyops.tracking.run_log import RunLog
from tinyops.tracking.store import Store

_LOSS = re.compile(r"(?<![a-z])loss(?![a-z]|[\W_](scal|weight|coef|mask))", re.IGNORECASE)
# Any other word in a loss's name, such as `kl` or `aux`, marks one of its lesser terms.
_WHOLE_LOSS_WORDS = {"loss", "train", "training", "total", "step", "epoch", "mean", "avg", "reduced", "metrics"}
_MAIN_TERM_WORDS = {"ce", "lm", "nll", "sft", "dpo", "actor", "policy", "pg"}
_HELD_OUT_WORDS = {"eval", "val", "valid", "validation", "test"}
_LARGEST = 1e300
"""MLflow stores an infinite value as the largest float."""


def loss_history(store: Store, run: Run) -> tuple[str, np.ndarray, np.ndarray] | None:
    """Return the name, steps and values of the metric most like a training loss, with NaN for infinite values."""
    for name in sorted(filter(_LOSS.search, run.data.metrics), key=_unlikeness):
        with store.calling("read the loss"):
            points = store.client.get_metric_history(run.info.run_id, name)
        # A resumed run logs some steps again, and the later value stands.
        by_step = {point.step: point.value for point in sorted(points, key=lambda point: (point.step, point.timestamp))}
        if len(by_step) > 1:  # one point is a summary, such as the `train_loss` of transformers
            values = np.array(list(by_step.values()), dtype=float)
            return name, np.array(list(by_step)), np.where(np.abs(values) < _LARGEST, values, np.nan)
    return None


def _unlikeness(name: str) -> tuple[bool, bool, bool, int, str]:
    """Return a key that puts the whole training loss first, then its main term, other terms, and held-out losses."""
    words = set(re.findall(r"[a-z]+", name.lower())) - _WHOLE_LOSS_WORDS
    return bool(words & _HELD_OUT_WORDS), bool(words - _MAIN_TERM_WORDS), bool(words), len(name), name


def gaps(run: Run, series: str) -> list[tuple[int, str, str]]:
    """Return the step, state and cause of each checkpoint that `failed`, was `missed` or was `superseded`."""
    pattern = re.compile(rf"{re.escape(series)}\.(failed|missed|superseded)\.(\d+)")
    return sorted((int(m[2]), m[1], text) for key, text in run.data.tags.items() if (m := pattern.fullmatch(key)))


@dataclass(frozen=True)
class GateVerdict:
    """The last verdict on one model version that was registered from a run."""

    outcome: str
    what: str
    """The version, and the one that it was compared with."""
    run_id: str
    """The run of the attempt."""
    step: int | None
    time: int


def gate_verdicts(store: Store, run: Run, steps: Mapping[str, int]) -> list[GateVerdict]:
    """Return the run's verdicts, oldest first. `steps` are those of its scored checkpoints, by their fingerprints."""
    verdicts = []
    for key in sorted((key for key in run.data.tags if key.startswith(f"{TAG}.verdict.")), key=lambda k: (len(k), k)):
        outcome, _, text = run.data.tags[key].partition(": ")
        what, _, run_id = text.removesuffix(")").rpartition(" (run ")
        step, time = None, 0
        with suppress(TrackingError):  # the attempt may be gone, or closed to this login
            attempt = store.run(run_id)
            tags, time = attempt.data.tags, attempt.info.start_time
            # Weights that were saved anew for the registry have another fingerprint.
            step = steps.get(tags[f"{TAG}.fingerprint"], int(stated) if (stated := tags.get(f"{TAG}.step")) else None)
        verdicts.append(GateVerdict(outcome, what, run_id, step, time))
    return sorted(verdicts, key=lambda verdict: verdict.time)


def scored_series(run: Run) -> list[str]:
    """Return the names of the run's series that have scores."""
    return sorted({m[1] for key in run.data.params if (m := re.fullmatch(r"(.+)\.(journal|estimate\.\d+\.\d+)", key))})


def log_report(log: RunLog, page: str) -> str:
    """Store the page in the run, in place of an earlier one, and return the artifact's path."""
    with log.store.calling("store the report"):
        log.store.client.log_text(log.run_id, page, path := f"{log.series}/report.html")
    return path
