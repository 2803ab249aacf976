import json
import re
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
import yaml

import tinyops
from tests.models import save_tiny
from tinyops.workflows.banks.prepare import BankOptions
from tinyops.workflows.compare_prompts import PromptComparison

TEMPLATES = Path(__file__).parents[2] / "conf" / "templates.yaml"


def test_templates_are_ranked_and_logged_as_child_runs(cli, services, tiny_bank, tmp_path):
    models = [save_tiny(tmp_path / f"model-{seed}", seed=seed) for seed in (0, 1)]
    options = "--bank", tiny_bank, "--templates", TEMPLATES, "--scenario", "colours", "--per-template", 48
    ran = cli("prompts", *models, *options, "--json")
    assert ran.exit_code == 0, ran.stderr
    first, second = json.loads(ran.stdout)
    client = services.store.client
    parent = client.get_run(first["run_id"])
    children = client.search_runs([parent.info.experiment_id], f"tags.`mlflow.parentRunId` = '{second['run_id']}'")
    assert {run.info.run_name for run in children} == {one["name"] for one in yaml.safe_load(TEMPLATES.read_text())}
    assert Path(client.download_artifacts(first["run_id"], "templates.png", tmp_path)).read_bytes()[1:4] == b"PNG"

    openings = {"as_calibrated": "Question: ", "short": "Q: ", "instructed": "Answer each", "chat": "<s>[system]"}
    for child in children:
        name, run_id = child.info.run_name, child.info.run_id
        logged = {point.step: point.value for point in client.get_metric_history(run_id, "tinyops/prompts/score")}
        for step, found in enumerate((first, second)):
            answers = pd.read_parquet(client.download_artifacts(run_id, f"checkpoint-{step}/answers.parquet", tmp_path))
            (standing,) = (one for one in found["standings"] if one["template"] == name)
            assert len(answers) == standing["asked"] == 48
            assert logged[step] == standing["score"] == pytest.approx(answers.score.mean())
            assert answers.prompt.str.startswith(openings.get(name, "Which")).all()


def test_templates_that_tie_have_no_winner_in_the_output_or_in_mlflow(cli, services, tiny_bank, tmp_path):
    (templates := tmp_path / "templates.yaml").write_text("[{name: a}, {name: b}]")
    options = "--bank", tiny_bank, "--templates", templates, "--scenario", "colours", "--per-template", 20
    said = cli("prompts", save_tiny(tmp_path / "model"), *options).stdout
    assert "It is a tie: none of the 2 templates is clearly better than another." in said
    assert "points" not in said
    tags = services.store.run(re.search(r"run (\w+)", said)[1]).data.tags
    assert tags["tinyops.prompts.best.0"] in ("tie: a, b", "tie: b, a")


def test_a_private_bank_logs_no_text_and_cut_off_outputs_are_flagged(services, tiny_bank, tmp_path):
    bank = replace(tinyops.load_bank(tiny_bank), about={"private": True})
    templates = [{"name": "own"}, {"name": "$\\longer$", "scoring": {"max_tokens": 4}}]
    (found,) = PromptComparison(services, BankOptions(bank), templates, ["sums"]).compare(
        [save_tiny(tmp_path / "model")], 10
    )
    assert found.flags == {"own": ("cut_off",), "$\\longer$": ("cut_off",)}
    client = services.store.client
    child = client.search_runs([services.store.experiment_id()], f"tags.`mlflow.parentRunId` = '{found.run_id}'")[0]
    answers = pd.read_parquet(client.download_artifacts(child.info.run_id, "checkpoint-0/answers.parquet", tmp_path))
    assert set(answers.prompt) == set(answers.output) == {""}


def test_preview_needs_no_checkpoint(cli, tiny_bank):
    shown = cli("prompts", "--bank", tiny_bank, "--templates", TEMPLATES, "--scenario", "colours", "--preview").stdout
    assert "=== short, item c0\nQ: Which is 0?\nA:\n--- choices: red | green | blue" in shown
    assert "[system]\nAnswer in a few words.\n[user]\nWhich is 0?" in shown
    assert cli("prompts", "--bank", tiny_bank, "--templates", TEMPLATES).exit_code == 2


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ({"name": "x", "prompt": "{{ qestion }}"}, "'qestion' is undefined"),
        ({"name": "x", "prompt": "{{ question"}, "Template 'x': prompt"),
        ({"name": "x", "prompt": "{{ question }}{{ 1 // (question != 'Which is 47?') }}"}, "'c47'"),
        ({"name": "x", "promt": "{{ question }}"}, "promt"),
        ({"name": "x", "shots": 2}, "--fewshot"),
        ({"name": "x", "system": "Be brief."}, "need chat"),
        ({"name": "own"}, "template 2 has no name of its own"),
        ("{{ question }}", "template 2 has no name"),
    ],
)
def test_a_mistake_is_reported_before_the_checkpoint_is_looked_at(cli, tiny_bank, tmp_path, template, message):
    (path := tmp_path / "templates.yaml").write_text(yaml.safe_dump([{"name": "own"}, template]))
    ran = cli("prompts", tmp_path / "absent", "--bank", tiny_bank, "--templates", path)
    assert (ran.exit_code, ran.stderr.count("\n")) == (1, 1)
    assert message in ran.stderr
