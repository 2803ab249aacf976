"""A private bank's text goes only where a command names."""

import json
import socket
from dataclasses import replace

import pytest

import tinyops
from tests.drifting import bank_that_tiny_models_answer, world
from tests.models import save_tiny
from tests.readers.logs import quiz
from tests.workflows.test_drift import log_results
from tinyops.settings import SUBMITTER_VARIABLE, load_settings
from tinyops.tracking.alerts import read_alerts
from tinyops.tracking.record import read_answers
from tinyops.workflows.banks.prepare import BankOptions
from tinyops.workflows.banks.resolve import register_bank
from tinyops.workflows.drift.lineage import Lineage
from tinyops.workflows.drift.monitor import Monitor
from tinyops.workflows.services import Services
from tinyops.workflows.watch.watcher import Watcher


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    """The folder of an MLflow store that holds nothing of other tests."""
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/store/mlflow.db")
    return tmp_path / "store"


@pytest.fixture
def services():
    return Services(load_settings())


@pytest.fixture
def biased():
    return world().better_off_the_anchors(world().answers(-0.5), 0.25)


@pytest.fixture
def folder(biased, tmp_path):
    replace(bank_that_tiny_models_answer(biased), about={"private": True}).save(tmp_path / "held-out")
    return tmp_path / "held-out"


@pytest.fixture
def responses(biased, tmp_path):
    world().table([biased] * 3).to_parquet(tmp_path / "new.parquet")
    return tmp_path / "new.parquet"


def holding_text(store):
    """Return the store's files that hold a question or a choice."""

    def content(path):
        return repr(read_answers(path)).encode() if path.name == "answers.parquet" else path.read_bytes()

    files = [path for path in store.rglob("*") if path.is_file()]
    return [
        one for one in files if one.name == "items.parquet" or b"Is it " in content(one) or b"z q x" in content(one)
    ]


def test_an_automatic_refit_stays_in_the_banks_folder(make_services, run_id, folder, biased, store, tmp_path):
    services, parent = make_services(settle_seconds=0, refit_items=2 * len(biased) + 1), tinyops.load_bank(folder)
    for step in (1, 2, 3):
        save_tiny(tmp_path / "run" / f"checkpoint-{step}", seed=step)
    list(Watcher(services, tmp_path / "run", BankOptions(folder), run_id).watch(lambda: True))
    assert list(store.rglob("answers.parquet"))
    assert holding_text(store) == []

    (kept,) = folder.glob("refits/*/")
    child = tinyops.load_bank(kept)
    assert (child.private, child.about["parent"], child.items) == (True, parent.digest, parent.items)
    assert tinyops.load_bank(folder).digest == parent.digest
    (episode,) = read_alerts(services.run_log(run_id))
    assert (episode.state, f"Use --bank {kept} " in episode.note) == ("refitted", True)

    # A new run on the stale folder is sent to that version, and nothing is fitted again.
    log_results(services, later := services.store.new_run("later"), folder, biased, [1, 2, 3])
    Monitor(services, parent, services.run_log(later)).check()
    list(Watcher(services, tmp_path / "empty", BankOptions(folder), later).watch(lambda: True))
    (episode,) = read_alerts(services.run_log(later))
    assert (episode.state, f"Use --bank {kept} " in episode.note) == ("open", True)


def test_fresh_anchors_after_a_leak_stay_there_too(cli, services, run_id, folder, store):
    log_results(services, run_id, folder, world().leaked(world().answers(-0.5)), [1, 2, 3])
    said = cli("bank", "refit", "--bank", folder).stdout
    (kept,) = folder.glob("refits/*/")
    assert f"--bank {kept}" in said
    assert set(tinyops.load_bank(kept).fixed_anchors()).isdisjoint(tinyops.load_bank(folder).fixed_anchors())
    assert (Lineage(services, str(folder)).successor(), holding_text(store)) == (None, [])


@pytest.mark.servers
def test_a_refit_by_hand_is_registered_only_under_a_name_that_is_given(cli, folder, responses, store):
    assert cli("bank", "refit", responses, "--bank", folder, "--propose").exit_code == 0
    assert holding_text(store) == []
    assert json.loads(cli("bank", "refit", responses, "--bank", folder, "--name", "mine", "--json").stdout)["promoted"]
    assert tinyops.load_bank("mine@current").about["parent"] == tinyops.load_bank(folder).digest


def test_later_versions_stand_side_by_side_and_the_newest_is_named(services, folder):
    refs = [str(folder)]
    for seed in (1, 2):
        lineage = Lineage(services, refs[-1])
        lineage.promote(version := lineage.add(replace(lineage.bank, seed=seed)))
        refs.append(version.ref)
    assert sorted(map(str, folder.glob("refits/*/"))) == sorted(refs[1:])
    assert [Lineage(services, ref).successor() for ref in refs] == [refs[2], refs[2], None]


@pytest.mark.servers
def test_a_job_does_not_leave_a_version_in_its_uploaded_copy(cli, folder, responses, monkeypatch):
    monkeypatch.chdir(folder.parents[1])
    monkeypatch.setenv(SUBMITTER_VARIABLE, socket.gethostname())
    refused = cli("bank", "refit", responses, "--bank", f"./{folder.parent.name}/held-out")
    assert (refused.exit_code, "--name" in refused.stderr, (folder / "refits").exists()) == (1, True, False)


@pytest.mark.servers
def test_a_registered_one_is_not_uploaded_as_a_jobs_files(services, folder, biased, monkeypatch):
    monkeypatch.setattr("tinyops.cluster.runtime.connect", lambda settings: None)
    monkeypatch.setattr("tinyops.cluster.runtime.jobs_address", lambda settings: "http://127.0.0.1:8265")
    monkeypatch.setattr("tinyops.cluster.tasks.run_as_task", lambda work, *arguments: work(*arguments))
    monkeypatch.setattr("tinyops.cluster.jobs.Job", lambda *arguments: pytest.fail("a job was submitted"))
    register_bank(services, tinyops.load_bank(folder), "mine")
    assert Lineage(services, "mine").fit_on_ray(world().table([biased] * 3)).ref == "mine/2"


@pytest.mark.parametrize("place", ["--out", "--name"])
def test_a_bank_that_is_fitted_again_stays_private(cli, place, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [{"item_id": item.item_id, "scenario": "quiz"} | item.fields for item in quiz(12)]
    (tmp_path / "items.json").write_text(json.dumps(rows))
    scores = [{"model": f"m{n}"} | {f"quiz_{i}": int(i <= n) for i in range(12)} for n in range(12)]
    (tmp_path / "scores.json").write_text(json.dumps(scores))
    fit = "bank", "fit", "scores.json", "--items", "items.json", place, "mine", "--anchors"
    assert cli(*fit, 4, "--private").exit_code == cli(*fit, 5).exit_code == 0
    assert (tinyops.load_bank("mine").anchors, tinyops.load_bank("mine").private) == (5, True)
