"""Fit the built-in banks of public benchmarks from public response matrices: `python benchmarks/ready_banks.py`."""

import os
from dataclasses import replace
from pathlib import Path

import tinyops
from tinyops.readers.identity import HASH_FIELD, text_hash

MATRICES = Path(os.getenv("TINYOPS_SHARED", Path(__file__).parents[2] / "shared")) / "data" / "matrices"
BUILT_IN = Path(tinyops.__file__).with_name("builtin_banks")
BANKS = {
    "arc_challenge": {
        "matrix": "arc",
        "credit": "ARC-Challenge by AI2. Results of the Open LLM Leaderboard, as collected in "
        "socialfoundations/benchmark-prediction (MIT).",
        "protocol_match": "The scoring (likelihood per character) is the same. The source records neither the number "
        "of shots nor chat templates, so the prompts may differ.",
    },
    "gsm8k": {
        "matrix": "gsm8k",
        "credit": "GSM8K by OpenAI (MIT). Results of the Open LLM Leaderboard v1, as collected in "
        "marvelcell/TailoredBench.",
        "protocol_match": "The same prompt, 5 shots and grading. The leaderboard drew other shots for each item, and "
        "also stopped at any colon.",
    },
    "mmlu_pro": {
        "matrix": "mmlu_pro",
        "credit": "MMLU-Pro and its results by TIGER-AI-Lab (Apache-2.0).",
        "protocol_match": "Its authors' 5 worked examples and answer pattern. Their chat models were asked through "
        "APIs, and an output that names no answer counts as wrong here.",
    },
}

for name, about in BANKS.items():
    folder = MATRICES / about.pop("matrix")
    # MMLU-Pro's authors count every item equally, and the other two have no subscenarios.
    bank = tinyops.fit_bank(folder / "responses.parquet", folder / "items.jsonl", weighting="item")
    hashed = tuple(replace(item, fields={HASH_FIELD: text_hash(item.fields)}) for item in bank.items)
    replace(bank, items=hashed, protocols={name: tinyops.load_protocol(name)}, about=about).save(BUILT_IN / name)
    print(name, f"{sum(file.stat().st_size for file in (BUILT_IN / name).iterdir()) / 1e6:.1f} MB")
