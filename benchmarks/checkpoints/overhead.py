"""The share of a warm checkpoint's time, from "saved" to "in MLflow", that is outside loading and the model.

    python benchmarks/checkpoints/overhead.py ENGINE DTYPE [CASE ...]

Target: under 10% in every case of `speed.py`, whose watcher this runs without lm-eval beside it. The cache is off, and
the first step is not asked a baseline, which would take minutes and is not timed.
"""

import os
import sys
import tempfile
from pathlib import Path
from statistics import fmean

from real import bank_folder
from speed import CASES, WARM_UP, watched

CHECKPOINTS = 3


def main(engine: str, dtype: str, *names: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(TINYOPS_ENGINE=engine, TINYOPS_DTYPE=dtype, TINYOPS_CACHE="false", TINYOPS_BASELINE_ITEMS="0")
        os.environ.update(MLFLOW_TRACKING_URI=f"sqlite:///{scratch}/mlflow.db", TINYOPS_STATE_DIR=scratch)
        for name in names or CASES:
            waits, log = watched(bank_folder(CASES[name].matrix, CASES[name].shots), CHECKPOINTS, Path(scratch, name))
            working = [sum(record.seconds.values()) for record in log.records()]
            whole, outside = fmean(waits[WARM_UP:]), fmean(waits[WARM_UP:]) - fmean(working[WARM_UP:])
            print(f"{name}: {whole:.2f} s, and {outside:.2f} s or {outside / whole:.1%} outside", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
