"""The coin simulation of Hariri et al. (2025): how many trials each metric needs to rank 11 models.

python benchmarks/decisions/coins.py     prints a table, and draws docs/sampling.png
"""

import numpy as np
import pandas as pd
from common import HERE
from matplotlib.figure import Figure
from scipy.stats import kendalltau

from tinyops.stats.bayes import bayes_at_n, pass_at_k

# The paper's range and its one tie. The rates between, and each item's own, are this script's.
RATES = np.sort(np.append(np.linspace(0.233, 0.733, 10), np.linspace(0.233, 0.733, 10)[2]))
ITEMS, WORLDS, CONCENTRATION = 30, 100, 18
TRIALS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 80)
METRICS = {"Bayes@N": 1, "avg@N": 1, "Pass@2": 2, "Pass@4": 4, "Pass@8": 8}


def score(metric: str, outcomes: np.ndarray) -> float:
    if metric.startswith("Pass"):
        return pass_at_k(outcomes, METRICS[metric])
    return bayes_at_n(outcomes).mean if metric == "Bayes@N" else float(outcomes.mean())


rng, rows = np.random.default_rng(0), []
for _ in range(WORLDS):
    chances = rng.beta(CONCENTRATION * RATES[:, None], CONCENTRATION * (1 - RATES[:, None]), (len(RATES), ITEMS))
    chances = np.clip(chances + (RATES - chances.mean(axis=1))[:, None], 0, 1)
    flips = rng.random((*chances.shape, max(TRIALS))) < chances[..., None]
    for metric, fewest in METRICS.items():
        for trials in (count for count in TRIALS if count >= fewest):
            scores = np.round([score(metric, model[:, :trials]) for model in flips], 12)
            rows.append((metric, trials, kendalltau(scores, RATES).statistic))
curves = pd.DataFrame(rows, columns=["metric", "trials", "tau"]).pivot_table("tau", "trials", "metric")[list(METRICS)]
print(curves.round(3))
for tau in (0.95, 0.98):
    needed = {
        name: np.interp(tau, own.dropna().cummax(), own.dropna().index, right=np.inf) for name, own in curves.items()
    }
    print(f"Trials for τ = {tau}:", ", ".join(f"{name} {count:.1f}" for name, count in needed.items()))

figure = Figure(figsize=(6, 3.4), layout="constrained")
axes = figure.subplots()
curves.plot(ax=axes, logx=True, style=["-", ":", "-", "-", "-"], xlabel="Trials per item", ylabel="Kendall's τ")
axes.set_xticks([1, 2, 4, 8, 16, 32, 80], ["1", "2", "4", "8", "16", "32", "80"], minor=False)
axes.legend(title=None)
figure.savefig(HERE.parents[1] / "docs" / "sampling.png", dpi=90)
