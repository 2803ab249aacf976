"""Real two-rank jobs under `torchrun`, whose model is scored on the ranks themselves."""

import json
import sys
from pathlib import Path

import pytest

from tests.banks import steps
from tests.models import save_tiny
from tests.processes import free_port, running, wait_until
from tinyops.settings import load_settings
from tinyops.workflows.banks.prepare import BankOptions
from tinyops.workflows.evaluate.checkpoints import evaluate_all
from tinyops.workflows.evaluate.score import Effort
from tinyops.workflows.services import Services

pytestmark = pytest.mark.servers
JOBS = ["ddp", "ddp-lora", "fsdp", "fsdp-lora", "lightning"]


@pytest.fixture(scope="module")
def trained(tmp_path_factory, tiny_bank):
    """The jobs' folder, their runs, and what each rank wrote down."""
    folder, store = tmp_path_factory.mktemp("ranks"), Services(load_settings()).store
    save_tiny(folder / "base", attention_dropout=0.3)
    runs = {name: store.new_run(name) for name in [*JOBS, "fsdp-faults", "lightning-watched"]}
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", 2, "--master-addr", "127.0.0.1"]
    command += ["--master-port", free_port(), Path(__file__).with_name("two_ranks.py")]
    with running([*command, folder, tiny_bank, json.dumps(runs)], folder / "log", {"GLOO_SOCKET_IFNAME": "lo"}) as job:
        assert job.wait(600) == 0, job.log.read_text()[-6000:]
    return folder, runs, [json.loads((folder / f"rank-{rank}.json").read_text()) for rank in (0, 1)]


@pytest.mark.parametrize("name", [*JOBS, "fsdp-faults"])
def test_weights_and_random_states_end_as_they_do_without_scoring(trained, name):
    for rank in trained[2]:
        without, scored = rank["jobs"][name]
        assert scored == without


def check_answers(services, bank, run_id, checkpoint):
    """The run's last answers are those of `eval` of the checkpoint, and not those of its first step."""
    (saved,) = evaluate_all(services, [checkpoint], BankOptions(bank), effort=Effort(full=True))
    theirs, ours = services.run_log(saved.run_id), services.run_log(run_id)
    expected = {answer.item_id: answer for answer in theirs.answers(theirs.records("full")[0])}
    first, *_, last = ({one.item_id: one for one in ours.answers(record)} for record in ours.records())
    assert {answer.scenario for answer in last.values()} == {"colours", "sums"}
    for item, answer in last.items():
        assert (answer.prompt, answer.output) == (expected[item].prompt, expected[item].output)
        assert answer.log_likelihoods == pytest.approx(expected[item].log_likelihoods, abs=1e-3)
    assert any(last[item].output != first[item].output for item in last.keys() & first.keys())


@pytest.mark.parametrize("name", JOBS)
def test_the_answers_are_those_of_the_saved_checkpoint(trained, services, tiny_bank, name):
    folder, runs, _ = trained
    wait_until(lambda: steps(services, runs[name]) == [0, 2, 4])
    check_answers(services, tiny_bank, runs[name], folder / name / "checkpoint-4")


def test_a_watcher_scores_lightnings_sharded_lora(trained, services, tiny_bank):
    folder, runs, _ = trained
    wait_until(lambda: steps(services, runs["lightning-watched"]) == [2, 4])
    check_answers(services, tiny_bank, runs["lightning-watched"], folder / "lightning-watched" / "checkpoint-4")


def test_the_ranks_share_the_items_without_ray(trained):
    assert not any(rank["ray"] for rank in trained[2])
    first, second = (rank["requests"] for rank in trained[2])
    assert second == pytest.approx(first, rel=0.1)


def test_a_rank_that_runs_out_of_memory_costs_only_that_steps_score(trained, services):
    run_id = trained[1]["fsdp-faults"]
    tags = wait_until(lambda: (tags := services.store.run(run_id).data.tags).get("tinyops.failed.4") and tags)
    assert "Rank 1 ran out of memory" in tags["tinyops.failed.2"]
    assert "Rank 1 ran out of memory" in tags["tinyops.failed.4"]
    assert steps(services, run_id) == [0]
