"""Seconds from "saved" to "in MLflow" under `tinyops watch`, beside one `lm_eval` call on the same prompts.

    python benchmarks/checkpoints/speed.py ENGINE DTYPE [CASE ...]

Targets: 10 times lower on arc-25; a cold `tinyops eval` 3 times lower on arc-25; and under
10% of a warm checkpoint's time outside loading and the model. lm-eval is timed on part of the items where it is
slow, and its time after start-up is scaled to all of them. `generation.py` times outputs of text.
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import torch
from real import SCRATCH, bank_folder, checkpoints, task_for

import tinyops
from tinyops.engines.vllm_options import CPU_ENVIRONMENT
from tinyops.settings import load_settings
from tinyops.tracking.run_log import RunLog
from tinyops.workflows.services import Services


class Case(NamedTuple):
    matrix: str
    shots: int
    checkpoints: int
    peer_items: int
    peer_batch: int


CASES = {
    "arc-25": Case("arc", 25, checkpoints=8, peer_items=6, peer_batch=4),
    "arc-5": Case("arc", 5, checkpoints=3, peer_items=20, peer_batch=8),
    "arc-0": Case("arc", 0, checkpoints=3, peer_items=100, peer_batch=16),
}
WARM_UP = 2 if "vllm" in sys.argv else 1
"""The first checkpoint starts the engine, and under vLLM the second has its swap of weights checked."""
TINYOPS = [sys.executable, "-m", "tinyops"]


def timed(command: list[object], **options: object) -> float:
    start = time.perf_counter()
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    if done.returncode:
        sys.exit(done.stderr[-3000:])
    return time.perf_counter() - start


def watched(bank: Path, count: int, folder: Path) -> tuple[list[float], RunLog]:
    """The seconds of the warm-up's checkpoints and of `count` more, and the run that has their records."""
    services = Services(load_settings())
    log, waits = services.run_log(services.store.new_run("speed")), []
    folder.mkdir()
    command = [*TINYOPS, "watch", folder, "--bank", bank, "--run-id", log.run_id]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as watcher:
        for step, source in enumerate(checkpoints(WARM_UP + count)):
            shutil.copytree(source, folder / "tmp-saving", copy_function=os.link)
            (folder / "tmp-saving").rename(folder / source.name)
            start = time.perf_counter()
            # It prints this line once MLflow has the scores.
            line = next(line for line in watcher.stderr if f"Step {step}" in line)
            waits.append(time.perf_counter() - start)
            assert log.claims()[-1].step == step, line
        watcher.terminate()
    return waits, log


def peer(engine: str, dtype: str, case: Case, item_ids: list[str], folder: Path, step: int = 0) -> float:
    task = task_for(tinyops.load_bank(bank_folder(case.matrix, case.shots)), item_ids, folder)
    model = f"pretrained={SCRATCH / f'checkpoint-{step}'},dtype={dtype}"
    on_cpu = not torch.cuda.is_available()
    if engine == "vllm":
        model += ",max_model_len=8192" + ",enforce_eager=True,block_size=32,distributed_executor_backend=uni" * on_cpu
    backend = ["--model", "vllm", "--batch_size", "auto"] if engine == "vllm" else ["--batch_size", case.peer_batch]
    command = [
        sys.executable,
        "-m",
        "lm_eval",
        *backend,
        "--model_args",
        model,
        "--include_path",
        folder,
        "--tasks",
        task,
    ]
    environment = os.environ | {"VLLM_HOST_IP": "127.0.0.1", "VLLM_ENABLE_V1_MULTIPROCESSING": "0"}
    if case.matrix == "gsm8k":  # an exported task leaves the grading of text to tinyops
        command += ["--log_samples", "--output_path", folder / "answers"]
    return timed(command + ["--device", "cpu"] * on_cpu, env=environment | (CPU_ENVIRONMENT if on_cpu else {}))


def main(engine: str, dtype: str, *names: str) -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        os.environ.update(TINYOPS_ENGINE=engine, TINYOPS_DTYPE=dtype, TINYOPS_CACHE="false", TINYOPS_AUDIT="0")
        os.environ.update(MLFLOW_TRACKING_URI=f"sqlite:///{scratch}/mlflow.db")
        first_checkpoint = checkpoints(WARM_UP + 8)[0]
        one_item = [tinyops.load_bank(bank_folder("arc", 0)).items[0].item_id]
        start_up = peer(engine, dtype, CASES["arc-0"], one_item, scratch / "start-up")
        print(f"{engine}, {dtype}: lm_eval starts in {start_up:.1f} s", flush=True)
        for name in names or CASES:
            case = CASES[name]
            waits, log = watched(bank := bank_folder(case.matrix, case.shots), case.checkpoints, scratch / name)
            records = log.records()
            working, asked = [sum(record.seconds.values()) for record in records], list(records[-1].result.answers)
            part = asked[:: len(asked) // case.peer_items][: case.peer_items]
            per_item = (peer(engine, dtype, case, part, scratch / f"{name}-task") - start_up) / len(part)
            theirs, ours = start_up + per_item * len(asked), statistics.mean(waits[WARM_UP:])
            warming = " and ".join(f"{wait:.0f}" for wait in waits[:WARM_UP])
            print(
                f"{name}: {len(asked)} items; tinyops {ours:.2f} s warm (before that {warming} s), "
                f"{1 - sum(working[WARM_UP:]) / sum(waits[WARM_UP:]):.1%} of it outside loading and "
                f"the model; lm_eval {theirs:.0f} s from {len(part)} items, {theirs / ours:.1f} times as long; "
                f"whole benchmark {start_up + per_item * len(tinyops.load_bank(bank).items):.0f} s",
                flush=True,
            )
            if name == "arc-25":
                cold = timed(
                    [
                        *TINYOPS,
                        "eval",
                        first_checkpoint,
                        "--bank",
                        bank,
                        "--tracking-uri",
                        f"sqlite:///{scratch}/cold.db",
                    ]
                )
                print(
                    f"{name}: a cold `tinyops eval` {cold:.1f} s; lm_eval {theirs / cold:.1f} times as long", flush=True
                )


if __name__ == "__main__":
    main(*sys.argv[1:])
