"""From watched checkpoints to a moved alias, on a real cluster with one GPU."""

import contextlib
import subprocess
from dataclasses import replace

import psutil
import pytest
import requests

import tinyops
from tests.banks import steps
from tests.drifting import SECRET, bank_that_tiny_models_answer, webhook, well_estimated_models, world
from tests.models import save_tiny
from tests.processes import running, wait_until
from tests.servers import TINYOPS, RayNodes
from tinyops.settings import load_settings
from tinyops.tracking.alerts import read_alerts
from tinyops.workflows.banks.resolve import register_bank
from tinyops.workflows.services import Services

pytestmark = [pytest.mark.servers, pytest.mark.timeout(900)]


def refit_processes(head):
    found = []
    for child in psutil.Process(head.pid).children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if child.cmdline()[1:5] == ["-m", "tinyops", "bank", "refit"]:
                found.append(child)
    return found


def test_drift_leads_to_a_webhook_a_job_and_a_new_current_version(run_id, tmp_path):
    services, folder = Services(load_settings()), tmp_path / "run"
    bank = bank_that_tiny_models_answer(world().better_off_the_anchors(world().answers(-0.5), 0.25))
    bank = replace(bank, about={"for": run_id})  # or other tests' runs would count as its own
    register_bank(services, bank, "watched")
    well_estimated_models().to_parquet(responses := tmp_path / "new.parquet")
    worse = subprocess.run([*TINYOPS, "bank", "refit", responses, "--bank", "watched"], capture_output=True, text=True)
    assert "watched/2 is no improvement" in worse.stdout, worse.stderr
    for step in (1, 2, 3):
        save_tiny(folder / f"checkpoint-{step}", seed=step)

    with RayNodes() as cluster, webhook([503]) as (url, taken):
        head = cluster.start_head("--num-cpus", 1, "--num-gpus", 1)
        settings = {"RAY_ADDRESS": cluster.address, "TINYOPS_WEBHOOK_URL": url, "TINYOPS_REFIT_COOL_DOWN_SECONDS": "0"}
        command = [*TINYOPS, "watch", folder, "--bank", "watched", "--run-id", run_id]
        with running(command, tmp_path / "log", cluster.environment | settings) as watcher:
            wait_until(lambda: refit_processes(head), 400, watcher)[0].kill()
            wait_until(lambda: "Could not refit" in watcher.log.read_text(), 120, watcher)
            assert tinyops.load_bank("watched@current").digest == bank.digest

            save_tiny(folder / "checkpoint-4", seed=4)
            wait_until(lambda: "is now watched@current" in watcher.log.read_text(), 400, watcher)
        login = {"Authorization": f"Bearer {cluster.environment['RAY_AUTH_TOKEN']}"}
        jobs = requests.get(f"{cluster.jobs_address}/api/jobs/", headers=login, timeout=60)

    assert sorted(job["status"] for job in jobs.json() if job["submission_id"]) == ["FAILED", "SUCCEEDED"]
    assert SECRET not in jobs.text + watcher.log.read_text()
    assert [body["alert"]["cause"] for body in taken] == ["bias"]
    current = tinyops.load_bank("watched@current")
    assert (current.digest, current.about["parent"]) == (tinyops.load_bank("watched/3").digest, bank.digest)
    assert steps(services, run_id, "tinyops/quiz/full") == [1, 2, 3, 4]
    assert [episode.state for episode in read_alerts(services.run_log(run_id))] == ["refitted"]
