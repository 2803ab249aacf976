"""A watcher loses no step, and logs none that is not its run's, whatever it finds in the folder or meets on the way."""

import json
import shutil
import time

import pytest

from tests.banks import steps
from tests.checkpoints import saves
from tests.models import save_tiny
from tests.servers import ArtifactStore
from tinyops.checkpoints.holding import FOLDER, Holding
from tinyops.checkpoints.locate import open_checkpoint
from tinyops.checkpoints.saved import describe_saved
from tinyops.errors import LoginError
from tinyops.settings import load_settings
from tinyops.tracking.run_log import RunLog
from tinyops.tracking.training import TrainingStart
from tinyops.workflows.banks.prepare import BankOptions
from tinyops.workflows.watch import watcher as watch
from tinyops.workflows.watch.backlog import Backlog, Gap
from tinyops.workflows.watch.watcher import Watcher


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setenv("TINYOPS_SETTLE_SECONDS", "0")
    monkeypatch.setattr(watch, "RESEND_SECONDS", 0.1)
    monkeypatch.setattr(watch, "RETRY_SECONDS", 0.1)


@pytest.fixture
def once(cli, tiny_bank, tmp_path):
    """Runs `watch --once` on `tmp_path`, and returns its exit status, its JSON and its messages."""

    def run(*options, folder=tmp_path):
        outcome = cli("watch", folder, "--bank", tiny_bank, "--once", "--json", *options)
        return outcome.exit_code, json.loads(outcome.stdout), outcome.stderr

    return run


def until(condition, seconds=60):
    """Return a `finishing` that waits for the condition."""
    deadline = time.monotonic() + seconds
    return lambda: bool(condition()) or time.monotonic() > deadline


def scored(services, run_id):
    return [(claim.step, claim.fingerprint) for claim in services.run_log(run_id).claims()]


def fingerprint(services, folder):
    return open_checkpoint(str(folder), services.settings).fingerprint


def test_nested_models_are_held_and_scored_whole(once, services, run_id, tmp_path):
    folders = {1: saves.verl_merger, 2: saves.verl_actor, 3: saves.nemo_policy}
    for step, write in folders.items():
        write(tmp_path / f"global_step_{step}")
    assert once("--run-id", run_id)[0] == 0
    assert scored(services, run_id) == [(n, fingerprint(services, tmp_path / f"global_step_{n}")) for n in folders]


def test_a_watched_checkpoint_is_scored_and_not_written_to(once, services, run_id, tmp_path):
    before = save_tiny(folder := tmp_path / "checkpoint-8").stat().st_mtime_ns
    assert once("--run-id", run_id, folder=folder)[0] == 0
    assert (steps(services, run_id), folder.stat().st_mtime_ns) == ([8], before)


def test_skipping_every_model_is_a_failure_and_skipping_a_final_copy_is_not(once, tmp_path):
    save_tiny(tmp_path / "final")
    status, data, said = once()
    assert (status, [one["name"] for one in data["skipped"]], "Not scoring final" in said) == (1, ["final"], True)
    save_tiny(tmp_path / "checkpoint-1")
    assert (once()[0], once()[0]) == (0, 0)


def test_final_does_not_take_the_step_of_a_checkpoint_that_was_scored_and_deleted(once, services, run_id, tmp_path):
    expected = [(20, fingerprint(services, save_tiny(tmp_path / "checkpoint-20")))]
    once("--run-id", run_id)
    shutil.rmtree(tmp_path / "checkpoint-20")
    (save_tiny(tmp_path / "final", seed=1) / "trainer_state.json").write_text('{"global_step": 20}')
    assert "is that of checkpoint-20" in once("--run-id", run_id)[2]
    assert scored(services, run_id) == expected


@pytest.mark.parametrize(
    ("has_loss", "own_steps", "expected", "status"),
    [(True, [1], [1], 0), (False, [1], [1], 0), (True, [], [], 1), (False, [], [5], 0)],
)
def test_an_earlier_trainings_checkpoints_go_only_to_a_run_made_for_them(
    once, services, run_id, tmp_path, has_loss, own_steps, expected, status
):
    saves.age(*save_tiny(tmp_path / "checkpoint-5").iterdir())
    if has_loss:
        services.store.client.log_metric(run_id, "loss", 1.0)
    for step in own_steps:
        save_tiny(tmp_path / f"checkpoint-{step}", seed=1)
    found, _, said = once("--run-id", run_id)
    assert (steps(services, run_id), found, "before the run began" in said) == (expected, status, expected != [5])


