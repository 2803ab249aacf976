"""How much of a change to a model the estimate shows. docs/figures.md explains each case.

python benchmarks/estimates/changes.py tuned|untuned|one_round|unlike|flags
"""

import sys
from collections.abc import Callable
from importlib import import_module

import numpy as np
import pandas as pd
from accuracy import MATRICES, UNTUNED_MATRICES, one_round, replay, yardstick
from alterations import CHANCE, Alteration, alterations, untuned_alterations

from tinyops import fit_bank, load_bank

change_yardstick = import_module("change_yardstick")
Alter = Callable[[pd.DataFrame, np.ndarray, np.random.Generator], dict[str, Alteration]]


def in_each_scenario(*makers: Callable[..., dict[str, Alteration]]) -> Alter:
    """Return alterations of whole rows, as the change yardstick takes them."""

    def alter(items: pd.DataFrame, ease: np.ndarray, rng: np.random.Generator) -> dict[str, Alteration]:
        parts, groups = items.groupby("scenario").indices, items.subscenario.to_numpy()
        made = {
            name: {
                change: apply
                for make in makers
                for change, apply in make(ease[part], groups[part], CHANCE.get(name, 0), rng).items()
            }
            for name, part in parts.items()
        }

        def changed(change: str, row: np.ndarray) -> np.ndarray:
            row = row.copy()
            for name, part in parts.items():
                row[part] = made[name][change](row[part])
            return row

        return {change: lambda row, change=change: changed(change, row) for change in next(iter(made.values()))}

    return alter


def on_matrices(names: tuple[str, ...]) -> pd.DataFrame:
    alter = in_each_scenario(alterations, untuned_alterations)
    rows = pd.DataFrame([row for name in names for row in change_yardstick.measure_changes(MATRICES / name, alter)])
    print(rows.round(2).to_string(index=False))
    figures = ["seen", "covered", "vs_random"]
    for by in ("change", "matrix"):
        print(rows.groupby(by, sort=False)[figures].mean().round(2).to_string())
    return rows[figures].agg(["min", "median", "mean", "max"])


def tuned() -> pd.DataFrame:
    return on_matrices(change_yardstick.DEFAULT_MATRICES)


def untuned() -> pd.DataFrame:
    return on_matrices(UNTUNED_MATRICES)


def in_one_round() -> pd.DataFrame:
    """Measure ARC models by the fixed anchors that another harness would ask, on the first publisher fold."""
    table, items = yardstick.load(MATRICES / "arc")
    known, tested = (table.iloc[rows] for rows in next(yardstick.splits("publisher", table, None)))
    bank, originals, found = fit_bank(known, items, weighting="subscenario"), tested[items.item_id].to_numpy(), {}
    before = np.array([one_round(bank, row).mean.score for row in originals])
    for name, change in change_yardstick.alterations(items, known[items.item_id].mean().to_numpy(), rng).items():
        rows = np.array([change(row) for row in originals], float)
        score, low, high = np.array([(m.score, m.low, m.high) for row in rows for m in [one_round(bank, row).mean]]).T
        truth, moved = rows.mean(axis=1), (rows - originals).mean()
        found[name] = {
            "seen": np.mean(score - before) / moved if moved else np.nan,
            "covered": np.mean((low <= truth) & (truth <= high)),
            "error": 100 * np.abs(score - truth).mean(),
        }
    return pd.DataFrame(found).T


def unlike() -> pd.DataFrame:
    """Measure models that ignore the question on the built-in ARC bank, with 200 seeds each."""
    keys = pd.read_json(MATRICES / "arc/items.jsonl", lines=True)
    bank, found = load_bank("arc_challenge"), []
    for seed in range(200):
        models = {f"always {letter}": keys.answer == place for place, letter in enumerate("ABCD")}
        models |= {"guessing": rng.integers(keys.choices.str.len()) == keys.answer, "all right": keys.answer >= 0}
        for name, right in models.items():
            one, truth = replay(bank, right.to_numpy(float), seed).mean, right.mean()
            covered = one.low <= truth <= one.high
            found.append({"model": name, "true": 100 * truth, "estimate": 100 * one.score, "covered": covered})
    return pd.DataFrame(found).groupby("model", sort=False).mean()


def flags() -> pd.DataFrame:
    """Count the results that are flagged `misfit` or `misaligned`, on each matrix's first publisher fold."""
    found = []
    for name in (*yardstick.DEFAULT_MATRICES, *UNTUNED_MATRICES):
        table, items = yardstick.load(MATRICES / name)
        known, tested = (table.iloc[rows] for rows in next(yardstick.splits("publisher", table, None)))
        bank, originals = fit_bank(known, items, weighting="subscenario"), tested[items.item_id].to_numpy()[:100]
        changes = change_yardstick.alterations(items, known[items.item_id].mean().to_numpy(), rng)
        for change, apply in (changes | {"shuffled": rng.permutation}).items():
            raised = [one.flags for row in originals for one in replay(bank, apply(row)).values()]
            shares = {flag: np.mean([flag in one for one in raised]) for flag in ("misfit", "misaligned")}
            found.append({"matrix": name, "change": change, **shares})
    return pd.DataFrame(found).set_index(["change", "matrix"]).sort_index()


if __name__ == "__main__":
    cases = {"tuned": tuned, "untuned": untuned, "one_round": in_one_round, "unlike": unlike, "flags": flags}
    for case in sys.argv[1:] or cases:
        rng = np.random.default_rng(0)
        print(case, cases[case]().round(2).to_string(), sep="\n", flush=True)
