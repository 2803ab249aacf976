"""Shards that two ranks really saved are scored as `save_pretrained` of the same weights is."""

import sys

import pytest

from tests.checkpoints.test_shards import assert_same_tensors, opened, scores
from tests.processes import free_port, running

pytestmark = pytest.mark.servers


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    command = [sys.executable, "-m", "torch.distributed.run", "--master-addr", "127.0.0.1", "--nproc-per-node", 2]
    command += ["--master-port", free_port(), "-m", "tests.checkpoints.sharded_job", folder]
    with running(command, folder / "log", {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}) as job:
        assert job.wait(600) == 0, job.log.read_text()
    return folder


@pytest.mark.parametrize("case", ["usual", "app", "titan", "wrapped", "accelerate", "grown", "experts"])
def test_full_weights(saved, case, tmp_path):
    folder, base = saved / case, saved / case / "base"
    assert any((folder / "checkpoint-1").rglob("__1_0.distcp"))
    gathered, plain = (opened(folder / name, tmp_path, base_model=base) for name in ("checkpoint-1", "plain"))
    assert_same_tensors(gathered, plain)
    assert gathered.fingerprint == plain.fingerprint
    assert scores(gathered) == scores(plain) != scores(opened(base, tmp_path))


@pytest.mark.parametrize("case", ["lora", "lora-alone"])
def test_a_lora(saved, case, tmp_path):
    folder = saved / case
    gathered, plain = (
        opened(folder / name, tmp_path, base_model=folder / "plain") for name in ("checkpoint-1", "plain")
    )
    assert_same_tensors(gathered, plain)
    assert scores(gathered) == scores(plain) != scores(opened(folder / "base", tmp_path))
