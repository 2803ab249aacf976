"""Real training runs, whose checkpoints a real watcher scores."""

import copy
import errno
import os
import signal
import threading
from pathlib import Path
from unittest.mock import Mock

import mlflow
import pytest
import torch

import tinyops
from tests.banks import PROTOCOLS, steps, tiny_items
from tests.integrations.modules import TEXTS, TinyModule
from tests.models import save_tiny, tiny_model, tiny_tokenizer
from tests.processes import wait_until
from tinyops.checkpoints.holding import FOLDER, Holding
from tinyops.checkpoints.locate import open_checkpoint
from tinyops.checkpoints.saved import describe_saved
from tinyops.errors import InputError, TinyopsError
from tinyops.integrations.devices import resolve_devices, spare_gpus
from tinyops.integrations.scorer import Scorer
from tinyops.protocols.protocol import Protocol
from tinyops.settings import load_settings


def without_template():
    tokenizer = copy.deepcopy(tiny_tokenizer())
    tokenizer.chat_template = None
    return tokenizer


@pytest.mark.servers
def test_a_trainer_that_keeps_one_checkpoint_gets_a_score_for_each(services, run_id, tiny_bank, tmp_path):
    from transformers import Trainer, TrainingArguments

    from tinyops.integrations.transformers import TinyopsCallback

    save_tiny(tmp_path / "checkpoint-0", seed=7)  # left by another run
    arguments = TrainingArguments(
        tmp_path, max_steps=6, save_steps=2, save_total_limit=1, report_to="mlflow", use_cpu=True
    )
    callbacks = [TinyopsCallback(tiny_bank)]
    with mlflow.start_run(run_id):
        Trainer(
            tiny_model(), arguments, train_dataset=TEXTS, processing_class=tiny_tokenizer(), callbacks=callbacks
        ).train()
        assert services.store.run(run_id).info.status == "RUNNING"
    assert steps(services, run_id) == [2, 4, 6]
    assert len({claim.fingerprint for claim in services.run_log(run_id).claims()}) == 3
    assert [path.name for path in tmp_path.glob("*/")] == ["checkpoint-6"]


@pytest.mark.servers
def test_lightning_gets_a_score_for_each_save(services, run_id, tiny_bank, tmp_path):
    from lightning.pytorch import Trainer, callbacks, loggers

    from tinyops.integrations.lightning import TinyopsCallback

    Trainer(
        max_steps=4,
        accelerator="cpu",
        default_root_dir=tmp_path,
        logger=loggers.MLFlowLogger(tracking_uri=services.store.uri, run_id=run_id),
        callbacks=[
            callbacks.ModelCheckpoint(tmp_path, every_n_train_steps=2, save_last=True),
            TinyopsCallback(tiny_bank),
        ],
    ).fit(TinyModule(tmp_path / "base"), torch.utils.data.DataLoader(TEXTS, batch_size=2))
    assert steps(services, run_id) == [2, 4]
    assert not list(tmp_path.glob("_tinyops*"))


def fingerprints(services, run_id):
    return {claim.step: claim.fingerprint for claim in services.run_log(run_id).claims()}


