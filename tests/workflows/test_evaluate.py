"""`tinyops eval` on real Ray workers and a real MLflow store."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

import tinyops
from tests.banks import PROTOCOLS, fit_tiny_bank, points, steps, tiny_items, tiny_responses
from tests.models import plain_log_likelihood, save_tiny, tiny_model, tiny_tokenizer
from tests.processes import free_port
from tinyops.engines.engine import ScoreRequest
from tinyops.workflows.banks.resolve import register_bank


def evaluated(cli, *arguments):
    outcome = cli("eval", *arguments, "--json")
    assert outcome.exit_code == 0, outcome.stderr
    return json.loads(outcome.stdout)


def true_scores(model):
    """The colours' scores, computed without tinyops."""
    scores = []
    for item in tiny_items().query("scenario == 'colours'").itertuples():
        context = f"Question: {item.question}\nAnswer:"
        texts = [tiny_tokenizer()(text).input_ids for text in (context, *(f"{context} {c}" for c in item.choices))]
        values = [plain_log_likelihood(model, ScoreRequest(tuple(t), len(t) - len(texts[0]))) for t in texts[1:]]
        scores.append(np.argmax(values) == item.answer)
    return np.array(scores)


def test_scores_land_on_the_training_run_at_the_checkpoints_step(cli, services, run_id, tiny_bank, tmp_path):
    (found,) = evaluated(cli, save_tiny(tmp_path / "checkpoint-70"), "--bank", tiny_bank, "--run-id", run_id, "--full")
    for name, estimate in (found["scenarios"] | {"mean": found["mean"]}).items():
        for metric, key in {"gp_irt": "score", "low": "low", "high": "high"}.items():
            assert points(services, run_id, f"tinyops/{name}/{metric}") == [(70, estimate[key])]
    assert points(services, run_id, "tinyops/colours/full") == [(70, pytest.approx(true_scores(tiny_model()).mean()))]
    run = services.store.run(run_id)
    assert run.info.status == "RUNNING"
    assert (run.data.tags["tinyops.engine"], run.data.tags["tinyops.dtype"]) == ("transformers", "float32")
    assert run.data.tags["tinyops.bank_digest"] == tinyops.load_bank(tiny_bank).digest
    assert run.data.metrics["tinyops/colours/right_log_probability"] < 0
    assert run.data.metrics["tinyops/sums/cut_off"] > 0.9
    assert "sums: " in run.data.tags["tinyops.flags"]
    assert "cut_off" in found["scenarios"]["sums"]["flags"]
    assert points(services, run_id, "tinyops/sums/flagged") == [(70, 1)]
    assert points(services, run_id, "tinyops/sums/flags/cut_off") == [(70, found["scenarios"]["sums"]["score"])]
    assert run.data.tags["tinyops.estimator"] == "2"

    log = services.run_log(run_id)
    answers = {answer.item_id: answer for answer in log.answers(log.records("full")[0])}
    assert [answers[f"c{n}"].score for n in range(48)] == true_scores(tiny_model()).tolist()
    assert answers["c5"].prompt == "Question: Which is 5?\nAnswer:"


def test_running_again_adds_no_point_and_asks_no_model(cli, services, run_id, tiny_bank, tmp_path):
    arguments = save_tiny(tmp_path / "step_3", seed=11), "--bank", tiny_bank, "--run-id", run_id
    (first,), (second,) = evaluated(cli, *arguments), evaluated(cli, *arguments)
    assert steps(services, run_id) == [3]
    assert first["mean"] == second["mean"]
    assert "model" in first["seconds"]
    assert "model" not in second["seconds"]


def test_other_weights_at_a_step_supersede_its_score(cli, services, run_id, tiny_bank, tmp_path):
    for seed in (1, 2):
        (found,) = evaluated(cli, save_tiny(tmp_path / "step_3", seed=seed), "--bank", tiny_bank, "--run-id", run_id)
    log = services.run_log(run_id)
    assert [record.origin.fingerprint for record in log.records()] == [found["fingerprint"]]
    assert services.store.run(run_id).data.tags["tinyops.superseded.3"] == log.claims()[0].path


def test_sibling_checkpoints_share_a_new_run(cli, services, tiny_bank, tmp_path):
    folders = [save_tiny(tmp_path / name, seed=n) for n, name in enumerate(("checkpoint-1", "checkpoint-2", "final"))]
    first, second, final = evaluated(cli, *folders, "--bank", tiny_bank)
    assert first["run_id"] == second["run_id"] != final["run_id"]
    assert steps(services, first["run_id"]) == [1, 2]
    for seed, name in enumerate(("slow", "fast")):
        (save_tiny(tmp_path / name, seed=seed) / "trainer_state.json").write_text('{"global_step": 9}')
    assert (
        len({one["run_id"] for one in evaluated(cli, tmp_path / "slow", tmp_path / "fast", "--bank", tiny_bank)}) == 2
    )


def test_checkpoints_come_from_runs_and_the_registry(cli, services, run_id, tiny_bank, tmp_path):
    client = services.store.client
    client.log_artifacts(run_id, str(save_tiny(tmp_path / "m", seed=5)), "checkpoint-8")
    client.create_registered_model("kept")
    client.create_model_version("kept", f"runs:/{run_id}/checkpoint-8", run_id)
    found = evaluated(cli, tmp_path / "m", f"runs:/{run_id}/checkpoint-8", "models:/kept/1", "--bank", tiny_bank)
    assert len({one["fingerprint"] for one in found}) == 1
    assert [one["step"] for one in found] == [0, 8, 0]


