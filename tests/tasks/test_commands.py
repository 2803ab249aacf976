"""Tasks go through every command, on real workers and a real store."""

import json
import re
from pathlib import Path

import pytest

import tinyops
from tests.models import save_tiny
from tests.readers.logs import lm_eval_log
from tests.tasks.local import questions, write_choice
from tinyops.protocols.task_ref import LOADED

TEMPLATES = Path(__file__).parents[2] / "conf/templates.yaml"


@pytest.fixture(scope="module")
def checkpoints(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    return [save_tiny(folder / f"checkpoint-{step}", seed=step) for step in range(1, 5)]


@pytest.fixture
def run(cli):
    """Run a command as a new process would: with no task loaded."""

    def run(*words, status=0):
        LOADED.clear()
        outcome = cli(*words, "--json")
        assert outcome.exit_code == status, outcome.stderr
        return outcome.stderr if status == 1 else json.loads(outcome.stdout)

    return run


@pytest.mark.servers
def test_a_bank_is_fitted_from_full_evaluations_and_asked_only_with_its_task(run, files, checkpoints, tmp_path, run_id):
    task, bank = ["--task", files["even"]], tmp_path / "bank"
    options = [*task, "--metric", "acc_norm", "--shots", 2]
    first, *_ = run("eval", *checkpoints, *options, "--full", "--run-id", run_id)
    run("bank", "fit", f"runs:/{run_id}", *options, "--out", bank)
    fitted = tinyops.load_bank(bank)
    assert sorted(fitted.reference_scores("even").values()).count(pytest.approx(first["full"]["even"], abs=1e-3))
    assert str(files["even"].parent) not in (bank / "bank.json").read_text()

    assert "Give it again with --task" in run("eval", checkpoints[0], "--bank", bank, status=1)
    (again,) = run("eval", checkpoints[0], "--bank", bank, *task)
    assert again["mean"]["score"] == pytest.approx(first["full"]["even"])
    assert "other_protocol" not in again["mean"]["flags"]
    assert "not fitted from the task" in run("eval", checkpoints[0], "--bank", bank, "--task", files["cloze"], status=1)
    assert "is an lm-eval task already" in run("bank", "export", bank, status=1)

    # Nothing that reads a run or a bank loads the task by itself.
    for words in (
        ["regrade", run_id],
        ["compare", f"runs:/{run_id}"],
        ["bank", "rescore", run_id, "--bank", bank],
        ["bank", "refit", f"runs:/{run_id}", "--bank", bank],
    ):
        assert "--task" in run(*words, status=1)
        assert not LOADED


@pytest.mark.servers
def test_a_run_on_a_fitted_bank_is_watched_checked_rescored_and_refitted(run, files, checkpoints, tmp_path, run_id):
    task, name = ["--task", files["choice"]], tmp_path.name
    run("eval", *checkpoints, *task, "--full", "--run-id", run_id)
    run("bank", "fit", f"runs:/{run_id}", *task, "--name", name, "--anchors", 6)
    watched = run("watch", checkpoints[0].parent, "--once", "--bank", name, *task)
    assert sorted(one["step"] for one in watched["scored"]) == [1, 2, 3, 4]
    assert run("drift", "--bank", name)["runs"][0]["evaluations"] == 4
    run("report", watched["run_id"], "--out", tmp_path / "report.html")
    assert not LOADED
    assert len(run("bank", "rescore", run_id, "--bank", name, *task)["scored"]) == 4
    assert "Give it again with --task" in run("regrade", watched["run_id"], status=1)
    assert len(run("regrade", watched["run_id"], *task, "--metric", "acc_norm")) == 4
    others = [save_tiny(tmp_path / f"checkpoint-{step}", seed=step) for step in range(5, 9)]
    newer = run("eval", *others, "--bank", name, *task, "--full")[0]["run_id"]
    assert run("bank", "refit", f"runs:/{newer}", "--bank", name, *task, "--propose")["version"] == 2


@pytest.mark.servers
def test_a_bank_refuses_a_task_whose_documents_have_changed(run, checkpoints, tmp_path):
    tinyops.new_bank(task=write_choice(tmp_path, "own", questions(4))).save(bank := tmp_path / "bank")
    changed = write_choice(tmp_path, "own", questions(5))
    assert "other documents than the bank" in run("eval", checkpoints[0], "--bank", bank, "--task", changed, status=1)


def test_a_bank_is_fitted_from_lm_evals_logs_and_reads_them_by_its_metric(run, files, tmp_path):
    for right in (2, 4, 6, 9):
        scores = [float(number < right) for number in range(12)]
        lm_eval_log(
            tmp_path / f"logs/{right}", questions(12), "choice", f"m{right}", shots=3, acc=[0] * 12, acc_norm=scores
        )
    run(
        "bank",
        "fit",
        tmp_path / "logs",
        "--task",
        files["choice"],
        "--metric",
        "acc_norm",
        "--out",
        bank := tmp_path / "b",
    )
    assert len(run("bank", "items", bank)) == 12
    assert "Give it again with --task" in run(
        "prompts", "--bank", bank, "--templates", TEMPLATES, "--preview", status=1
    )
    found = tinyops.estimate(bank, tmp_path / "logs/9").mean
    assert (found.score, "other_protocol" in found.flags) == (pytest.approx(0.75), False)


def test_stored_outputs_are_regraded_under_another_filter(run, files, checkpoints, run_id):
    task = ["--task", files["sums"]]
    (whole,) = run("eval", checkpoints[0], *task, "--run-id", run_id)
    (regraded,) = run("regrade", run_id, *task, "--metric", "vowel")
    direct = tinyops.evaluate(checkpoints[0], task=files["sums"], metric="vowel")
    assert whole["mean"]["score"] == 0 < regraded["mean"]["score"] == direct.mean.score
    assert "another bank or protocol" in run("eval", checkpoints[1], *task, "--shots", 1, "--run-id", run_id, status=1)


def test_templates_replace_parts_of_a_tasks_prompt(run, files, tmp_path):
    (templates := tmp_path / "templates.yaml").write_text(
        "- {name: own, shots: 0}\n"
        "- {name: brief, shots: 1, prompt: 'Q {{ question }}', preamble: 'Go. ', delimiter: '='}"
    )
    own, brief = run("prompts", "--task", files["choice"], "--templates", templates, "--preview")
    assert own["prompt"] == "Questions about True sums.\n\nQuestion: What is the sum of 0 and 0?\nAnswer:"
    assert re.fullmatch(r"Go\. Q What is .*\?=[\w ]+\n\nQ What is the sum of 0 and 0\?", brief["prompt"])
    for change, said in {
        "scoring: {kind: letter}": "scores by itself",
        "prompt: '{{ lipsum() }}'": "undefined",
    }.items():
        templates.write_text(f"- {{name: own}}\n- {{name: other, {change}}}")
        assert said in run("prompts", "--task", files["choice"], "--templates", templates, "--preview", status=1)


@pytest.mark.servers
def test_checkpoints_and_prompts_are_compared_and_gated(run, files, checkpoints, services, tmp_path):
    truths = [tinyops.evaluate(one, task=files["choice"], full=True).full.mean.score for one in checkpoints[:2]]
    (pair,) = tinyops.compare(checkpoints[:2], task=files["choice"]).pairs
    assert abs(len(pair.gained) - len(pair.lost)) == round(12 * abs(truths[1] - truths[0]))
    templates = [{"name": "own"}, {"name": "bare", "shots": 0}]
    ranking = tinyops.compare_prompts(checkpoints[0], None, templates, task=files["choice"])
    assert {one.template: one.score for one in ranking.standings}["own"] == pytest.approx(truths[0], abs=0.02)

    client, name = services.store.client, tmp_path.name
    client.create_registered_model(name)
    for _ in range(2):
        client.create_model_version(name, str(checkpoints[0]))
    client.set_registered_model_alias(name, "champion", "1")
    assert run("gate", f"models:/{name}/2", "--task", files["choice"])["outcome"] == "pass"


@pytest.mark.servers
def test_a_scorer_takes_a_task(files, checkpoints, services, run_id, tmp_path):
    with tinyops.Scorer(tmp_path, task=files["choice"], metric="acc_norm", run_id=run_id, devices="cpu") as scorer:
        for step, checkpoint in enumerate(checkpoints[:2], start=1):
            scorer.score(checkpoint, step)
    records = services.run_log(run_id).records()
    assert [(one.step, "choice (acc_norm)" in one.bank.protocols) for one in records] == [(1, True), (2, True)]


@pytest.mark.servers
def test_a_callback_takes_a_task_in_the_trainer(files, services, run_id, tmp_path):
    from tests.integrations.test_in_trainer import trainer_for
    from tinyops.integrations.transformers import TinyopsCallback

    callback = TinyopsCallback(task=files["choice"], metric="acc_norm", run_id=run_id, devices="trainer")
    trainer_for(tmp_path, [callback], max_steps=2).train()
    records = services.run_log(run_id).records()
    assert [(one.step, "choice (acc_norm)" in one.bank.protocols) for one in records] == [(0, True), (2, True)]