@pytest.mark.servers
def test_a_loop_that_saves_to_one_folder_gets_each_steps_own_score_though_its_watcher_is_killed(
    services, run_id, tiny_bank, tmp_path
):
    saved = {}
    with Scorer(tmp_path, tiny_bank, run_id) as scorer:
        for step in range(10):
            saved[step] = open_checkpoint(str(save_tiny(tmp_path / "latest", seed=step)), services.settings).fingerprint
            scorer.score(tmp_path / "latest", step)
        wait_until(lambda: steps(services, run_id))
        os.killpg(first := scorer._place._companion._process.pid, signal.SIGKILL)
        wait_until(lambda: scorer._place._companion._process.pid != first)
    assert (fingerprints(services, run_id), steps(services, run_id)) == (saved, list(range(10)))
    assert [path.name for path in tmp_path.iterdir()] == ["latest"]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({}, "give the Scorer the `model`"),
        ({"devices": [1]}, "can use GPU 1"),
        ({"devices": "7"}, "a list of spare GPUs"),
        ({"devices": "cpu", "every": 5}, "only in the trainer"),
        ({"devices": "cpu", "every": 0.5}, "a whole number"),
        ({"devices": "cpu", "bank": None}, "nothing to ask"),
        ({"devices": "cpu", "bank": "no/such/bank"}, "no/such/bank"),
        ({"devices": "cpu", "shot": 5}, "shot"),
        ({"devices": "cpu", "run_id": "0" * 32}, "has no run"),
        (
            {
                "devices": "cpu",
                "bank": None,
                "items": tiny_items().assign(question=["A?"] * 71 + [None]),
                "protocol": PROTOCOLS,
            },
            "question",
        ),
        ({"devices": "cpu", "chat": True, "model": tiny_model(), "tokenizer": without_template()}, "chat template"),
    ],
)
def test_a_mistake_raises_before_the_first_step(tmp_path, monkeypatch, options, said):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    with pytest.raises(TinyopsError, match=said):
        Scorer(tmp_path, **{"bank": "starter"} | options)
    assert not (tmp_path / FOLDER).exists()


def test_a_gpu_is_spare_if_no_rank_of_the_trainer_has_it(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 8)
    settings = load_settings()
    assert resolve_devices(None, settings) == "trainer"
    assert resolve_devices(None, load_settings(ray_address="head:6379")) is None
    assert spare_gpus([7], settings, in_use=[0]) == "7"
    with pytest.raises(InputError, match="can use GPU 7"):
        spare_gpus([7], settings, in_use=None)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "7")
    assert spare_gpus([7], settings, in_use=None) == "7"
    with pytest.raises(InputError, match="can use GPU 6"):
        spare_gpus([6, 7], settings, in_use=[0])


def test_other_ranks_do_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    assert not Scorer(tmp_path, "starter").active


def test_a_rank_is_known_without_variables_as_under_slurm(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.distributed, "get_rank", lambda: 1)
    assert not Scorer(tmp_path, "starter").active


def test_a_watcher_that_fails_raises_nothing_in_the_trainer(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("sys.executable", "false")
    with Scorer(tmp_path, "starter") as scorer:
        scorer.score(save_tiny(tmp_path / "step-1"), 1)
        scorer.score(tmp_path / "step-1")
    assert "its companion process has ended" in caplog.text
    assert "it has no step" in caplog.text
    assert "could not score 1 checkpoints" in caplog.text


def test_a_grader_that_cannot_reach_the_watcher_is_refused_at_the_start(tmp_path):
    lock = threading.Lock()
    grader = tinyops.register_grader(lambda item, output: float(lock.locked()), "locked", "1")
    protocol = Protocol(name="own", prompt="{{ question }}", scoring={"kind": "generation", "grader": grader})
    with pytest.raises(InputError, match="cannot be sent"):
        Scorer(tmp_path, items=tiny_items().tail(24), protocol=protocol)


def test_a_launchers_thread_limit_stays_with_the_trainer_whose_ranks_do_not_time_out(tmp_path, monkeypatch):
    watcher = Mock()
    monkeypatch.setattr("tinyops.integrations.places.Companion", watcher)
    for name, value in {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "8", "OMP_NUM_THREADS": "1"}.items():
        monkeypatch.setenv(name, value)
    Scorer(tmp_path, "starter", devices="cpu").close()
    assert not watcher.call_args.args[1].keys() & {"OMP_NUM_THREADS", "RANK", "WORLD_SIZE"}
    assert 0 < watcher.return_value.finish.call_args.args[0] < 600 / 2


def test_a_hard_link_that_fails_is_reported_once(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(Path, "hardlink_to", Mock(side_effect=PermissionError(errno.EPERM, "Operation not permitted")))
    holding = Holding(tmp_path, "owner", 1)
    for step in (1, 2):
        saved = describe_saved(save_tiny(tmp_path / f"step-{step}"), step, f"step-{step}")
        assert holding.hold(saved).place == saved.place
    assert caplog.text.count("(Operation not permitted)") == 1