def test_a_run_keeps_its_bank_when_the_alias_moves(cli, services, run_id, tiny_bank, tmp_path):
    register_bank(services, tinyops.load_bank(tiny_bank), "moving")
    evaluated(cli, save_tiny(tmp_path / "step-1"), "--bank", "moving@current", "--run-id", run_id)
    assert register_bank(services, fit_tiny_bank(seed=1), "moving") == 2
    later = save_tiny(tmp_path / "step-2"), "--run-id", run_id
    evaluated(cli, *later, "--bank", "moving")
    assert [str(record.bank.ref) for record in services.run_log(run_id).records()] == ["moving/1"] * 2
    assert "began with moving/1" in cli("eval", *later, "--bank", "moving/2").stderr
    assert "another bank or protocol" in cli("eval", *later, "--bank", "moving", "--chat").stderr
    evaluated(cli, *later, "--bank", "moving/2", "--series", "second")
    assert (steps(services, run_id), steps(services, run_id, "second/mean/gp_irt")) == ([1, 2], [2])


def test_a_private_bank_keeps_its_text_out_of_the_run(cli, services, run_id, tiny_bank, tmp_path):
    replace(tinyops.load_bank(tiny_bank), about={"private": True}).save(tmp_path / "private")
    evaluated(cli, save_tiny(tmp_path / "step-1"), "--bank", tmp_path / "private", "--run-id", run_id)
    log = services.run_log(run_id)
    assert {(answer.prompt, answer.output) for answer in log.answers(log.records()[0])} == {("", "")}


def test_samples_are_logged_under_names_of_their_own(cli, services, run_id, tmp_path):
    sampled = PROTOCOLS["sums"].scoring.model_copy(update={"temperature": 1.0})
    protocols = PROTOCOLS | {"sums": PROTOCOLS["sums"].model_copy(update={"scoring": sampled})}
    fit_tiny_bank(protocol=protocols).save(tmp_path / "bank")
    evaluated(cli, save_tiny(tmp_path / "step-1"), "--bank", tmp_path / "bank", "--run-id", run_id, "--samples", 3)
    metrics = services.store.run(run_id).data.metrics
    assert (metrics["tinyops/sums/avg_at_n"], metrics["tinyops/sums/pass_at_3"]) == (0, 0)
    assert metrics["tinyops/sums/bayes_at_n"] == pytest.approx(1 / 5)
    assert "tinyops/colours/bayes_at_n" not in metrics
    log = services.run_log(run_id)
    answers = log.answers(log.records()[0])
    assert {(one.scenario, one.trial) for one in answers} == {("colours", 0), ("sums", 0), ("sums", 1), ("sums", 2)}
    item = next(one.item_id for one in answers if one.trial)
    assert len({one.output for one in answers if one.item_id == item}) == 3


def truncate(folder):
    weights = folder / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100])


def change_tensors(change):
    return lambda folder: save_file(change(load_file(folder / "model.safetensors")), folder / "model.safetensors")


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (truncate, "incomplete or damaged"),
        (lambda folder: folder.rename(folder.with_name("gone")), "does not exist"),
        (lambda folder: (folder / "tokenizer.json").unlink(), "--tokenizer"),
        (change_tensors(lambda tensors: {name: x for name, x in tensors.items() if "up_proj" not in name}), "lacks 2"),
        (change_tensors(lambda tensors: {name: x * torch.nan for name, x in tensors.items()}), "NaN"),
    ],
)
def test_a_bad_checkpoint_gives_one_line_and_no_score(cli, services, run_id, tiny_bank, tmp_path, damage, cause):
    damage(folder := save_tiny(tmp_path / "step-1"))
    outcome = cli("eval", folder, "--bank", tiny_bank, "--run-id", run_id)
    (line,) = outcome.stderr.splitlines()
    assert (outcome.exit_code, services.store.run(run_id).data.metrics) == (1, {})
    assert cause in line


def test_other_mistakes_give_one_line_and_no_score(cli, services, run_id, tiny_bank, tmp_path):
    folder, down = save_tiny(tmp_path / "step-1"), f"http://ann:secret@127.0.0.1:{free_port()}"
    tinyops.fit_bank(tiny_responses(), anchors=10).save(tmp_path / "bare")
    for arguments, cause in [
        (("--run-id", "0" * 32), "has no run"),
        (("--tracking-uri", down), "that the server runs"),
        (("--bank", tmp_path / "bare"), "no text"),
        (("--bank", "unheard-of"), "no bank 'unheard-of'"),
        (("--samples", 2), "temperature"),
        (("--engine", "tgi"), "engine"),
        ((save_tiny(tmp_path / "final"),), "--step"),
        ((save_tiny(tmp_path / "other" / "step-1"),), "Two of the checkpoints"),
    ]:
        outcome = cli("eval", folder, "--bank", tiny_bank, "--run-id", run_id, *arguments)
        (line,) = outcome.stderr.splitlines()
        assert (outcome.exit_code, cause in line, "secret" in line) == (1, True, False), line
    assert services.store.run(run_id).data.metrics == {}


def test_evaluate_from_python_returns_a_result(services, tiny_bank, tmp_path):
    evaluation = tinyops.evaluate(save_tiny(tmp_path / "m"), tinyops.load_bank(tiny_bank), step=4)
    assert evaluation["colours"].low <= true_scores(tiny_model()).mean() <= evaluation["colours"].high
    assert points(services, evaluation.run_id) == [(4, evaluation.mean.score)]
