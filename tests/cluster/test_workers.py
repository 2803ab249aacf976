"""Real Ray workers: their death, their release, and vLLM's swaps of weights."""

import contextlib
import os
import shutil
import signal
import tempfile

import psutil
import pytest
import ray

from tests.answering.test_answerer import PROMPTS, cold, merged_adapter
from tests.models import save_tiny
from tests.processes import wait_until
from tinyops.checkpoints.locate import Source
from tinyops.cluster.pool import Pool
from tinyops.errors import ClusterError
from tinyops.scratch import Scratch
from tinyops.settings import load_settings


def process_id(worker):
    return ray.get(worker._actor.__ray_call__.remote(lambda _: os.getpid()))


def values(worker, folder, advance=lambda count: None):
    answers = worker.answer(Source(str(folder)), PROMPTS, 0, advance)
    return [value for answer in answers for value in answer.log_likelihoods]


def test_a_killed_workers_checkpoint_is_finished_by_another_which_is_released_when_idle(tmp_path):
    pool = Pool(load_settings(batch_size=1, cache=False, idle_seconds=0))
    with pool.worker() as worker:
        worker.open(Source(str(save_tiny(tmp_path))))
        victims = [first := process_id(worker)]
        assert values(worker, tmp_path, lambda _: victims and os.kill(victims.pop(), signal.SIGKILL)) == cold(tmp_path)
        values(worker, tmp_path)
        second = process_id(worker)
        pool.release_idle()
        assert (first != second, psutil.pid_exists(second)) == (True, True)
    pool.release_idle()
    wait_until(lambda: not psutil.pid_exists(second), seconds=30)


def test_downloads_go_when_a_command_is_stopped_and_a_dead_workers_go_with_the_next(tmp_path):
    pool, downloads = Pool(load_settings(cache_dir=tmp_path / "cache")), tmp_path / "cache" / "downloads"
    model = save_tiny(tmp_path / "model")
    source = Source("models:/chat/1", lambda scratch: shutil.copytree(model, scratch, dirs_exist_ok=True))
    (dead := save_tiny(downloads / "of a killed worker") / "in-use.lock").touch()
    with Scratch(downloads / "of a living worker").folder() as living:
        assert not dead.parent.exists()
        with contextlib.suppress(KeyboardInterrupt), pool.worker() as worker:
            worker.open(source)
            assert len(list(downloads.rglob("model.safetensors"))) == 1
            raise KeyboardInterrupt
        assert list(downloads.iterdir()) == [living.parent]


def test_gpus_that_this_machine_lacks_are_refused_at_once():
    with pytest.raises(ClusterError, match="gpus_per_worker is 64"):
        _ = Pool(load_settings(gpus_per_worker=64)).capacity


def test_a_private_ray_listens_on_loopback_and_its_head_finds_the_file_that_stops_metadata_queries(warm_pool):
    children = psutil.Process().children(recursive=True)
    sockets = [one for child in children for one in child.net_connections() if one.status == "LISTEN"]
    assert sockets
    assert {one.laddr.ip for one in sockets} <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    (head,) = (child for child in children if any(word.endswith("dashboard.py") for word in child.cmdline()))
    assert os.path.isfile(f"{head.environ()['HOME']}/ray_bootstrap_config.yaml")  # noqa: PTH113
    assert head.environ()["HOME"] != os.environ["HOME"]
    assert os.listdir(head.environ()["HOME"]) == ["ray_bootstrap_config.yaml"]  # noqa: PTH208
    assert not head.environ()["HOME"].startswith(tempfile.gettempdir() + "/tinyops-ray"), "a kill would leave it behind"
    assert head.environ()["RAY_USAGE_STATS_ENABLED"] == "0"


@pytest.mark.vllm
def test_vllm_swaps_weights_in_place_once_checked_and_restarts_for_anything_else(tmp_path):
    folders = [save_tiny(tmp_path / f"step-{seed}", seed=seed) for seed in range(4)]
    merged = [merged_adapter(tmp_path / f"lora-{seed}", folders[0], seed=seed, r=8) for seed in range(2)]
    pool, processes = Pool(load_settings(engine="vllm", cache=False)), []
    try:
        with pool.worker() as worker:
            for asked, same in [
                *zip(folders, folders, strict=True),
                *((tmp_path / f"lora-{n}", merged[n]) for n in (0, 1)),
            ]:
                assert values(worker, asked) == pytest.approx(cold(same).expected, abs=5e-3)
                processes.append(process_id(worker))
    finally:
        pool.close()
    assert [processes.index(process) for process in processes] == [0, 1, 1, 1, 4, 4]
