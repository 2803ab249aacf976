"""A watcher's CPU time as its run grows, and what `drift` downloads. The model is tiny, so that all else shows.

    python benchmarks/checkpoints/growth.py watcher [CHECKPOINTS]
    python benchmarks/checkpoints/growth.py drift [RUNS]

Target: CPU per checkpoint, and an idle watcher's, at 1,000 checkpoints within 1.5 times that at 30. It is the time of
the `tinyops watch` process, which holds the SQLite store too, and not of its worker. A watcher scores the first 35
checkpoints, and after a restart the last 20. Those between, and the further runs for `drift`, get copies of results.
"""

import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from unittest import mock

import psutil
from safetensors.numpy import load_file, save_file

sys.path.insert(0, str(Path(__file__).parents[2]))
from tests.drifting import bank_that_tiny_models_answer, world
from tests.models import save_tiny
from tinyops.checkpoints.saved import describe_saved
from tinyops.settings import load_settings
from tinyops.tracking import run_log
from tinyops.tracking.alerts import last_checked
from tinyops.tracking.record import Record
from tinyops.workflows.drift.monitor import check_runs
from tinyops.workflows.services import Services
from tinyops.workflows.watch.backlog import Backlog

FIRST, LAST, TIMED = 35, 20, 10
IDLE_SECONDS = 10
EVALUATIONS_PER_RUN = 30


def save(step: int, folder: Path = Path("out")) -> Path:
    """Save other weights, with the state that the Hugging Face Trainer writes last."""
    shutil.copytree("model", draft := folder / "tmp-saving", copy_function=os.link)
    tensors = load_file(weights := draft / "model.safetensors")
    weights.unlink()
    save_file(tensors | {"model.norm.weight": tensors["model.norm.weight"] + step / 1e4}, weights, {"format": "pt"})
    (draft / "trainer_state.json").write_text(json.dumps({"global_step": step}))
    return draft.rename(folder / f"checkpoint-{step}")


def copy_result(services: Services, original: tuple[Record, list], run_id: str, step: int, stamp: str = "") -> None:
    record, answers = original
    origin = replace(record.origin, fingerprint=secrets.token_hex(8), step=step)
    own = {"run_id": run_id, "step": step, "stamp": stamp, "origin": origin, "id": secrets.token_hex(4)}
    services.outbox.put(record.model_copy(update=own | {"time": time.time_ns() // 10**6}), answers)
    services.outbox.send(run_id)


class Watching(subprocess.Popen):
    def __init__(self, log: run_log.RunLog) -> None:
        command = [sys.executable, "-m", "tinyops", "watch", "out", "--bank", "bank", "--run-id", log.run_id]
        super().__init__(command, stderr=subprocess.PIPE, text=True)
        self._log = log

    def cpu(self) -> float:
        return sum(psutil.Process(self.pid).cpu_times()[:2])

    def score(self, steps: range) -> None:
        """Save each step once the one before is scored, and return when the last has been checked for drift."""
        for step in steps:
            save(step)
            next(line for line in self.stderr if f"Step {step}:" in line)
        while last_checked(self._log) != steps[-1]:
            time.sleep(0.1)

    def measure(self, steps: range) -> tuple[float, float]:
        """Return the CPU seconds for each of the last steps, and the share of a core that is used after them."""
        self.score(steps[:-TIMED])
        start = self.cpu()
        self.score(steps[-TIMED:])
        each = (self.cpu() - start) / TIMED
        time.sleep(2)
        start = self.cpu()
        time.sleep(IDLE_SECONDS)
        idle = (self.cpu() - start) / IDLE_SECONDS
        print(f"{steps[-1]} checkpoints: {each:.3f} s of CPU each, and {idle:.1%} of a core when idle", flush=True)
        return each, idle


def first_look(count: int) -> None:
    """Time the look in which a watcher finds and holds so many checkpoints without a score."""
    (folder := Path(f"unscored-{count}").absolute()).mkdir()
    for step in range(1, count + 1):
        save(step, folder)
    backlog, start = Backlog(str(folder), "owner", load_settings(), (), handed_over=False), time.process_time()
    backlog.look(last_call=False)
    first = time.process_time()
    assert backlog.newest(()).step == count
    backlog.look(last_call=False)
    print(f"First look at {count}: {first - start:.2f} s of CPU, and the next {time.process_time() - first:.3f} s")


def watcher(services: Services, count: int = 1000) -> None:
    log = services.run_log(services.store.new_run("growth"))
    with Watching(log) as watching:
        try:
            early = watching.measure(range(1, FIRST - 4))
            watching.score(range(FIRST - 4, FIRST + 1))
        finally:
            watching.terminate()
    originals = [(record, log.answers(record)) for record in log.records()]
    for step in range(FIRST + 1, count - LAST + 1):
        copy_result(services, originals[step % FIRST], log.run_id, step, describe_saved(save(step), step, "").stamp)
    with Watching(log) as watching:
        try:
            late = watching.measure(range(count - LAST + 1, count + 1))
        finally:
            watching.terminate()
    print(f"Ratio: {late[0] / early[0]:.2f} for a checkpoint, and {late[1] / early[1]:.2f} when idle")
    for size in (30, count):
        first_look(size)


def drift(services: Services, count: int = 30) -> None:
    log = services.run_log(services.store.new_run("growth"))
    for step in range(1, EVALUATIONS_PER_RUN + 1):
        save(step)
    command = "watch", "out", "--bank", "bank", "--run-id", log.run_id, "--once"
    subprocess.run([sys.executable, "-m", "tinyops", *command], check=True, capture_output=True)

    def check(what: str) -> None:
        with mock.patch.object(run_log, "download_artifacts", wraps=run_log.download_artifacts) as downloads:
            start = time.process_time()
            check_runs(services, "bank")
        print(f"{what}: {downloads.call_count} downloads, {time.process_time() - start:.1f} s of CPU", flush=True)

    check(f"A watched run of {EVALUATIONS_PER_RUN} evaluations")
    originals = [(record, log.answers(record)) for record in log.records()]
    for _ in range(count - 1):
        run_id = services.store.new_run("growth")
        for original in originals:
            copy_result(services, original, run_id, original[0].step)
    check(f"With {count - 1} more runs that nothing has checked")
    check(f"All {count} again")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ.update(TINYOPS_CACHE_DIR=f"{scratch}/cache", TINYOPS_STATE_DIR=f"{scratch}/state")
        os.environ.update(MLFLOW_TRACKING_URI="sqlite:///mlflow.db", TINYOPS_ENGINE="transformers", OMP_NUM_THREADS="1")
        save_tiny(Path("model"))
        bank_that_tiny_models_answer(world().answers(0.3)).save(Path("bank"))
        Path("out").mkdir()
        {"watcher": watcher, "drift": drift}[sys.argv[1]](Services(load_settings()), *map(int, sys.argv[2:]))