def test_a_live_watcher_leaves_old_checkpoints_out_before_the_trainer_has_logged(services, run_id, tiny_bank, tmp_path):
    saves.age(*save_tiny(tmp_path / "checkpoint-5").iterdir())
    (outcome,) = Watcher(services, tmp_path, BankOptions(tiny_bank), run_id).watch(iter([False, True]).__next__)
    assert (outcome.name, steps(services, run_id)) == ("checkpoint-5", [])


def test_with_no_room_to_copy_each_overwritten_step_is_tagged(services, run_id, tiny_bank, tmp_path):
    holding = Holding(tmp_path, owner := f"tinyops-{run_id}", most_gb=0)
    for step in range(4):
        holding.hand_over(describe_saved(save_tiny(tmp_path / "latest", seed=step), step, "latest"), move=False)
        time.sleep(0.01)
    outcomes = list(Watcher(services, tmp_path, BankOptions(tiny_bank), run_id, owner).watch(lambda: True))
    assert scored(services, run_id) == [(3, fingerprint(services, tmp_path / "latest"))]
    tags = services.store.run(run_id).data.tags
    assert all("was overwritten" in tags[f"tinyops.missed.{step}"] for step in range(3))
    assert sorted(outcome.step for outcome in outcomes) == [0, 1, 2, 3]


def test_what_a_killed_training_left_is_scored_into_its_own_run(once, services, run_id, tmp_path):
    owners = ["tinyops-0123456789abcdef", f"tinyops-{run_id}", "tinyops-fedcba9876543210"]
    holdings = [Holding(tmp_path, owner, most_gb=1) for owner in owners]
    for step, holding in enumerate(holdings):
        holding.hand_over(describe_saved(save_tiny(tmp_path / f"step-{step}", seed=step), step, f"step-{step}"), True)
    assert holdings[2].attend()  # as a living watcher does
    _, data, _ = once()
    runs = {one["step"]: one["run_id"] for one in data["scored"]}
    assert ([steps(services, runs[step]) for step in (0, 1)], runs[1]) == ([[0], [1]], run_id)
    assert [path.name for path in (tmp_path / FOLDER).iterdir()] == owners[2:]


def test_a_step_that_another_watcher_scored_is_not_missed(make_services, run_id, tiny_bank, tmp_path):
    slow = Watcher(make_services(settle_seconds=600), tmp_path, BankOptions(tiny_bank), run_id)
    save_tiny(tmp_path / "checkpoint-1")

    def calls():
        yield False
        list(Watcher(make_services(), tmp_path, BankOptions(tiny_bank), run_id).watch(lambda: True))
        shutil.rmtree(tmp_path / "checkpoint-1")
        yield True

    assert (list(slow.watch(calls().__next__)), slow.gaps, steps(make_services(), run_id)) == ([], [], [1])


def test_a_state_dir_that_cannot_be_written_loses_no_score(make_services, run_id, tiny_bank, tmp_path):
    (tmp_path / "file").touch()
    services = make_services(state_dir=tmp_path / "file")
    for step in (1, 2):
        save_tiny(tmp_path / f"checkpoint-{step}", seed=step)
    list(Watcher(services, tmp_path, BankOptions(tiny_bank), run_id).watch(lambda: True))
    assert (steps(services, run_id), (tmp_path / FOLDER).exists()) == ([1, 2], False)


def test_an_outage_of_the_artifact_store_only_delays_the_points(services, tiny_bank, tmp_path, monkeypatch):
    with ArtifactStore() as artifacts:
        for name, value in artifacts.environment.items():
            monkeypatch.setenv(name, value)
        services.store.client.create_experiment(tmp_path.name, artifacts.location)
        run_id = services.store.new_run("outage", experiment=tmp_path.name)
        artifacts.stop()
        save_tiny(tmp_path / "checkpoint-1")
        for outcome in Watcher(services, tmp_path, BankOptions(tiny_bank), run_id).watch(
            until(lambda: len(steps(services, run_id)) == 2)
        ):
            if outcome.step == 1:
                save_tiny(tmp_path / "checkpoint-2", seed=2)
            else:
                assert steps(services, run_id) == []
                artifacts.start()
    assert steps(services, run_id) == [1, 2]


