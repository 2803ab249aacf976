"""Time and memory of the whole of `fit_bank`, validation included, and of `measure`.

python benchmarks/fit_speed.py arc               # needs TINYOPS_SHARED
python benchmarks/fit_speed.py py-irt            # the same matrix; needs `pip install py-irt`
python benchmarks/fit_speed.py 400 29000 6       # simulated models, items and scenarios
"""

import os
import resource
import sys
from importlib import import_module
from pathlib import Path
from time import perf_counter

import numpy as np
import pandas as pd
from scipy.special import expit

from tinyops import fit_bank, measure

ARC = Path(os.environ.get("TINYOPS_SHARED", Path(__file__).parents[2] / "shared"), "data/matrices/arc")
EPOCHS, TIMED_EPOCHS = 2000, 100


def simulated(models: int, items: int, scenarios: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(models, 5)) @ rng.normal([1, 0, 0, 0, 0], 0.4, (items, 5)).T + rng.normal(0, 1.5, items)
    table = pd.DataFrame(rng.random(logits.shape) < expit(logits), dtype="float32").add_prefix("item_")
    listed = pd.DataFrame({"item_id": table.columns, "scenario": np.arange(items) * scenarios // items})
    return table.assign(model=[f"model{number}" for number in range(models)]), listed


def time_tinyops(table: pd.DataFrame, items: pd.DataFrame) -> None:
    start = perf_counter()
    import_module("tinyops.stats.calibration")
    imported = perf_counter()
    bank = fit_bank(table, items, weighting="subscenario")
    print(f"fit_bank: {perf_counter() - imported:.1f} s, after {imported - start:.1f} s to import torch and Pyro")
    print(f"peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GB")
    rows, start = table[list(bank.column_of)].to_numpy(float)[:20], perf_counter()
    for row in rows:
        measure(bank, lambda ids, row=row: row[[bank.column_of[item] for item in ids]])
    print(f"measure: {1000 * (perf_counter() - start) / len(rows) / len(bank.scenarios):.1f} ms per scenario")


def time_py_irt(table: pd.DataFrame) -> None:
    from py_irt.config import IrtConfig
    from py_irt.dataset import Dataset
    from py_irt.training import IrtModelTrainer

    dataset = Dataset.from_pandas(table.drop(columns="date"), subject_column="model")
    config = IrtConfig(model_type="multidim_2pl", dims=10, priors="hierarchical")
    trainer = IrtModelTrainer(data_path=None, config=config, dataset=dataset, verbose=False)
    trainer.train(epochs=2)
    start = perf_counter()
    trainer.train(epochs=TIMED_EPOCHS)
    seconds = (perf_counter() - start) * EPOCHS / TIMED_EPOCHS
    print(f"py-irt: {seconds:.0f} s for one fit of {EPOCHS} epochs, extrapolated from {TIMED_EPOCHS}")


if __name__ == "__main__":
    if sys.argv[1].isdigit():
        time_tinyops(*simulated(*map(int, sys.argv[1:])))
    elif sys.argv[1] == "py-irt":
        time_py_irt(pd.read_parquet(ARC / "responses.parquet"))
    else:
        items = pd.read_json(ARC / "items.jsonl", lines=True)[["item_id", "scenario", "subscenario"]]
        time_tinyops(pd.read_parquet(ARC / "responses.parquet"), items)
