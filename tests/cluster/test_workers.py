"""Real Ray workers: their death, their release, and vLLM's swaps of weights."""

import contextlib
import os
import re
import shutil
import signal
import tempfile
from dataclasses import replace
from pathlib import Path

import psutil
import pytest
import ray

from tests.answering.test_answerer import PROMPTS, cold, merged_adapter
from tests.checkpoints.saves import edit_json
from tests.models import save_tiny
from tests.processes import wait_until
from tinyops.answering.loading import CheckpointAnswerer
from tinyops.checkpoints.locate import Source, open_checkpoint
from tinyops.cluster import pool as pools
from tinyops.cluster.logs import WorkerLog
from tinyops.cluster.placement import Placement
from tinyops.cluster.pool import Pool
from tinyops.engines.engine import Change
from tinyops.errors import ClusterError, EngineError
from tinyops.scratch import Scratch
from tinyops.settings import load_settings


def process_id(worker):
    return ray.get(worker._actor.__ray_call__.remote(lambda _: os.getpid()))


def values(worker, folder, deliver=lambda answers: None):
    answers = worker.answer(Source(str(folder)), PROMPTS, deliver)
    return [value for answer in answers for value in answer.log_likelihoods]


@pytest.mark.servers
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


@pytest.mark.servers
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


@pytest.mark.parametrize(
    ("private", "gpus", "idle_seconds", "kept"),
    [(True, 1, None, 1), (True, 0, None, 1), (True, 0.5, None, 0), (False, 1, None, 0), (True, 1, 60, 0)],
)
def test_one_worker_stays_warm_between_checkpoints_on_devices_of_its_own(
    monkeypatch, private, gpus, idle_seconds, kept
):
    pool = Pool(load_settings(idle_seconds=idle_seconds))
    monkeypatch.setattr("tinyops.cluster.ray_worker.is_private", lambda: private)
    monkeypatch.setattr(pools, "plan_placement", lambda _: Placement(gpus, cpus=0, threads=1, workers=2))

    def lend_two():
        with pool.worker() as outer, pool.worker() as inner:
            return [outer, inner]

    before = lend_two()
    pool.release_idle()
    assert lend_two() == before
    a_day_later = pools.monotonic() + 86_400
    monkeypatch.setattr(pools, "monotonic", lambda: a_day_later)
    pool.release_idle()
    assert [worker for worker in lend_two() if worker in before] == before[:kept]


@pytest.mark.servers
def test_an_engine_that_refuses_a_swap_starts_cold_instead(tmp_path):
    def refuse_swaps(actor):
        engine = actor._answerer._engine
        engine.change_for, engine.load = lambda _: Change.SWAP, lambda *_: 1 / 0

    pool = Pool(load_settings(cache=False))
    with pool.worker() as worker:
        worker.describe_engine()
        ray.get(worker._actor.__ray_call__.remote(refuse_swaps))
        assert values(worker, save_tiny(tmp_path)) == cold(tmp_path)
    pool.close()


def test_a_log_is_quoted_by_its_last_exception_from_whichever_node_holds_it(warm_pool, tmp_path, monkeypatch):
    (path := tmp_path / "worker.err").write_text(
        "KeyError: 'earlier'\n\x1b[1;36m(Worker pid=7)\x1b[0m ERROR [executor.py:9] ValueError: 3 heads, 2 GPUs\n"
        "Warning: the process group was not destroyed\n"
    )
    log = WorkerLog(ray.nodes()[0]["NodeID"], "gpu-7", path)
    expected = f"""The worker's log is {path} on gpu-7, where the last exception is "ValueError: 3 heads, 2 GPUs"."""
    assert log.describe() == expected
    monkeypatch.setattr(Path, "is_file", lambda _: False)  # as on another node
    assert log.describe() == expected
    assert replace(log, node=ray.NodeID.from_random().hex()).describe() == f"The worker's log is {path} on gpu-7."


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


@pytest.mark.vllm
def test_vllm_starts_with_a_short_context_and_again_when_a_prompt_needs_more(tmp_path):
    folder = save_tiny(tmp_path, max_position_embeddings=32768)
    long = [replace(PROMPTS[0], preamble="red green blue " * 1500)]
    pool = Pool(load_settings(engine="vllm", cache=False))

    def ask(worker, prompts):
        answers = worker.answer(Source(str(folder)), prompts)
        context = worker._actor.__ray_call__.remote(lambda it: it._answerer._engine._llm.model_config.max_model_len)
        return answers[0], ray.get(context), process_id(worker)

    try:
        with pool.worker() as worker:
            (_, short, _), (answer, *grown), (_, *after) = (ask(worker, one) for one in (PROMPTS, long, PROMPTS))
    finally:
        pool.close()
    (plain := CheckpointAnswerer(load_settings(cache=False))).open(open_checkpoint(str(folder), load_settings()))
    ((expected,),) = plain.answer(long)
    assert answer.log_likelihoods == pytest.approx(expected.log_likelihoods, abs=5e-3)
    assert short == 4096 < plain.longest_request <= grown[0] < 2 * plain.longest_request
    assert after == grown


@pytest.mark.vllm
def test_a_failure_in_one_of_vllms_own_processes_is_quoted_from_the_log(tmp_path):
    save_tiny(tmp_path, num_hidden_layers=3)
    edit_json(tmp_path / "config.json", num_hidden_layers=2)
    # The executor of tensor parallelism, with one process.
    pool = Pool(load_settings(engine="vllm", vllm_options={"distributed_executor_backend": "mp"}))
    with pool.worker() as worker, pytest.raises(EngineError, match="WorkerProc initialization failed") as failure:
        values(worker, tmp_path)
    assert "layers.2" in str(failure.value).partition("the last exception is")[2]
    assert "Traceback" in Path(re.search(r"log is (\S+) on", str(failure.value))[1]).read_text()
