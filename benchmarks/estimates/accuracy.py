"""Errors of estimates in the cases that the yardstick leaves out. docs/figures.md explains each.

python benchmarks/estimates/accuracy.py untuned|small_40|small_60|specialists|adaptive|unseen|curves
"""

import os
import sys
import time
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd

from tinyops import fit_bank, measure
from tinyops.bank.bank import Bank
from tinyops.procedures.measure.estimate import estimate
from tinyops.results import Result

ROOT = Path(__file__).parents[2]
sys.path.append(str(Path(os.environ.get("TINYOPS_SHARED", ROOT.parent / "shared"), "tools")))
yardstick = import_module("yardstick")
MATRICES = yardstick.DATA / "matrices"
UNTUNED_MATRICES = ("math500", "bbh", "gsm8k_zeroeval", "gsm8k_chat_2025")
"""No setting may be chosen on these."""


def replay(bank: Bank, row: np.ndarray, seed: int = 0) -> Result:
    return measure(bank, lambda ids: row[[bank.column_of[item] for item in ids]], seed=seed)


def one_round(bank: Bank, row: np.ndarray) -> Result:
    return estimate(bank, {item: row[bank.column_of[item]] for item in bank.fixed_anchors()})


def rows_of(bank: Bank, table: pd.DataFrame) -> np.ndarray:
    return table[list(bank.column_of)].to_numpy(float)


def true_scores(bank: Bank, rows: np.ndarray) -> np.ndarray:
    """(models, scenarios), over the items that have an answer."""
    means = [np.ma.average(np.ma.masked_invalid(rows[:, c]), 1, bank.weights[c]) for c in bank.columns.values()]
    return np.column_stack(means).data


def judge(bank: Bank, table: pd.DataFrame, run: object = replay) -> dict[str, float]:
    rows, start = rows_of(bank, table), time.process_time()
    results = [run(bank, row) for row in rows]
    seconds, truth = time.process_time() - start, true_scores(bank, rows)
    score, low, high = np.array([[(e.score, e.low, e.high) for e in found.values()] for found in results]).transpose(
        2, 0, 1
    )
    weights = pd.DataFrame({name: np.isin(range(rows.shape[1]), c) * bank.weights for name, c in bank.columns.items()})
    means = zip(results, truth.mean(axis=1), strict=True)
    return {
        "error": 100 * np.abs(score - truth).mean(),
        "random": yardstick.random_error(np.where(np.isnan(rows), truth[:, :1], rows), weights, bank.anchors),
        "covered": np.mean((low <= truth) & (truth <= high)),
        "mean_covered": np.mean([found.mean.low <= true <= found.mean.high for found, true in means]),
        "misaligned": np.mean(["misaligned" in found.mean.flags for found in results]),
        "ms_per_model": 1000 * seconds / len(rows),
    }


def untuned() -> pd.DataFrame:
    """The yardstick on the matrices that are kept out of tuning, against the paper's method in the same run."""
    found, paper = [], {}
    for name in UNTUNED_MATRICES:
        for split in ("publisher", "frontier"):
            found.append(yardstick.measure_split(MATRICES / name, split, 100, None))
            paper[f"{name}/{split}"] = yardstick.measure_split(MATRICES / name, split, 100, "paper")["error"]
    return yardstick.summarise(found, paper)


def small(size: int) -> pd.DataFrame:
    """The first fit of each of the yardstick's splits, with the reference models cut at random."""
    found, rng = [], np.random.default_rng(size)
    for name in yardstick.DEFAULT_MATRICES:
        table, items = yardstick.load(MATRICES / name)
        overall = (table[items.item_id] @ yardstick.item_weights(items)).mean(axis=1).to_numpy()
        for split in ("publisher", "date", "frontier"):
            known, tested = map(rng.permutation, next(yardstick.splits(split, table, overall)))
            staged, paper = (
                judge(
                    fit_bank(table.iloc[known[:size]], items, method=method, weighting="subscenario"),
                    table.iloc[tested[:60]],
                )
                for method in ("staged", "paper")
            )
            found.append({"matrix": name, "split": split, **staged, "paper": paper["error"]})
    errors = pd.DataFrame(found)
    ratios = np.log(errors[["paper", "random"]].div(errors.error, axis=0)).add_prefix("vs_")
    print(np.exp(ratios.groupby(errors.split).mean()).join(errors.groupby("split").covered.mean()).round(2))
    return errors


