"""`tinyops doctor` starts the real engine, and fails where its numbers are wrong."""

import json
import re
import subprocess
import sys

import pytest
import torch

from tests.models import save_tiny
from tinyops.errors import EngineError
from tinyops.workflows.doctor.engine_trial import Trial


def checks(output):
    return {check["name"]: (check["passed"], check["found"]) for check in json.loads(output)}


def test_it_tries_the_engine_on_tiny_models_and_times_the_newest_checkpoint(cli, tmp_path):
    for step in (5, 10):
        save_tiny(tmp_path / f"step-{step}")
    ran = cli("doctor", tmp_path, "--json")
    found = checks(ran.stdout)
    assert (ran.exit_code, list(found)[3:]) == (0, ["engine", "answers", "swap", "checkpoints", "speed"]), found
    assert re.search(r"step-10 writes [\d,]+ tokens per second", found["speed"][1])
    assert found["engine"][1].endswith("in float32 on the CPU") or torch.cuda.is_available()
    assert cli("--version").stdout.strip() in found["versions"][1]


def test_stale_weights_would_fail_even_in_sixteen_bits(services, monkeypatch):
    trial = Trial()
    first = trial.tiny_model(0)
    monkeypatch.setattr(trial, "tiny_model", lambda number: first)
    monkeypatch.setattr("tinyops.workflows.doctor.engine_trial.FLOAT32_TOLERANCE", 2 * 0.75)
    with services.pool.worker() as worker, pytest.raises(EngineError, match="differ from those of a plain forward"):
        trial.check_tiny_model(worker, 1)


@pytest.mark.vllm
def test_it_compares_vllm_with_transformers(tmp_path):
    command = [sys.executable, "-m", "tinyops", "doctor", save_tiny(tmp_path), "--engine", "vllm", "--json"]
    ran = subprocess.run(command, capture_output=True, text=True)
    found = checks(ran.stdout)
    assert (ran.returncode, found["engine"][1][:4]) == (0, "vllm"), found
    assert found["agreement"][1].endswith("of transformers")
