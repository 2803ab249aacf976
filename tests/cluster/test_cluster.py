"""Jobs on a real cluster of several nodes, and crashes of everything."""

import contextlib
import json
import random
import shutil
import subprocess
import time
from os import environ

import psutil
import pytest

from tests.banks import steps
from tests.models import save_tiny
from tests.processes import end, running, start, wait_until
from tests.servers import LOGIN, TINYOPS, ArtifactStore, MlflowServer, RayNodes
from tinyops.settings import load_settings
from tinyops.workflows.services import Services

pytestmark = pytest.mark.servers


def actors(node):
    found = []
    for child in psutil.Process(node.pid).children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if child.cmdline()[:1] and child.cmdline()[0].startswith("ray::Actor"):
                found.append(child)
    return found


def crash(node):
    processes = psutil.Process(node.pid).children(recursive=True)
    end(node, patience=0)
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill()


def test_a_job_runs_on_the_gpu_node_and_survives_its_loss(tiny_bank, tmp_path, monkeypatch):
    for step in range(1, 7):
        save_tiny(tmp_path / "run" / f"checkpoint-{step}", seed=step)
    with MlflowServer(tmp_path / "mlflow", with_login=True) as server, RayNodes(LOGIN) as cluster:
        head = cluster.start_head("--num-cpus", 1)
        first = cluster.join("--num-cpus", 1, "--num-gpus", 1)
        options = ["--bank", tiny_bank, "--ray-address", cluster.jobs_address]
        server.wait()

        monkeypatch.setenv("MLFLOW_TRACKING_URI", server.uri)
        with pytest.raises(RuntimeError, match="refused the login"):
            Services(load_settings()).store.experiment_id()

        command = [*TINYOPS, "watch", tmp_path / "run", *options, "--once", "--json"]
        with running(command, tmp_path / "log", cluster.environment) as submitter:  # which has no login itself
            wait_until(lambda: "Step 6" in submitter.log.read_text(), 300, submitter)
            assert (len(actors(head)), len(actors(first))) == (0, 1)
            crash(first)
            second = cluster.join("--num-cpus", 1, "--num-gpus", 1)
            wait_until(lambda: actors(second), 300, submitter)
            wait_until(lambda: submitter.poll() is not None, 200, submitter)
            assert submitter.returncode == 0, submitter.log.read_text()
        said = submitter.log.read_text()
        assert "A worker died" in said
        assert LOGIN["MLFLOW_TRACKING_PASSWORD"] not in said
        for name, value in LOGIN.items():
            monkeypatch.setenv(name, value)
        run_id = json.loads(said[said.index("\n{\n") :])["run_id"]
        assert steps(Services(load_settings()), run_id) == [1, 2, 3, 4, 5, 6]

        command = [*TINYOPS, "doctor", tmp_path / "run", *options, "--json"]
        doctor = subprocess.run(command, env=environ | cluster.environment, capture_output=True, text=True)
        assert [check["passed"] for check in json.loads(doctor.stdout)] == [True] * 9, doctor.stderr


def test_every_step_gets_one_point_through_kills_outages_and_a_full_disk(tiny_bank, tmp_path):
    rng, folder, count = random.Random(0), tmp_path / "run", 16
    sources = [save_tiny(tmp_path / "source" / str(step), seed=step) for step in range(count)]
    with MlflowServer(tmp_path / "mlflow") as server, ArtifactStore() as artifacts, RayNodes() as cluster:
        head = cluster.start_head("--num-cpus", 2)
        services = Services(load_settings(tracking_uri=server.wait().uri))
        services.store.client.create_experiment("chaos", artifacts.location)
        run_id = services.store.new_run("chaos", experiment="chaos")
        command = [*TINYOPS, "watch", folder, "--bank", tiny_bank, "--run-id", run_id, "--tracking-uri", server.uri]
        environment = cluster.environment | {"RAY_ADDRESS": cluster.address, "TINYOPS_CPUS_PER_WORKER": "1"}
        environment |= {"TINYOPS_SETTLE_SECONDS": "0.2", "TINYOPS_PLACEMENT_SECONDS": "10"} | artifacts.environment
        watchers = [start(command, tmp_path / f"log-{n}", environment) for n in range(2)]

        def kill_a_watcher():
            end(watchers[n := rng.randrange(2)], patience=0)
            watchers[n] = start(command, tmp_path / f"log-{n}", environment)

        def kill_a_worker():
            rng.choice(wait_until(lambda: actors(head))).kill()

        def kill_mlflow():
            end(server.process, patience=0)
            time.sleep(3)
            server.start()

        def said():
            return "".join(watcher.log.read_text() for watcher in watchers)

        @contextlib.contextmanager
        def artifact_outage(step):
            artifacts.stop()
            yield
            wait_until(lambda: f"Step {step}: colours" in said())
            time.sleep(6)  # so that a try to send it fails
            assert step not in steps(services, run_id)
            artifacts.start()

        @contextlib.contextmanager
        def full_disk(step):
            """No file of the watchers or workers can grow, their logs and temporary files included."""
            processes = [*(psutil.Process(watcher.pid) for watcher in watchers), *actors(head)]
            for process in processes:
                process.rlimit(psutil.RLIMIT_FSIZE, (0, psutil.RLIM_INFINITY))
            yield
            time.sleep(8)
            assert step not in steps(services, run_id)
            for process in processes:
                process.rlimit(psutil.RLIMIT_FSIZE, (psutil.RLIM_INFINITY,) * 2)

        try:
            accidents = rng.sample([kill_a_watcher, kill_a_worker, kill_mlflow] * 2, 6)
            for step, source in enumerate(sources):
                with {1: artifact_outage, 2: full_disk}.get(step, contextlib.nullcontext)(step):
                    shutil.copytree(source, folder / f"checkpoint-{step}")
                if step <= 2:  # the watchers that met the fault must outlast it, and log the step themselves
                    wait_until(lambda step=step: step in steps(services, run_id), 300, watchers[0])
                    assert [watcher.poll() for watcher in watchers] == [None, None], said()
                    continue
                time.sleep(rng.uniform(0.2, 1.5))
                if step % 2 and accidents:
                    accidents.pop()()
                    time.sleep(rng.uniform(2, 8))
            half = shutil.copytree(sources[0], folder / "checkpoint-99") / "model.safetensors"
            half.write_bytes(half.read_bytes()[:-1])
            server.wait()
        finally:
            for watcher in watchers:
                end(watcher, patience=0)
        with running([*command, "--once"], tmp_path / "last", environment) as last:
            last.wait(300)
        for metric in ("mean/gp_irt", "colours/low", "estimate_answers"):
            assert steps(services, run_id, f"tinyops/{metric}") == list(range(count)), last.log.read_text()
        tags = services.store.run(run_id).data.tags
        assert [name for name in tags if name.split(".")[1] in ("failed", "missed", "superseded")] == [
            "tinyops.failed.99"
        ]
