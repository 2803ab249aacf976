"""Template comparisons replayed on full grids: `python benchmarks/decisions/templates.py [grid] [prompt_variants]`."""

import sys
from collections.abc import Iterable, Iterator
from itertools import product

import numpy as np
import pandas as pd
from common import HERE, read_matrix, replay

import tinyops
from tinyops.bank.bank import Bank
from tinyops.procedures.prompts.race import race

Grid = tuple[Bank, np.ndarray]  # scores as (templates, items)
FOLDS = 4


def own_grids() -> Iterator[Grid]:
    """The bank is fitted from the leaderboard's models, which answered under another protocol."""
    table, (scores, items) = pd.read_parquet(HERE / "grid.parquet"), read_matrix("arc")
    items = items[items.item_id.isin(table.item_id)]
    reference = scores.loc[~scores.index.str.contains("SmolLM"), items.item_id]
    bank = tinyops.fit_bank(reference.reset_index(), items, weighting="subscenario")
    for _, own in table.groupby("model"):
        yield bank, own.pivot(index="template", columns="item_id", values="right")[items.item_id].to_numpy(float)


def prompt_variants() -> Iterator[Grid]:
    """A grid per model and scenario, with a bank fitted from other model families."""
    scores, items = read_matrix("prompt_variants")
    models = scores.index.str.split("|").str[0]
    folds = pd.factorize(models.str.extract("^([A-Za-z]+)", expand=False))[0] % FOLDS
    for (_, part), fold in product(items.groupby("scenario"), range(FOLDS)):
        bank = tinyops.fit_bank(
            scores.loc[folds != fold, part.item_id].dropna(how="all").reset_index(), part, weighting="subscenario"
        )
        for model in models[folds == fold].unique():
            if len(grid := scores.loc[models == model, part.item_id].dropna()) > 1:
                yield bank, grid.to_numpy()


def compare(bank: Bank, scores: np.ndarray, items: int, seed: int, **options: object) -> tuple[float, float, float]:
    """The mean error, the share of intervals that cover, and the pick's shortfall."""
    truths = scores.mean(axis=1)
    found = race(bank, {str(row): replay(bank, own) for row, own in enumerate(scores)}, items, seed, **options)
    pairs = [(one, truths[int(one.template)]) for one in found.standings]
    covered = np.mean([one.low - 1e-9 <= truth <= one.high + 1e-9 for one, truth in pairs])
    return np.mean([abs(one.score - truth) for one, truth in pairs]), covered, truths.max() - pairs[0][1]


def plain(scores: np.ndarray, items: int, rng: np.random.Generator) -> tuple[float, float, float]:
    """The same for averages over the same random items, which have no interval here."""
    truths, averages = scores.mean(axis=1), scores[:, rng.choice(scores.shape[1], items, replace=False)].mean(axis=1)
    return np.abs(averages - truths).mean(), np.nan, truths.max() - truths[averages == averages.max()].mean()


def report(name: str, grids: Iterable[Grid], repeats: int) -> None:
    rng, rows = np.random.default_rng(0), []
    for (number, (bank, scores)), repeat in product(enumerate(grids), range(repeats)):
        for budget, items in (("100 items", 100), ("a quarter", scores.shape[1] // 4)):
            seed = number * repeats + repeat
            rows += [
                (budget, "race", *compare(bank, scores, items, seed, even=False)),
                (budget, "batches of 256", *compare(bank, scores, items, seed, at_once=256)),
                (budget, "even", *compare(bank, scores, items, seed, even=True)),
                (budget, "plain averages", *plain(scores, items, rng)),
            ]
    table = pd.DataFrame(rows, columns=["budget", "method", "error", "covered", "shortfall"]).groupby(
        ["budget", "method"]
    )
    found = 100 * table.mean().assign(shortfall_se=table.shortfall.sem())
    print(f"{name}: {len(rows) // 8} comparisons, in points and percent\n{found.round(2)}")


if __name__ == "__main__":
    wanted = sys.argv[1:] or ["grid", "prompt_variants"]
    if "grid" in wanted:
        report("grid", own_grids(), 200)
    if "prompt_variants" in wanted:
        report("prompt_variants", prompt_variants(), 10)
