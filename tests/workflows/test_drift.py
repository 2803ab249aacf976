"""Alerts and refits on a real MLflow store, and on real Ray workers."""

import json
import shutil
from dataclasses import replace

import pytest

import tinyops
from tests.banks import points, steps
from tests.drifting import SECRET, bank_that_tiny_models_answer, webhook, well_estimated_models, world
from tests.models import save_tiny
from tinyops.checkpoints.holding import FOLDER
from tinyops.records import Answer, Origin
from tinyops.settings import load_settings
from tinyops.tracking.alerts import read_alerts
from tinyops.tracking.lease import Lease
from tinyops.tracking.run_log import RunLog
from tinyops.workflows.banks.prepare import BankOptions
from tinyops.workflows.banks.resolve import register_bank
from tinyops.workflows.drift.monitor import Monitor, check_runs
from tinyops.workflows.evaluate.publish import publish
from tinyops.workflows.evaluate.summarise import summarise
from tinyops.workflows.evaluate.transcript import Place, Transcript
from tinyops.workflows.services import Services
from tinyops.workflows.watch.watcher import Watcher


@pytest.fixture
def services():
    """Most of these tests need no worker."""
    return Services(load_settings())


@pytest.fixture
def biased():
    return world().better_off_the_anchors(world().answers(-0.5), 0.25)


@pytest.fixture
def name(services, biased, run_id):
    """Of a registered bank that no other test's runs have used."""
    bank = bank_that_tiny_models_answer(biased)
    register_bank(services, replace(bank, about={"for": run_id}), name := f"quiz{run_id[:6]}")
    return name


def log_results(services, run_id, ref, row, at_steps):
    prepared = BankOptions(ref).open(services)
    for step in at_steps:
        origin = Origin(f"/gone/checkpoint-{step}", f"{run_id}{step}", "replay", "none")
        result = world().measure(row, seed=step)
        answers = [Answer(item, prepared.bank.item(item).scenario, x, "", "") for item, x in result.answers.items()]
        transcript = Transcript(origin, Place(run_id, step), answers, result.audit)
        publish(services, prepared, transcript, summarise(prepared.bank, transcript))
    services.outbox.send(run_id)


def test_a_check_downloads_only_what_no_earlier_one_has_read_and_finds_the_same(
    services, run_id, name, biased, monkeypatch
):
    log_results(services, run_id, name, biased, range(1, 9))
    check_runs(services, name)
    log_results(services, run_id, name, biased, [9])
    downloaded, record = [], RunLog.record
    monkeypatch.setattr(RunLog, "record", lambda log, claim: downloaded.append(claim.step) or record(log, claim))
    (again,) = check_runs(services, name)[1]
    assert downloaded == [9]
    results = [one.result for one in services.run_log(run_id).records()]
    assert again.drift == tinyops.check_drift(tinyops.load_bank(name), results)


def test_an_episode_is_announced_once_and_ends_when_the_drift_does(cli, services, run_id, name, biased, monkeypatch):
    calm = world().answers(-0.5)
    with webhook([404, 503]) as (url, taken):
        monkeypatch.setenv("TINYOPS_WEBHOOK_URL", url)
        log_results(services, run_id, name, calm, [1, 2, 3])
        assert cli("drift", "--bank", name).exit_code == 0
        log_results(services, run_id, name, biased, [4, 5, 6])
        refused = cli("drift", "--bank", name)
        assert (refused.exit_code, taken) == (3, [])
        assert "Drift in quiz (bias)" in refused.stderr
        assert "did not take the alert" in refused.stderr
        assert [cli("drift", "--bank", name, "--run-id", run_id).exit_code for _ in range(2)] == [3, 3]
        log_results(services, run_id, name, calm, range(7, 14))
        recovered = cli("drift", "--bank", name, "--json")
    (body,) = taken
    assert "points too low" in body["text"]
    assert [one["state"] for one in json.loads(recovered.stdout)["runs"][0]["alerts"]] == ["recovered"]
    assert recovered.exit_code == 0
    assert points(services, run_id, "tinyops/quiz/drift_alert") == [(6, 1), (13, 0)]
    assert SECRET not in refused.output + repr(services.store.run(run_id)) + repr(load_settings())
    assert load_settings().as_variables()["TINYOPS_WEBHOOK_URL"] == url  # for a callback's watcher


def test_runs_of_single_models_are_checked_together(cli, services, name, biased):
    assert "has no evaluations" in cli("drift", "--bank", name).stderr
    for step in range(3):
        log_results(services, services.store.new_run("one model"), name, biased, [step])
    assert cli("drift", "--bank", name).exit_code == 3


def test_a_leak_proposes_fresh_anchors_and_moves_nothing(cli, services, run_id, name):
    log_results(services, run_id, name, world().leaked(world().answers(-0.5)), [1, 2, 3])
    outcome = json.loads(cli("bank", "refit", "--bank", name, "--json").stdout)
    current, proposed = tinyops.load_bank(name), tinyops.load_bank(f"{name}/2")
    assert (outcome["promoted"], proposed.about["parent"], proposed.models) == (False, current.digest, current.models)
    assert set(proposed.fixed_anchors()).isdisjoint(current.fixed_anchors())
    (episode,) = read_alerts(services.run_log(run_id))
    assert (episode.cause, episode.state) == ("leak", "open")
    assert f"bank promote {name}/2" in episode.note


def test_a_refit_that_is_worse_or_not_alone_leaves_current(cli, name, tmp_path):
    well_estimated_models().to_parquet(responses := tmp_path / "new.parquet")
    before = tinyops.load_bank(name).digest
    with Lease(load_settings(), f"refits of {name}").taken(0, 0):
        assert "Another refit" in cli("bank", "refit", responses, "--bank", name).stderr
    assert "no improvement" in cli("bank", "refit", responses, "--bank", name).stdout
    assert tinyops.load_bank(name).digest == before


def test_a_watcher_refits_a_folder_bank_from_checkpoints_that_were_deleted(make_services, run_id, biased, tmp_path):
    bank, folder = bank_that_tiny_models_answer(biased), tmp_path / "run"
    bank.save(ref := tmp_path / f"my bank {run_id[:6]}")
    services, name = make_services(settle_seconds=0, refit_items=2 * len(biased) + 1), f"my-bank-{run_id[:6]}"
    for step in (1, 2, 3):
        save_tiny(folder / f"checkpoint-{step}", seed=step)
    for evaluation in Watcher(services, folder, BankOptions(ref), run_id).watch(lambda: True):
        shutil.rmtree(folder / f"checkpoint-{evaluation.step}")
    assert steps(services, run_id, "tinyops/quiz/full") == [2, 3]
    assert tinyops.load_bank(f"{name}/1").digest == tinyops.load_bank(f"{name}@current").about["parent"] == bank.digest
    assert not (folder / FOLDER).exists()

    # The run keeps its bank and its drift, and raises nothing more.
    save_tiny(folder / "checkpoint-4", seed=4)
    list(Watcher(services, folder, BankOptions(ref), run_id).watch(lambda: True))
    assert [one.state for one in read_alerts(services.run_log(run_id))] == ["refitted"]
    assert not (folder / FOLDER).exists()

    # A new run on the stale folder is not told that all is well.
    log_results(services, later := services.store.new_run("later"), ref, biased, [1, 2, 3])
    Monitor(services, bank, services.run_log(later)).check()
    list(Watcher(services, tmp_path / "empty", BankOptions(ref), later).watch(lambda: True))
    (episode,) = read_alerts(services.run_log(later))
    assert (episode.state, f"Use --bank {name}@current" in episode.note) == ("open", True)
