"""`gate`, `prompts`, `bank refit` and `regrade` on a usual input and on one ten times its size, with tiny models.

    python benchmarks/checkpoints/tenfold.py [COMMAND ...]

Target: the command's own CPU time, which is outside its worker, grows no faster than its input. The commands run in
this process, so imports are left out. Nothing is cached.
"""

import os
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
from growth import copy_result, save
from real import MATRICES
from typer.testing import CliRunner

import tinyops
from tests.models import save_tiny
from tinyops.cli import app
from tinyops.settings import load_settings
from tinyops.workflows.services import Services

Cases = Iterator[tuple[str, list[object]]]
NEW_MODELS, STEPS, TEMPLATES = 8, 10, 4


def run(*arguments: object) -> None:
    outcome = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    if outcome.exit_code not in (0, 3, 4):
        sys.exit(outcome.stderr)


def bank(matrix: str) -> Path:
    """A bank of all of the matrix's models but the last few, whose answers are saved beside it."""
    if not (folder := Path(matrix)).exists():
        table = pd.read_parquet(MATRICES / matrix / "responses.parquet")
        table[-NEW_MODELS:].to_parquet(f"{matrix}-new.parquet")
        items = MATRICES / matrix / "items.jsonl"
        tinyops.fit_bank(table[:-NEW_MODELS], items, protocol="arc_challenge", shots=0).save(folder)
    return folder


def gate(services: Services) -> Cases:
    client = services.store.client
    for matrix, size in (("arc", "1,172 items"), ("mmlu_pro", "12,032 items")):
        client.create_registered_model(matrix)
        for folder in ("checkpoint-1", "checkpoint-2"):
            client.create_model_version(matrix, Path("out", folder).absolute().as_uri())
        client.set_registered_model_alias(matrix, "champion", "1")
        yield size, ["gate", f"models:/{matrix}/2", "--bank", bank(matrix)]


def prompts(_: Services) -> Cases:
    for count in (TEMPLATES, 10 * TEMPLATES):
        lines = (f'- {{name: t{n}, prompt: "Question {n}: {{{{ question }}}}"}}\n' for n in range(count))
        Path("templates.yaml").write_text("".join(lines))
        yield f"{count} templates", ["prompts", "model", "--bank", bank("arc"), "--templates", "templates.yaml"]


def refit(_: Services) -> Cases:
    for matrix, size in (("arc", "1,172 items"), ("mmlu_pro", "12,032 items")):
        yield size, ["bank", "refit", f"{matrix}-new.parquet", "--bank", bank(matrix)]


def regrade(services: Services) -> Cases:
    log = services.run_log(services.store.new_run("tenfold"))
    run("eval", *sorted(Path("out").iterdir()), "--bank", bank("arc"), "--run-id", log.run_id)
    yield f"{STEPS} steps", ["regrade", log.run_id, "--series", "usual"]
    later = [(record, log.answers(record)) for record in log.records()[1:]]
    for step in range(STEPS + 1, 10 * STEPS + 1):
        copy_result(services, later[step % len(later)], log.run_id, step)
    yield f"{10 * STEPS} steps", ["regrade", log.run_id, "--series", "tenfold"]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ.update(TINYOPS_CACHE="false", TINYOPS_CACHE_DIR=f"{scratch}/cache", TINYOPS_STATE_DIR=scratch)
        os.environ.update(MLFLOW_TRACKING_URI="sqlite:///mlflow.db", TINYOPS_ENGINE="transformers")
        save_tiny(Path("model"), max_position_embeddings=8192)
        for number in range(1, STEPS + 1):
            save(number)
        for command in (gate, prompts, refit, regrade):
            if command.__name__ in sys.argv or len(sys.argv) == 1:
                for label, words in command(Services(load_settings())):
                    start, before = time.perf_counter(), os.times()
                    run(*words)
                    used = [now - then for now, then in zip(os.times(), before, strict=True)]
                    print(
                        f"{command.__name__}, {label}: {time.perf_counter() - start:.1f} s; "
                        f"CPU {sum(used[:2]):.1f} s of its own, and {sum(used[2:4]):.1f} s in its worker",
                        flush=True,
                    )
