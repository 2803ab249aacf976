"""A watcher's CPU time as its run grows, and what `drift` downloads. The model is tiny, so that all else shows.

    python benchmarks/checkpoints/growth.py watcher [CHECKPOINTS]
    python benchmarks/checkpoints/growth.py drift [RUNS]

Target: CPU per checkpoint, and an idle watcher's, at 1,000 checkpoints within 1.5 times that at 30. It is the time of
the `tinyops watch` process, which holds the SQLite store too, and not of its worker. Two watchers take turns, so that
other work on the machine slows both alike. One is timed on steps 32 to 41 of its run, and the other on the last ten of
a long run. That run's earlier steps, and the further runs for `drift`, get copies of the short run's results.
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

import numpy as np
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

FIRST, WARM_UP, TIMED = 31, 3, 10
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
    def __init__(self, folder: Path, log: run_log.RunLog, step: int) -> None:
        command = [sys.executable, "-m", "tinyops", "watch", folder, "--bank", "bank", "--run-id", log.run_id]
        super().__init__(command, stderr=subprocess.PIPE, text=True)
        self._folder, self.log, self.step = folder, log, step

    def __exit__(self, *details: object) -> None:
        self.terminate()
        super().__exit__(*details)

    def cpu(self) -> float:
        return sum(psutil.Process(self.pid).cpu_times()[:2])

    def score(self, count: int = 1) -> float:
        """Save so many steps, and return the CPU seconds until the last is scored and checked for drift."""
        start = self.cpu()
        for _ in range(count):
            self.step += 1
            save(self.step, self._folder)
            next(line for line in self.stderr if f"Step {self.step}:" in line)
        while last_checked(self.log) != self.step:
            time.sleep(0.1)
        return self.cpu() - start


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
    (folder := Path("long")).mkdir()
    log, copied = services.run_log(services.store.new_run("long")), count - WARM_UP - TIMED
    with Watching(Path("out"), services.run_log(services.store.new_run("short")), 0) as short:
        short.score(FIRST)
        originals = [(record, short.log.answers(record)) for record in short.log.records()]
        for step in range(1, copied + 1):
            stamp = describe_saved(save(step, folder), step, "").stamp
            copy_result(services, originals[(step - 1) % FIRST], log.run_id, step, stamp)
        with Watching(folder, log, copied) as long:
            long.score(WARM_UP)
            each = np.mean([(short.score(), long.score()) for _ in range(TIMED)], axis=0)
            time.sleep(2)
            start = np.array([short.cpu(), long.cpu()])
            time.sleep(IDLE_SECONDS)
            idle = ([short.cpu(), long.cpu()] - start) / IDLE_SECONDS
    for one, seconds, share in zip((short, long), each, idle, strict=True):
        print(f"{one.step} checkpoints: {seconds:.3f} s of CPU each, and {share:.1%} of a core when idle")
    print(f"Ratio: {each[1] / each[0]:.2f} for a checkpoint, and {idle[1] / idle[0]:.2f} when idle", flush=True)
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