def test_a_run_that_is_deleted_and_restored_gets_its_score(services, run_id, tiny_bank, tmp_path):
    watcher = Watcher(services, tmp_path, BankOptions(tiny_bank), run_id)
    save_tiny(tmp_path / "checkpoint-1")
    services.store.client.delete_run(run_id)
    outcomes = []
    for outcome in watcher.watch(until(lambda: len(outcomes) == 2)):
        outcomes.append(outcome)
        if isinstance(outcome, Gap):
            services.store.client.restore_run(run_id)
    assert (steps(services, run_id), watcher.gaps) == ([1], [])
    assert "tinyops.failed.1" not in services.store.run(run_id).data.tags


def test_a_refused_login_ends_the_watcher_and_keeps_the_checkpoint(services, run_id, tiny_bank, tmp_path, monkeypatch):
    def refuse(*_):
        raise LoginError("refused")

    watcher = Watcher(services, tmp_path, BankOptions(tiny_bank), run_id)
    save_tiny(tmp_path / "checkpoint-1")
    monkeypatch.setattr(RunLog, "claims", refuse)
    with pytest.raises(LoginError):
        list(watcher.watch(lambda: False))
    assert [saved.step for saved in Holding(tmp_path, f"tinyops-{run_id}", 1).held()] == [1]


def taken(backlog):
    """Look twice, and return the steps that now wait, and what got no score."""
    outcomes = [*backlog.look(False), *backlog.look(False)]
    return [saved.step for saved in iter(lambda: backlog.newest(()), None)], outcomes


def test_new_weights_in_a_reused_folder_wait_for_their_own_state(tmp_path):
    backlog, state = Backlog(str(tmp_path), "owner", load_settings(), (), False), tmp_path / "latest/trainer_state.json"
    save_tiny(tmp_path / "latest")
    state.write_text('{"global_step": 10}')
    assert taken(backlog)[0] == [10]
    time.sleep(0.02)
    save_tiny(tmp_path / "latest", seed=1)
    assert taken(backlog)[0] == []
    state.write_text('{"global_step": 20}')
    assert taken(backlog) == ([20], [])


def test_an_earlier_trainings_weights_are_not_taken_when_a_new_save_begins(tmp_path):
    saves.age(*save_tiny(tmp_path / "checkpoint-20").iterdir())
    backlog = Backlog(str(tmp_path), "owner", load_settings(), (), False, TrainingStart(time.time() - 60, True))
    saves.edit_json(tmp_path / "checkpoint-20/config.json")
    assert taken(backlog)[0] == []


def test_a_checkpoint_whose_state_gives_it_another_step_was_not_missed(tmp_path):
    backlog = Backlog(str(tmp_path), "owner", load_settings(settle_seconds=60), (), False)
    save_tiny(tmp_path / "epoch_1")
    assert taken(backlog) == ([], [])
    (tmp_path / "epoch_1/trainer_state.json").write_text('{"global_step": 500}')
    assert taken(backlog) == ([500], [])


def test_another_trainings_run_is_not_bound_to_this_watchers_bank(once, services, run_id, tmp_path):
    holding = Holding(tmp_path, f"tinyops-{run_id}", 1, "--bank starter --shots 5")
    holding.hand_over(describe_saved(save_tiny(tmp_path / "step-1"), 1, "step-1"), move=True)
    assert "is to be scored with --bank starter --shots 5" in once()[2]
    assert (services.run_log(run_id).pinned_bank(), len(holding.held())) == (None, 1)


def test_an_adapter_stays_held_while_the_hub_is_down(tmp_path, monkeypatch):
    saves.adapter(folder := tmp_path / "adapter")
    saves.edit_json(folder / "adapter_config.json", base_model_name_or_path="org/model")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(watch.PASSING_FAULTS, match="the hub did not give it"):
        open_checkpoint(str(folder), load_settings())
