"""`tinyops watch` on real Ray workers and a real MLflow store."""

import json
import os
import shutil
import time
from dataclasses import replace

import pytest

from tests.banks import steps
from tests.models import save_tiny, tiny_model, tiny_tokenizer
from tinyops.checkpoints.files import File
from tinyops.checkpoints.holding import FOLDER, Holding
from tinyops.checkpoints.saved import describe_saved
from tinyops.settings import load_settings
from tinyops.workflows.banks.prepare import BankOptions
from tinyops.workflows.watch.backlog import Backlog
from tinyops.workflows.watch.rota import NEWEST, PER_LOOK
from tinyops.workflows.watch.watcher import Watcher


@pytest.fixture(autouse=True)
def no_settling(monkeypatch):
    monkeypatch.setenv("TINYOPS_SETTLE_SECONDS", "0")


def backlog_of(folder, **settings):
    return Backlog(str(folder), "owner", load_settings(**settings), scored=(), handed_over=False)


def test_catches_up_newest_first_and_goes_past_a_bad_checkpoint(cli, services, run_id, tiny_bank, tmp_path):
    for step in (1, 2, 3):
        save_tiny(tmp_path / f"checkpoint-{step}", seed=step)
    (tmp_path / "checkpoint-2" / "model.safetensors").write_bytes(b"broken")
    (save_tiny(tmp_path / "best", seed=9) / "trainer_state.json").write_text('{"global_step": 9}')
    save_tiny(tmp_path / "tmp-checkpoint-4")
    arguments = "watch", tmp_path, "--bank", tiny_bank, "--run-id", run_id, "--once", "--json"
    outcome = cli(*arguments)
    assert ([one["step"] for one in json.loads(outcome.stdout)["scored"]], outcome.exit_code) == ([9, 3, 1], 1)
    assert "damaged" in services.store.run(run_id).data.tags["tinyops.failed.2"]

    save_tiny(tmp_path / "checkpoint-2", seed=2)
    os.utime(tmp_path / "checkpoint-1" / "model.safetensors", (1, 1))
    outcome = cli(*arguments)
    assert ([one["step"] for one in json.loads(outcome.stdout)["scored"]], outcome.exit_code) == ([2], 0)
    assert steps(services, run_id) == [1, 2, 3, 9]
    assert "tinyops.failed.2" not in services.store.run(run_id).data.tags
    assert not (tmp_path / FOLDER).exists()


def test_without_a_run_id_a_restart_finds_its_own_run(cli, services, tiny_bank, tmp_path):
    runs = set()
    for step in (1, 2):
        save_tiny(tmp_path / f"step_{step}", seed=step)
        runs.add(json.loads(cli("watch", tmp_path, "--bank", tiny_bank, "--once", "--json").stdout)["run_id"])
    (run_id,) = runs
    assert steps(services, run_id) == [1, 2]


@pytest.mark.parametrize(("held_gb", "scored", "missed"), [(1, [1, 2], False), (0, [2], True)])
def test_retention_loses_a_checkpoint_only_past_the_disk_cap(
    make_services, run_id, tiny_bank, tmp_path, held_gb, scored, missed
):
    services, looks = make_services(held_gb=held_gb), iter(range(10**6))
    for step in (1, 2):
        save_tiny(tmp_path / f"checkpoint-{step}", seed=step)

    def finishing():
        if (look := next(looks)) == 1:
            shutil.rmtree(tmp_path / "checkpoint-1")
        return look > 1

    list(Watcher(services, tmp_path, BankOptions(tiny_bank), run_id).watch(finishing))
    assert steps(services, run_id) == scored
    assert ("tinyops.missed.1" in services.store.run(run_id).data.tags) == missed


def test_a_checkpoint_is_taken_only_when_every_shard_is_whole(tmp_path):
    tiny_model().save_pretrained(source := tmp_path / "source", max_shard_size="100KB")
    tiny_tokenizer().save_pretrained(source)
    (target := tmp_path / "run" / "checkpoint-5").mkdir(parents=True)
    backlog = backlog_of(tmp_path / "run")
    files = sorted(source.iterdir(), key=lambda file: file.suffix == ".safetensors")
    assert sum(file.suffix == ".safetensors" for file in files) > 1
    for file in files:
        for content in (b"", file.read_bytes()[:-1], file.read_bytes()):
            assert (backlog.look(last_call=False), backlog.newest(())) == ([], None)
            (target / file.name).write_bytes(content)
    backlog.look(last_call=False)
    assert backlog.newest(()).step == 5


def test_a_checkpoint_that_is_still_changing_is_not_taken(tmp_path):
    backlog = backlog_of(tmp_path, settle_seconds=0.2)
    for seed in range(3):
        save_tiny(tmp_path / "checkpoint-1", seed=seed)
        backlog.look(last_call=True)
        assert backlog.newest(()) is None
        time.sleep(0.25)
    backlog.look(last_call=True)
    assert backlog.newest(()).step == 1


def test_what_is_held_outlives_the_watcher_and_the_original(tmp_path):
    (save_tiny(tmp_path / "checkpoint-1") / "optimizer.pt").write_bytes(b"state")
    backlog_of(tmp_path).look(last_call=False)
    shutil.rmtree(tmp_path / "checkpoint-1")
    (later := backlog_of(tmp_path)).look(last_call=False)
    files = later.newest(()).files
    assert ("model.safetensors" in files, "optimizer.pt" in files) == (True, False)


def test_nothing_is_held_that_could_fill_the_trainers_disk(tmp_path):
    saved = describe_saved(save_tiny(tmp_path / "step-1"), 1, "step-1")
    huge = replace(saved, files={"model.safetensors": File(shutil.disk_usage(tmp_path).free // 4, 0)})
    holding = Holding(tmp_path, "owner", most_gb=10**9)
    assert (holding.hold(huge) is huge, holding.hold(saved) is saved) == (True, False)


@pytest.mark.parametrize("last_call", [False, True])
def test_a_look_at_a_long_run_opens_few_folders_and_still_finds_every_change(tmp_path, monkeypatch, last_call):
    model, other = save_tiny(tmp_path / "model"), save_tiny(tmp_path / "other", seed=1)
    for step in range(1, 41):
        shutil.copytree(model, tmp_path / f"run/checkpoint-{step}")
    backlog = backlog_of(tmp_path / "run")
    backlog.look(last_call=False)
    assert [saved.step for saved in iter(lambda: backlog.newest(()), None)] == list(range(40, 0, -1))

    opened, scandir = set(), os.scandir
    monkeypatch.setattr(os, "scandir", lambda place: opened.add(str(place).rpartition("-")[2]) or scandir(place))
    shutil.copytree(other, tmp_path / "run/checkpoint-0")
    assert (backlog.look(last_call=False), backlog.newest(()).step) == ([], 0)
    assert len(set(filter(str.isdigit, opened))) <= NEWEST + PER_LOOK + 2  # with the new one, and the one held last

    shutil.copytree(other, tmp_path / "run/checkpoint-3", dirs_exist_ok=True)  # in place, so the held links change too
    assert [backlog.look(last_call) for _ in range(1 if last_call else 5)] == [[]] * (1 if last_call else 5)
    assert (backlog.newest(()).step, backlog.newest(())) == (3, None)