def specialists() -> pd.DataFrame:
    """Hold out the 40 models whose standardised scores differ most between scenarios."""
    table, items = yardstick.load(MATRICES / "leaderboard_v2")
    truth = table[items.item_id] @ yardstick.item_weights(items)
    held = ((truth - truth.mean()) / truth.std()).std(axis=1).nlargest(40).index
    methods = ("staged", "paper")
    return pd.DataFrame(
        {
            m: judge(fit_bank(table.drop(held), items, method=m, weighting="subscenario"), table.loc[held])
            for m in methods
        }
    ).T


def adaptive() -> pd.DataFrame:
    """Small budgets on the first publisher fold of ARC and of GSM8K."""
    from tinyops.procedures.fit.assemble import with_anchors

    found = {}
    for name in ("arc", "gsm8k"):
        table, items = yardstick.load(MATRICES / name)
        known, tested = (table.iloc[rows] for rows in next(yardstick.splits("publisher", table, None)))
        fitted = fit_bank(known, items, weighting="subscenario")
        for count in (20, 40, 60, 100):
            bank = with_anchors(fitted, count, None, None)
            fits = {scenario: fit.model_copy(update={"method": "adaptive"}) for scenario, fit in bank.fits.items()}
            by_batches = judge(replace(bank, fits=fits), tested)
            found[name, count] = {
                "adaptive": by_batches["error"],
                "staged": judge(bank, tested)["error"],
                "fixed": judge(bank, tested, one_round)["error"],
                "random": by_batches["random"],
                "adaptive_ms": by_batches["ms_per_model"],
            }
    return pd.DataFrame(found).T


def unseen() -> pd.DataFrame:
    """Matrices with few models, or near chance. A third of the models, and at most 100, are held out at random."""
    found = {}
    for name in ("mmlu_pro", "mmlu", "bbh_at_chance", "prompt_variants"):
        table = pd.read_parquet(MATRICES / name / "responses.parquet")
        items = pd.read_json(MATRICES / name / "items.jsonl", lines=True, dtype={"item_id": str})
        base = table.model.str.split("|").str[0]
        held = base.isin(base.drop_duplicates().sample(min(100, base.nunique() // 3), random_state=0))
        items = items[table.loc[~held, items.item_id].notna().any().to_numpy()]
        table = table[["model", *items.item_id]]
        bank = fit_bank(table[~held], items[["item_id", "scenario", "subscenario"]], weighting="subscenario")
        tested = table[held & (table.isna().mean(axis=1) < 0.02)]
        trusted = np.mean([fit.beats_random for fit in bank.fits.values()])
        found[name] = {"known": len(bank.models), "tested": len(tested), "trusted": trusted, **judge(bank, tested)}
    return pd.DataFrame(found).T


def curves() -> pd.DataFrame:
    """Errors in the change from one checkpoint to the next, with the starter bank's runs held out in three folds."""
    table = pd.read_parquet(ROOT / "benchmarks/starter/responses.parquet")
    items = pd.DataFrame([vars_of(item) for item in import_module("tinyops.demo.items").starter_items()])
    runs, errors = table.run.dropna().unique(), {replay: [], one_round: []}
    for fold in range(3):
        bank = fit_bank(table[~table.run.isin(runs[fold::3])], items, weighting="subscenario")
        for name in runs[fold::3]:
            rows = rows_of(bank, table[table.run == name].sort_values("step"))
            for run, missed in errors.items():
                scores = np.array([[one.score for one in run(bank, row).values()] for row in rows])
                missed.append(100 * (scores - true_scores(bank, rows)))
    found = {}
    for label, missed in zip(("staged", "fixed anchors"), errors.values(), strict=True):
        jumps = np.abs(np.concatenate([np.diff(one, axis=0) for one in missed]))
        error = np.abs(np.concatenate(missed)).mean()
        found[label] = {"error": error, "steps": jumps.size, "step_error": jumps.mean(), "largest": jumps.max()}
    return pd.DataFrame(found).T


def vars_of(item: object) -> dict[str, str]:
    return {name: getattr(item, name) for name in ("item_id", "scenario", "subscenario")}


if __name__ == "__main__":
    cases = {f"small_{size}": partial(small, size) for size in (40, 60)}
    cases |= {case.__name__: case for case in (untuned, specialists, adaptive, unseen, curves)}
    for case in sys.argv[1:] or cases:
        print(case, cases[case]().round(2).to_string(), sep="\n", flush=True)
