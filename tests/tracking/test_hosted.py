"""Scoring, alerts, reports and gates within the limits of a hosted MLflow."""

import json

import pytest

import tinyops
from tests.banks import steps
from tests.drifting import bank_that_tiny_models_answer, webhook, world
from tests.models import save_tiny
from tests.tracking.hosted import MOST_EXPERIMENT_IDS, enforce_limits
from tests.workflows.test_drift import log_results
from tinyops.bank.ref import BankRef
from tinyops.errors import BankError
from tinyops.tracking.alerts import logs_of_bank
from tinyops.workflows.drift.lineage import Lineage


@pytest.fixture
def hosted(make_services, tmp_path, monkeypatch):
    """Return services on a store of their own, and a training run in it."""
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/hosted.db")
    services = make_services()
    client = services.store.client
    enforce_limits(monkeypatch)
    return services, client.create_run(client.create_experiment("/Users/me/training", f"{tmp_path}/runs")).info.run_id


def test_checkpoints_are_scored_reported_and_gated(hosted, cli, tiny_bank, tmp_path):
    services, run_id = hosted
    client, name = services.store.client, "main.models.chat"
    client.create_registered_model(name)
    for step in (1, 2, 3):
        client.create_model_version(name, save_tiny(tmp_path / "out" / f"step-{step}", seed=step).as_uri(), run_id)
    assert cli("watch", tmp_path / "out", "--bank", tiny_bank, "--run-id", run_id, "--once").exit_code == 0
    assert steps(services, run_id) == [1, 2, 3]
    (own,) = json.loads(cli("eval", tmp_path / "out/step-1", "--bank", tiny_bank, "--json").stdout)
    assert client.get_experiment(services.store.run(own["run_id"]).info.experiment_id).name == "/Shared/tinyops"

    client.set_registered_model_alias(name, "champion", 1)
    rules = [{"scenario": "colours", "max_drop": 0.9 + number / 1000} for number in range(12)]
    (policy := tmp_path / "policy.yaml").write_text(json.dumps({"rules": rules}))
    for attempt in (1, 2, 3, 4):
        ran = cli("gate", f"models:/{name}/3", "--bank", tiny_bank, "--policy", policy, "--promote", "--json")
        assert (ran.exit_code, json.loads(ran.stdout)["attempt"]) == (0, attempt), ran.stderr
    tags = client.get_model_version_by_alias(name, "champion").tags
    assert (tags["tinyops_gate_outcome"], tags["tinyops_gate_previous_champion"]) == ("pass", "1")
    assert 0 < len(json.loads(tags["tinyops_gate_checks"])) < len(rules)
    assert cli("report", run_id, "--out", tmp_path / "run.html").exit_code == 0
    assert "Gate: step 3" in (tmp_path / "run.html").read_text()


def test_a_drift_alert_reaches_the_webhook_from_among_many_experiments(hosted, cli, tmp_path, monkeypatch):
    services, run_id = hosted
    biased = world().better_off_the_anchors(world().answers(-0.5), 0.25)
    for number in range(2 * MOST_EXPERIMENT_IDS):
        services.store.client.create_experiment(f"/Users/other/{number}")
    (bank := bank_that_tiny_models_answer(biased)).save(folder := tmp_path / "bank")
    log_results(services, run_id, folder, biased, range(1, 9))
    assert [log.run_id for log in logs_of_bank(services.store, "tinyops", BankRef.parse(folder), bank.digest)] == [
        run_id
    ]
    with webhook([]) as (url, taken):
        monkeypatch.setenv("TINYOPS_WEBHOOK_URL", url)
        assert [cli("drift", "--bank", folder).exit_code for _ in range(2)] == [3, 3]
    assert len(taken) == 1


def test_banks_stay_in_folders_and_that_is_said_before_any_work(hosted, cli, tiny_bank):
    services, _ = hosted
    for command in (
        ["bank", "fit", "absent.csv", "--name", "quiz"],
        ["bank", "list"],
        ["bank", "refit", "--bank", "starter"],
    ):
        ran = cli(*command)
        assert (ran.exit_code, "Keep the bank in a folder" in ran.stderr) == (1, True), ran.stderr
    with pytest.raises(BankError, match="no folder or built-in bank 'quiz'"):
        tinyops.load_bank("quiz")
    assert Lineage(services, str(tiny_bank)).stays_in_folder
