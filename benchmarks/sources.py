"""Measure each source's models with a bank of the other sources: `python benchmarks/sources.py [BENCHMARK ...]`.

Targets: 1.3 times as accurate as random items over the sources and none under 1.0; coverage of 0.92, and 0.85 in each.
"""

import os
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import tinyops
from tinyops.stats.survey import random_error

MATRICES = Path(os.getenv("TINYOPS_SHARED", Path(__file__).parents[2] / "shared")) / "data" / "matrices"
SEEDS = 4
"""A bank asks every model much the same items, so their errors are alike. Each seed asks other ones."""
SOURCES = {
    "gsm8k": {
        "gsm8k": ("Open LLM Leaderboard v1", "5 shots"),
        "gsm8k_zeroeval": ("ZeroEval", "chat, no shots, greedy"),
        "gsm8k_chat_2025": ("all-the-noises", "chat, pass rates at temperature 1"),
    },
    "mmlu_pro": {
        "mmlu_pro_46": ("TIGER-AI-Lab", "5 shots, chain of thought"),
        "mmlu_pro_letters": ("Open LLM Leaderboard v2", "5 shots, likelihood of the letter"),
    },
}
"""By benchmark: each matrix's source and protocol."""


def responses_of(benchmark: str) -> pd.DataFrame:
    """Return all sources' models. A name says its source, since several have evaluated the same model."""
    tables = []
    for matrix, (source, protocol) in SOURCES[benchmark].items():
        table = pd.read_parquet(MATRICES / matrix / "responses.parquet")
        labels = pd.DataFrame({"model": table.model + f" ({source})", "source": source, "protocol": protocol})
        tables.append(pd.concat([labels, table.drop(columns="model")], axis=1))
    return pd.concat(tables, ignore_index=True)


def held_out(benchmark: str) -> Iterator[dict[str, object]]:
    table = responses_of(benchmark)
    for source, held in table.groupby("source", sort=False):
        fitted = tinyops.fit_bank(table[table.source != source], MATRICES / benchmark / "items.jsonl")
        rows = held[list(fitted.column_of)].astype(float).fillna(0)
        random = np.mean([random_error(row, fitted.weights, fitted.anchors) for row in rows.to_numpy()])
        for protocol, other in (("own", ()), ("other", fitted.scenarios)):
            outcomes = []
            for seed in range(SEEDS):
                bank = replace(fitted, seed=seed, other_protocol=other)
                for _, row in rows.iterrows():
                    found = tinyops.measure(bank, lambda ids, row=row: row[ids].tolist()).mean
                    outcomes.append((abs(found.score - row.mean()), found.low <= row.mean() <= found.high))
            error, covered = np.mean(outcomes, axis=0)
            facts = {"protocol": protocol, "source": source, "models": len(rows), "error": 100 * error}
            yield facts | {"random": 100 * random, "ratio": random / error, "covered": covered}


if __name__ == "__main__":
    for name in sys.argv[1:] or SOURCES:
        found = pd.DataFrame(held_out(name))
        means = found.groupby("protocol").mean(numeric_only=True).assign(ratio=lambda one: one.random / one.error)
        print(name, found.round(2).to_string(index=False), means.round(2).to_string(), sep="\n", flush=True)
