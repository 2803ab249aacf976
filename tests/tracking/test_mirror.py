"""The copies of a watcher's scores, with the real TensorBoard and an offline W&B."""

import json
import shutil
import sys

import pytest

from tests.banks import steps
from tests.models import save_tiny
from tests.processes import wait_until
from tests.trackers import tensorboard_points, tensorboard_view, wandb_points, wandb_records
from tinyops.tracking.mirror import Mirror

SCORE = "tinyops/mean/gp_irt"


def test_watch_copies_each_score_to_its_own_step(cli, run_id, tiny_bank, tmp_path, monkeypatch):
    # What a watcher inherits in a sweep, where W&B would put the trainer's id in place of any other.
    for name, value in {"DIR": tmp_path, "RUN_ID": "trainer", "SWEEP_ID": "sweep"}.items():
        monkeypatch.setenv(f"WANDB_{name}", str(value))
    monkeypatch.setenv("TINYOPS_SETTLE_SECONDS", "0")
    for step in (10, 20):
        save_tiny(tmp_path / "out" / f"checkpoint-{step}", seed=step)
    options = "--tensorboard", tmp_path / "runs", "--wandb", "team/project/trainer", "--once", "--json"
    outcome = cli("watch", tmp_path / "out", "--bank", tiny_bank, "--run-id", run_id, *options)
    scores = {one["step"]: one["mean"]["score"] for one in json.loads(outcome.stdout)["scored"]}
    assert list(scores) == [20, 10]
    assert tensorboard_points(tmp_path / "runs", SCORE) == [(step, pytest.approx(scores[step])) for step in (10, 20)]
    assert {row["train/global_step"]: row[SCORE] for row in wandb_points(tmp_path)} == scores
    records = list(wandb_records(tmp_path))
    runs = {(one.run.entity, one.run.project, one.run.run_id) for one in records if one.HasField("run")}
    assert runs == {("team", "project", "trainer-tinyops")}
    assert (SCORE, "train/global_step") in {(one.metric.name, one.metric.step_metric) for one in records}


def test_a_running_tensorboard_shows_late_steps_and_those_of_an_earlier_watcher(tmp_path):
    with tensorboard_view(tmp_path) as shown:
        Mirror("tinyops", str(tmp_path)).log(30, {"mean/gp_irt": 0.75})
        wait_until(lambda: shown("tinyops", SCORE) == [(30, 0.75)])
        restarted = Mirror("tinyops", str(tmp_path))
        for step, score in (20, 1), (10, 0.25), (20, 0.5):
            restarted.log(step, {"mean/gp_irt": score})
        wait_until(lambda: shown("tinyops", SCORE) == [(10, 0.25), (20, 0.5), (30, 0.75)])
    assert len(list((tmp_path / "tinyops").iterdir())) == 1


def test_a_copy_that_fails_is_a_warning_and_is_made_up_for(tmp_path, caplog):
    mirror = Mirror("tinyops", str(tmp_path))
    shutil.rmtree(tmp_path / "tinyops")
    mirror.log(2, {"mean/gp_irt": 0.5})
    assert "Step 2 was not copied to TensorBoard" in caplog.text
    (tmp_path / "tinyops").mkdir()
    mirror.log(1, {"mean/gp_irt": 0.25})
    assert tensorboard_points(tmp_path, SCORE) == [(1, 0.25), (2, 0.5)]


@pytest.mark.parametrize(
    ("option", "value", "missing", "remedy"),
    [
        ("--tensorboard", "runs", "tensorboard", "tinyops[tensorboard]"),
        ("--wandb", "project/id", "wandb", "tinyops[wandb]"),
        ("--tensorboard", "s3://bucket/runs", "", "a local folder"),
        ("--wandb", "id", "", "PROJECT/ID"),
    ],
)
def test_a_mirror_that_cannot_work_is_refused_at_the_start(
    cli, services, run_id, tiny_bank, tmp_path, monkeypatch, option, value, missing, remedy
):
    if missing:
        monkeypatch.setitem(sys.modules, missing, None)
    save_tiny(tmp_path / "checkpoint-1")
    outcome = cli("watch", tmp_path, "--bank", tiny_bank, "--run-id", run_id, "--once", option, value)
    assert (outcome.exit_code, remedy in outcome.stderr, steps(services, run_id)) == (1, True, [])
