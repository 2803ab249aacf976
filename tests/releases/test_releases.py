"""What release 0.1 stored opens, reports and resumes. `make.py` wrote the folder `0.1` under that release."""

import json
import re
import shutil
from dataclasses import make_dataclass
from pathlib import Path
from types import SimpleNamespace

import pytest
from mlflow.entities import Metric, Param, RunTag

import tinyops
from tests.banks import points, steps
from tests.models import save_tiny
from tinyops.bank.identity import BankIdentity
from tinyops.tracking import gates
from tinyops.workflows.banks.prepare import BankOptions
from tinyops.workflows.banks.resolve import resolve_bank
from tinyops.workflows.drift.monitor import runs_of
from tinyops.workflows.evaluate import regrade

Opened = make_dataclass("Opened", ["bank", "ref"])


@pytest.fixture
def stored(make_services, tmp_path, monkeypatch):
    """Put the fixture's runs into a new store, and its outbox where a command finds it."""
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    services, home = make_services(), shutil.copytree(Path(__file__).with_name("0.1"), tmp_path / "stored")
    store = services.store
    ids = {"training": store.new_run("training"), "gate": store.new_run("gate", experiment=gates.EXPERIMENT)}
    names = {"HOME_FOLDER": str(home), "TRAINING_RUN": ids["training"], "GATE_RUN": ids["gate"]}
    for path in home.rglob("*.json"):
        path.write_text(re.sub("|".join(names), lambda found: names[found[0]], path.read_text()))
    runs = json.loads((home / "runs.json").read_text())
    for name, run in runs.items():
        parameters, tags = (
            [kind(*pair) for pair in run[key].items()] for kind, key in ((Param, "params"), (RunTag, "tags"))
        )
        store.client.log_batch(ids[name], [Metric(*point) for point in run["metrics"]], parameters, tags)
    store.client.log_artifacts(ids["training"], str(home / "artifacts"))
    shutil.copytree(home / "outbox", services.outbox.folder / ids["training"])
    return SimpleNamespace(services=services, bank=home / "bank", run_id=ids["training"], gate=runs["gate"]["tags"])


def test_its_bank_and_run_open_whole_and_its_outbox_is_delivered(stored, cli, tmp_path):
    services, log = stored.services, stored.services.run_log(stored.run_id)
    assert tinyops.load_bank(stored.bank).digest == log.pinned_bank().digest
    services.outbox.send_leftovers()
    assert points(services, stored.run_id) == [(one.step, one.result.mean.score) for one in log.records()]
    assert [len(log.answers(one)) for one in (*log.records(), *log.records("full"))] == [30, 30, 30, 72]
    assert cli("report", stored.run_id, "--out", page := tmp_path / "run.html").exit_code == 0
    assert re.search(r"Gate: step 2.*?Fail", page.read_text(), re.DOTALL)


def test_its_run_resumes_after_the_regrade_that_it_is_told_of(stored, cli, tmp_path):
    services, run_id = stored.services, stored.run_id
    command = "eval", save_tiny(tmp_path / "step-4", seed=4), "--bank", stored.bank, "--run-id", run_id
    series = re.search(r"tinyops regrade .*--series ([\w-]+)`", cli(*command).stderr)[1]
    assert cli("regrade", run_id).exit_code == cli(*command, "--series", series).exit_code == 0
    assert steps(services, run_id, f"{series}/mean/gp_irt") == [1, 2, 3, 4]
    for name in ("colours/right_log_probability", "colours/full"):
        logged = points(services, run_id, f"tinyops/{name}")
        assert points(services, run_id, f"{series}/{name}")[: len(logged)] == logged != []


def test_its_gate_attempt_is_remembered(stored):
    client = stored.services.store.client
    client.create_registered_model("model")
    client.create_model_version("model", "file:///weights")
    candidate = gates.CandidateVersion(stored.services.store, "models:/model/1", "champion")
    (attempt,) = candidate.attempts(stored.gate["tinyops.gate.fingerprint"])
    assert (attempt.outcome, attempt.failed) == ("fail", ("colours: score >= 90",))


@pytest.mark.parametrize(
    ("name", "digest"), [("gsm8k", "03ca958f0674"), ("mmlu_pro", "18056fec8f01"), ("arc_challenge", "af4a44b7b75f")]
)
def test_a_run_goes_on_with_the_built_in_bank_that_it_began_with(services, name, digest):
    pinned = BankIdentity.model_validate_json(json.dumps({"ref": f"starter+{name}", "digest": "", "protocols": ""}))
    for given in (pinned.ref, f"starter+{name}"):
        assert resolve_bank(services, given, pinned.ref)[0].about["combines"][1]["digest"] == digest
    later = BankIdentity.model_validate(pinned.to_dict() | {"ref": name, "weighting": None})
    assert resolve_bank(services, name, later.ref)[0].digest == tinyops.load_bank(name).digest


def test_its_run_on_a_replaced_bank_is_found_under_that_bank_and_regraded_with_it(services, run_id, monkeypatch):
    pinned = json.dumps({"ref": "gsm8k", "digest": "0", "protocols": ""})
    services.store.client.log_batch(run_id, [], [Param("tinyops.bank", pinned)], [RunTag("tinyops.bank_digest", "0")])
    for name, is_found in {"gsm8k-0.1": True, "gsm8k": False}.items():
        assert (run_id in [one.run_id for one in runs_of(services, *resolve_bank(services, name))]) == is_found
    monkeypatch.setattr(BankOptions, "open", lambda self, _: Opened(self.bank, None))  # its text is on the hub
    opened = regrade._open(services, BankOptions("gsm8k"), None, services.run_log(run_id).pinned_bank().ref)
    assert opened.bank.digest == tinyops.load_bank("gsm8k-0.1").digest
