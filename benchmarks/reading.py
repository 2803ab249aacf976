"""Time and peak memory of reading responses and of `tinyops estimate`, each in a process of its own.

python benchmarks/reading.py [matrices] [estimate]
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SHARED = Path(os.environ.get("TINYOPS_SHARED", Path(__file__).parents[2] / "shared")) / "data"
MATRICES = {
    "binary.parquet": (4000, 30000),
    "continuous.parquet": (4000, 30000),
    "wide.csv": (400, 30000),
    "long.csv": (400, 5000),
    "long.parquet": (400, 30000),
    "wide.xlsx": (200, 1200),
}


def write_matrix(path: Path) -> None:
    import numpy as np
    import pandas as pd

    models, items = MATRICES[path.name]
    scores = np.random.default_rng(0).random((items, models)).T
    scores = scores if path.stem == "continuous" else (scores < 0.6).astype(np.uint8)
    index = pd.Index([f"org/model-{n}" for n in range(models)], name="model")
    table = pd.DataFrame(scores, index, pd.Index([f"item_{n:05}" for n in range(items)], name="item_id"), copy=False)
    table = table.stack().to_frame("score").reset_index() if path.stem == "long" else table.rename_axis(columns=None)
    writer = {".parquet": table.to_parquet, ".csv": table.to_csv, ".xlsx": table.to_excel}[path.suffix]
    writer(path, index=path.stem != "long")


def write_log(path: Path) -> None:
    """An lm-eval log of all MMLU-Pro items, each with a 3,000-character prompt."""
    import tinyops

    matrix = SHARED / "matrices/mmlu_pro"
    row = tinyops.read_responses(matrix / "responses.parquet").iloc[0].fillna(0)
    with path.open("w") as log:
        for number, item in enumerate(map(json.loads, (matrix / "items.jsonl").open())):
            record = {"doc_id": number, "doc": {"question": item["question"], "options": item["choices"]}}
            print(json.dumps(record | {"arguments": ["shot " * 600], "exact_match": row[item["item_id"]]}), file=log)


def measure(*arguments: object) -> tuple[float, float]:
    """Seconds and gigabytes of a Python process, from its start to its end."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{arguments} failed")
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9


def report(name: str, runs: int, *arguments: object) -> None:
    seconds, gigabytes = zip(*(measure(*arguments) for _ in range(runs)), strict=True)
    print(f"| {name} | {statistics.median(seconds):.2f} s | {max(gigabytes):.2f} GB |", flush=True)


def main(parts: list[str], folder: Path) -> None:
    # Other processes write the inputs, because a child's peak memory starts from its parent's.
    for name, (models, items) in MATRICES.items() if "matrices" in parts else ():
        measure(__file__, "write", folder / name)
        code = "import sys, tinyops; tinyops.read_responses(sys.argv[1])"
        report(f"{name}, {models:,} × {items:,}", 1, "-c", code, folder / name)
        (folder / name).unlink()
    if "estimate" in parts:
        measure(__file__, "write", whole := folder / "samples_mmlu_pro.jsonl")
        arc = next((SHARED / "logs/lm_eval_2024").glob("samples_arc*"))
        for log, bank in ((arc, "arc_challenge"), (whole, "mmlu_pro")):
            report(f"estimate, {bank}", 5, "-m", "tinyops", "estimate", log, "--bank", bank)


if __name__ == "__main__":
    if sys.argv[1:2] == ["write"]:
        target = Path(sys.argv[2])
        (write_matrix if target.name in MATRICES else write_log)(target)
    else:
        with tempfile.TemporaryDirectory() as scratch:
            main(sys.argv[1:] or ["matrices", "estimate"], Path(scratch))
