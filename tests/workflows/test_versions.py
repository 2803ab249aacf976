"""Banks as versions in a real MLflow registry."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

import tinyops
from tests.banks import fit_tiny_bank, points, steps
from tests.models import save_tiny
from tinyops.errors import BankError
from tinyops.workflows.banks.resolve import register_bank


@pytest.fixture(scope="module")
def banks(tiny_bank):
    return tinyops.load_bank(tiny_bank), fit_tiny_bank(seed=1)


def test_versions_are_listed_compared_and_rolled_back(cli, services, banks):
    assert [register_bank(services, bank, "quiz") for bank in (*banks, banks[1])] == [1, 2, 2]
    first, second = json.loads(cli("bank", "list", "quiz", "--json").stdout)["versions"]
    assert (first["aliases"], second["aliases"], second["parent"]) == ([], ["current"], banks[0].digest)
    assert (second["models"], second["error"].split()[0]) == ("30", "colours")
    changed = {one["what"] for one in json.loads(cli("bank", "diff", "quiz/1", "quiz", "--json").stdout)}
    assert "colours: cross-validated error" in changed
    assert not changed & {"colours: protocol", "items in this one alone"}
    assert "the same" in cli("bank", "diff", "quiz/2", "quiz@current").stdout
    assert cli("bank", "promote", "quiz/1").exit_code == 0
    assert "It has: 1, 2, current" in cli("bank", "promote", "quiz/9").stderr
    assert tinyops.load_bank("quiz").digest == banks[0].digest


def test_writers_at_once_lose_no_version(services, banks):
    rivals = [replace(banks[0], about={"writer": number}) for number in range(4)]
    with ThreadPoolExecutor(4) as threads:
        versions = list(threads.map(lambda bank: register_bank(services, bank, "crowded"), rivals))
    assert [tinyops.load_bank(f"crowded/{version}").digest for version in versions] == [bank.digest for bank in rivals]


def test_a_models_name_is_not_taken_for_a_bank(services, banks):
    services.store.client.create_registered_model("a-model")
    with pytest.raises(BankError, match="not a bank"):
        register_bank(services, banks[0], "a-model")


def test_a_history_is_rescored_into_separate_metrics(cli, services, run_id, tiny_bank, banks, tmp_path):
    banks[1].save(tmp_path / "new")
    folders = [save_tiny(tmp_path / f"step-{step}", seed=step) for step in (1, 2)]
    cli("eval", folders[0], "--bank", tiny_bank, "--run-id", run_id)
    cli("eval", folders[1], "--bank", tiny_bank, "--run-id", run_id, "--full", "--no-history")
    before = points(services, run_id)
    for _ in range(2):
        series = json.loads(cli("bank", "rescore", run_id, "--bank", tmp_path / "new", "--json").stdout)["series"]
    (asked,) = json.loads(cli("eval", folders[1], "--bank", tmp_path / "new", "--json").stdout)
    assert steps(services, run_id, f"{series}/mean/gp_irt") == [1, 2]
    assert points(services, run_id, f"{series}/mean/gp_irt")[1][1] == pytest.approx(asked["mean"]["score"])
    assert points(services, run_id) == before
    assert "Ask the checkpoints again" in cli("bank", "rescore", run_id, "--bank", tmp_path / "new", "--chat").stderr
