"""Choose the settings in `tinyops.stats.constants.Tuning`, starting from the present ones.

    python benchmarks/estimates/tune.py [--steps 8] [--pairs 3000]

The loss is the error on real models, inside and above the reference range, plus the error on altered models, plus the
squared share of each kind of change that is hidden or overstated. Each step measures the same models under pairs of
opposite random nudges to all settings, and moves down the gradient that this gives (Spall's simultaneous perturbation).
It reads the yardstick's five matrices only, so that the others stay a fair test.
"""

import argparse
from collections import defaultdict
from dataclasses import asdict, dataclass, replace
from multiprocessing import Pool

import numpy as np
from accuracy import MATRICES, yardstick
from alterations import CHANCE, alterations

from tinyops.stats.constants import STAGES, Tuning
from tinyops.stats.picking import next_items, opening_items
from tinyops.stats.population_fit import fit_population
from tinyops.stats.posterior import score_posterior
from tinyops.stats.prior import Scenario
from tinyops.stats.threads import one_thread

KINDS = {"publisher": 0.2, "date": 0.07, "frontier": 0.23, "altered": 0.5}
"""How often each kind of model is drawn."""
ERROR_WEIGHTS = {"publisher": 0.75, "date": 0.25, "frontier": 0.6, "altered": 1.0}
HIDDEN_WEIGHT = 12.0
"""Hiding a tenth of every change costs as much as 12% more error on real models."""
LEAST_CHANGE = 0.03
NUDGE, RATE = 0.35, 0.7
"""In the logarithm of a setting."""
BOUNDS = {"change_chance": 0.9, "small_change": 0.35, "unexplained": 1.0}


@dataclass(frozen=True)
class Case:
    matrix: str
    split: str
    name: str
    scenario: Scenario
    tested: np.ndarray  # (models, items)
    ease: np.ndarray  # (items,) among the reference models


def load_cases() -> list[Case]:
    cases = []
    for matrix in yardstick.DEFAULT_MATRICES:
        table, items = yardstick.load(MATRICES / matrix)
        weights, scores = yardstick.item_weights(items), table[items.item_id].to_numpy(np.float32)
        for split, count in {"publisher": 4, "date": 1, "frontier": 1}.items():
            for known, tested in list(yardstick.splits(split, table, scores @ weights.mean(axis=1)))[:count]:
                for name in weights:
                    part = np.flatnonzero(weights[name])
                    own, block = weights[name].to_numpy()[part], scores[:, part]
                    groups = np.unique(items.subscenario.to_numpy()[part], return_inverse=True)[1]
                    scenario = Scenario(fit_population(block[known], own, np.random.default_rng(0)), own, groups)
                    cases.append(Case(matrix, split, name, scenario, block[tested], block[known].mean(axis=0)))
    return cases


def error_of(scenario: Scenario, row: np.ndarray) -> float:
    counts = np.diff([0, *np.round(np.multiply(STAGES, scenario.anchors))]).astype(int)
    scores = np.full(len(row), np.nan)
    for stage, count in enumerate(counts):
        items = (
            next_items(scenario, scores, ~np.isnan(scores), count, scenario.seed) if stage else opening_items(scenario)
        )
        scores[items] = row[items]
    return score_posterior(scenario, scores).score - row @ scenario.weights


@one_thread()
def trial(settings: dict[str, float], seed: tuple[int, int]) -> tuple[tuple[str, str, str], np.ndarray, float, list]:
    """Measure one random model twice. Return its cell, the nudge, its true change, and both errors."""
    rng = np.random.default_rng(seed)
    kind, change = rng.choice(list(KINDS), p=list(KINDS.values())), ""
    matrix = rng.choice(yardstick.DEFAULT_MATRICES)
    split = "publisher" if kind == "altered" else kind
    case = rng.choice([one for one in CASES if (one.matrix, one.split) == (matrix, split)])
    row = original = rng.choice(case.tested).astype(float)
    if kind == "altered":
        options = alterations(case.ease, case.scenario.subscenarios, CHANCE.get(case.name, 0), rng)
        row = options[change := rng.choice(list(options))](row)
    signs, lots, errors = rng.choice([-1, 1], len(settings)), int(rng.integers(2**31)), []
    for side in (1, -1):
        tuning = Tuning(**moved(settings, side * signs * NUDGE))
        errors.append(error_of(replace(case.scenario, seed=lots, tuning=tuning), row))
    return (kind, matrix, change), signs, (row - original) @ case.scenario.weights, errors


def moved(settings: dict[str, float], steps: np.ndarray) -> dict[str, float]:
    pairs = zip(settings.items(), np.exp(steps).tolist(), strict=True)
    return {name: min(value * factor, BOUNDS.get(name, np.inf)) for (name, value), factor in pairs}


def gradient(trials: list, history: dict[tuple[str, str, str], list]) -> np.ndarray:
    """Return the loss's slope in each setting. `history` gives each cell's typical error and hidden share."""
    for cell, _, change, errors in trials:
        history[cell].append((change, np.mean(errors), np.abs(errors).mean()))
    typical = {cell: np.mean(rows, axis=0) for cell, rows in history.items()}
    slopes = []
    for cell, signs, _, (up, down) in trials:
        (change, bias, error), kind = typical[cell], cell[0]
        loss = ERROR_WEIGHTS[kind] * (abs(up) - abs(down)) / error
        if abs(change) > LEAST_CHANGE:
            loss += HIDDEN_WEIGHT * 2 * bias * (up - down) / change**2
        slopes.append(signs * loss / KINDS[kind] / (2 * NUDGE))
    return np.mean(slopes, axis=0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=8)
    parser.add_argument("--pairs", type=int, default=3000, help="of measurements in each step")
    options = parser.parse_args()
    CASES, path, history = load_cases(), [asdict(Tuning())], defaultdict(list)
    with Pool() as pool:
        for step in range(options.steps):
            trials = pool.starmap(trial, [(path[-1], (step, number)) for number in range(options.pairs)], 50)
            path.append(moved(path[-1], -RATE * gradient(trials, history)))
            print(step, {name: float(f"{value:.3g}") for name, value in path[-1].items()}, flush=True)
    # Single steps are noisy, so the answer is the mean of the later ones.
    later = path[len(path) // 2 :]
    print(Tuning(**{name: float(f"{np.mean([one[name] for one in later]):.2g}") for name in later[0]}))
