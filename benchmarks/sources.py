"""These are the public evaluations of the benchmarks that have several, as tables of reference models."""

import os
from pathlib import Path

import pandas as pd

MATRICES = Path(os.getenv("TINYOPS_SHARED", Path(__file__).parents[2] / "shared")) / "data" / "matrices"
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
