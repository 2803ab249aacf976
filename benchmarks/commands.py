"""Seconds that commands take as whole processes, on a usual input and on one ten times its size.

    python benchmarks/commands.py

Targets: `import tinyops` and `tinyops --help` under 0.3 s. The model is a tiny one, so that all else shows.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.models import save_tiny

MATRICES = Path(os.getenv("TINYOPS_SHARED", Path(__file__).parents[2] / "shared")).absolute() / "data" / "matrices"
SIZES = {"arc": "arc_challenge", "mmlu_pro": "mmlu_pro"}
COMMANDS = {
    "bank fit": "bank fit {data}/responses.parquet --items {data}/items.jsonl --out {matrix} --name {matrix}-copy",
    "bank show": "bank show {bank}",
    "bank items": "bank items {bank}",
    "bank list": "bank list",
    "bank diff": "bank diff {bank} {matrix}-copy/1",
    "bank export": "bank export {matrix}-choice --out {matrix}-tasks",
    "report --bank": "report --bank {bank}",
    "eval": "eval model --bank {matrix}-choice",
    "eval --full": "eval model --bank {matrix}-choice --full",
    "drift": "drift --bank {matrix}-choice",
}


def seconds(*arguments: str) -> float:
    start = time.perf_counter()
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    if done.returncode not in (0, 3):
        sys.exit(done.stderr)
    return time.perf_counter() - start


def tinyops(line: str, matrix: str) -> float:
    names = {"data": MATRICES / matrix, "matrix": matrix, "bank": SIZES[matrix]}
    return seconds("-m", "tinyops", *(word.format(**names) for word in line.split()))


with tempfile.TemporaryDirectory() as scratch:
    os.chdir(scratch)
    os.environ.update(TINYOPS_CACHE_DIR=f"{scratch}/cache", MLFLOW_TRACKING_URI="sqlite:///mlflow.db")
    save_tiny(Path("model"), max_position_embeddings=8192)
    print(f"import tinyops {min(seconds('-c', 'import tinyops') for _ in range(5)):.2f}")
    print(f"--help {min(seconds('-m', 'tinyops', '--help') for _ in range(5)):.2f}")
    for matrix in SIZES:
        fit = "bank fit {data}/responses.parquet --items {data}/items.jsonl --name {matrix}-choice"
        tinyops(f"{fit} --protocol arc_challenge --shots 0", matrix)
    for name, line in COMMANDS.items():
        print(name, *(f"{tinyops(line, matrix):.1f}" for matrix in SIZES), sep=" | ", flush=True)
