"""Seconds that a cold `tinyops eval` of a tiny model takes as a whole process, in turns with an earlier commit.

    python benchmarks/checkpoints/cold.py [COMMIT [ROUNDS]]

Target: at most half of the time of release 0.1, which is the default commit. Both use the libraries of this
environment, and a bank that the earlier one has fitted from the ARC matrix, without shots. Nothing is cached.
"""

import os
import subprocess
import sys
import tarfile
import tempfile
import time
from collections import defaultdict
from io import BytesIO
from pathlib import Path
from statistics import median

ROOT = Path(__file__).absolute().parents[2]
ARC = Path(os.getenv("TINYOPS_SHARED", ROOT.parent / "shared")).absolute() / "data" / "matrices" / "arc"
RELEASE = "262203e"


def seconds(tree: Path, *arguments: object) -> float:
    start, environment = time.perf_counter(), os.environ | {"PYTHONPATH": str(tree)}
    done = subprocess.run([sys.executable, *map(str, arguments)], env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr[-3000:])
    return time.perf_counter() - start


def main(commit: str = RELEASE, rounds: str = "3") -> None:
    archive = subprocess.check_output(["git", "-C", ROOT, "archive", commit, "tinyops"])
    with tarfile.open(fileobj=BytesIO(archive)) as files:
        files.extractall(earlier := Path("earlier").absolute())
    seconds(earlier, "-m", "compileall", earlier)
    seconds(ROOT, "-c", "from tests.models import save_tiny; save_tiny('model', max_position_embeddings=8192)")
    fit = "bank", "fit", ARC / "responses.parquet", "--items", ARC / "items.jsonl", "--out", "bank"
    seconds(earlier, "-m", "tinyops", *fit, "--protocol", "arc_challenge", "--shots", 0)
    times = defaultdict(list)
    for turn in range(int(rounds)):
        for tree in (earlier, ROOT):
            for store in ("a new store", "an existing store"):
                uri = f"sqlite:///{tree.name}-{turn}/mlflow.db"
                command = "-m", "tinyops", "eval", "model", "--bank", "bank", "--tracking-uri", uri
                times[store, tree].append(seconds(tree, *command))
    for store in ("a new store", "an existing store"):
        theirs, ours = median(times[store, earlier]), median(times[store, ROOT])
        print(f"With {store}: {ours:.1f} s, and {theirs:.1f} s at {commit}: {ours / theirs:.2f} times as long")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ.update(TINYOPS_CACHE="false", TINYOPS_CACHE_DIR=f"{scratch}/cache", TINYOPS_STATE_DIR=scratch)
        main(*sys.argv[1:])
