"""A worker in a child process, as a command uses on a machine without GPUs."""

import json
import os
import signal
import subprocess
import sys

import psutil
import pytest

from tests.cluster.test_workers import cold, values
from tests.models import save_tiny
from tests.processes import running, wait_until
from tinyops.checkpoints.locate import Source
from tinyops.cluster import local_worker
from tinyops.cluster.local_worker import LocalPool, needs_ray
from tinyops.errors import CheckpointError, EngineError
from tinyops.settings import load_settings


@pytest.mark.parametrize(
    ("has_driver", "visible", "settings", "expected"),
    [
        (False, "0", {}, False),
        (True, "0", {}, True),
        (True, "", {}, False),
        (True, "0", {"gpus_per_worker": 0}, False),
        (False, "", {"gpus_per_worker": 1}, True),
        (False, "", {"ray_address": "local"}, True),
    ],
)
def test_ray_is_for_clusters_and_gpus(monkeypatch, tmp_path, has_driver, visible, settings, expected):
    monkeypatch.delitem(sys.modules, "ray", raising=False)
    monkeypatch.setattr(local_worker, "_GPU_DRIVERS", [tmp_path] * has_driver)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert needs_ray(load_settings(**settings)) == expected


@pytest.mark.servers
def test_eval_without_ray_gives_the_scores_of_a_ray_worker(cli, tiny_bank, tmp_path):
    arguments = "eval", save_tiny(tmp_path), "--bank", tiny_bank, "--json"
    command = [sys.executable, "-X", "importtime", "-m", "tinyops", *arguments]
    environment = os.environ | {"TINYOPS_CACHE": "false", "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    assert ("tinyops.cluster.local_worker" in done.stderr, "ray._private" in done.stderr) == (True, False)
    (without,), (on_ray,) = json.loads(done.stdout), json.loads(cli(*arguments).stdout)
    assert without["mean"] == on_ray["mean"]
    assert without["diagnostics"]["colours"] == pytest.approx(on_ray["diagnostics"]["colours"])


@pytest.mark.servers
def test_errors_arrive_and_a_killed_worker_is_replaced(tmp_path):
    pool = LocalPool(load_settings(batch_size=1, cache=False))
    with pool.worker() as worker:
        with pytest.raises(CheckpointError):
            worker.open(Source(str(tmp_path / "missing")))
        victims = [first := worker._actor.process.pid]
        folder = save_tiny(tmp_path / "model")
        assert values(worker, folder, lambda _: victims and os.kill(victims.pop(), signal.SIGKILL)) == cold(folder)
        values(worker, folder)
        assert (second := worker._actor.process.pid) != first
        with pytest.raises(EngineError, match=r"division by zero.* The worker's log is") as raised:
            worker.open(Source("models:/chat/1", lambda _: 1 / 0))
        assert "ZeroDivisionError" in str(raised.value)
    pool.close()
    assert not psutil.pid_exists(second)


@pytest.mark.servers
def test_the_worker_ends_with_a_killed_command(tiny_bank, tmp_path):
    command = sys.executable, "-m", "tinyops", "eval", save_tiny(tmp_path / "model"), "--bank", tiny_bank
    with running(command, tmp_path / "log", {"CUDA_VISIBLE_DEVICES": "", "TMPDIR": str(tmp_path)}) as parent:
        (child,) = wait_until(psutil.Process(parent.pid).children)
        wait_until(lambda: "tinyops.cluster.local_actor" in child.cmdline())
        parent.kill()
        wait_until(lambda: not child.is_running() or child.status() == psutil.STATUS_ZOMBIE, seconds=30)
