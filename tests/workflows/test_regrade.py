import json

import pandas as pd
import pytest

from tests.models import save_tiny
from tinyops.procedures.fit.fit_bank import bank_without_reference
from tinyops.protocols.graders import register_grader

WRITING = "prompt: '{{ question }}'\nscoring: {kind: generation, max_tokens: 4, pattern: '(?s).*', %s}"
ITEMS = pd.DataFrame(
    {"item_id": f"q{n}", "scenario": "quiz", "question": f"What is {n}?", "choices": ["red", "green"], "answer": 0}
    for n in range(10)
)


def by_parity(item, output):
    return len(output) % 2


def broken(item, output):
    return None if item.item_id in ("q1", "q2") else 1


def shaky(item, output):
    return None if item.item_id == "q1" else 1


@pytest.fixture
def files(tmp_path, monkeypatch):
    """Works in a folder with a checkpoint and items, and writes protocols there."""
    monkeypatch.chdir(tmp_path)
    save_tiny(tmp_path / "checkpoint-7")
    ITEMS.to_json("items.jsonl", orient="records", lines=True)
    for grader in (by_parity, broken, shaky):
        register_grader(grader)
    return (tmp_path / "own.yaml").write_text


def history(services, run_id, name):
    return [(point.step, point.value) for point in services.store.client.get_metric_history(run_id, name)]


def test_an_edited_protocol_regrades_every_record_into_its_own_series(files, cli, services, run_id, tmp_path):
    own = ("--items", "items.jsonl", "--protocol", "own.yaml")
    files(WRITING % "temperature: 1")
    assert cli("eval", "checkpoint-7", "--run-id", run_id, "--full", "--samples", 2, *own).exit_code == 0
    (tmp_path / "checkpoint-7" / "model.safetensors").unlink()
    log = services.run_log(run_id)
    outputs = [answer.output for answer in log.answers(*log.records("full"))]
    expected = sum(len(output.strip()) % 2 for output in outputs) / 20
    assert 0 < expected < 1

    files(WRITING % "temperature: 1, grader: by_parity")
    for _ in range(2):
        (step,) = json.loads(cli("regrade", run_id, *own, "--json").stdout)
    for name in ("gp_irt", "full", "avg_at_n"):
        assert history(services, run_id, f"{step['series']}/quiz/{name}") == [(7, pytest.approx(expected))]
        assert history(services, run_id, f"tinyops/quiz/{name}") == [(7, 0)]

    files(WRITING % "temperature: 1, grader: shaky")
    (step,) = json.loads(cli("regrade", run_id, *own, "--json").stdout)
    assert (step["scenarios"]["quiz"]["asked"], "missing_answers" in step["scenarios"]["quiz"]["flags"]) == (9, True)
    assert step["mean"]["score"] > 0.95

    for scoring, message in [
        ("temperature: 0.5", "another prompt or decoding"),
        ("temperature: 1, stop: [x]", "another prompt or decoding"),
        ("temperature: 1, grader: broken", "failed for 4 of 20"),
    ]:
        files(WRITING % scoring)
        refused = cli("regrade", run_id, *own, "--series", "refused")
        assert (refused.exit_code, message in refused.stderr) == (1, True)
    assert not history(services, run_id, "refused/quiz/gp_irt")


def test_the_runs_own_bank_and_shots_are_the_default_and_a_corrected_key_counts(files, cli, services, run_id):
    choosing = "prompt: '{{ question }}'\nscoring: {kind: choice}"
    files(choosing)
    shots = pd.DataFrame([{"question": "Blue?", "choices": ["yes", "no"], "answer": 0}])
    for name, items in (("bank", ITEMS), ("corrected", ITEMS.assign(answer=1))):
        bank_without_reference(items, protocol="own.yaml", fewshot=shots, shots=1).save(name)
    (first,) = json.loads(cli("eval", "checkpoint-7", "--run-id", run_id, "--bank", "bank", "--json").stdout)
    (same,) = json.loads(cli("regrade", run_id, "--protocol", "own.yaml", "--json").stdout)
    (flipped,) = json.loads(cli("regrade", run_id, "--bank", "corrected", "--json").stdout)
    assert same["mean"]["score"] == pytest.approx(first["mean"]["score"]) != pytest.approx(0.5)
    assert flipped["mean"]["score"] == pytest.approx(1 - first["mean"]["score"])

    files(choosing.replace("}}'", "}}?'"))
    assert "another prompt" in cli("regrade", run_id, "--protocol", "own.yaml").stderr


def test_a_run_without_evaluations_is_refused(cli, run_id):
    assert "has no evaluations" in cli("regrade", run_id).stderr
