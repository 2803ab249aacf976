"""Tiny models are compared as folders and as runs. Each is taught to name some of three colours."""

import json
import shutil

import pandas as pd
import pytest
import torch

import tinyops
from tests.banks import PROTOCOLS
from tests.models import save_tiny, tiny_model, tiny_tokenizer
from tinyops.errors import InputError
from tinyops.procedures.fit.fit_bank import bank_without_reference

COLOURS = ["red", "green", "blue"]
ITEMS = pd.DataFrame(
    {"item_id": f"c{n}", "scenario": "colours", "question": f"{n} is {colour}?", "choices": COLOURS, "answer": n % 3}
    for n, colour in enumerate(COLOURS * 20)
)


@pytest.fixture
def bank(tmp_path):
    bank_without_reference(ITEMS, 10, protocol=PROTOCOLS["colours"]).save(tmp_path / "bank")
    return tmp_path / "bank"


def save_taught(folder):
    texts = [f"Question: {row.question}\nAnswer: {COLOURS[row.answer]}" for row in ITEMS.itertuples()]
    model, tokenizer = tiny_model(initializer_range=0.05), tiny_tokenizer()
    batch = tokenizer(texts[::2], padding=True, return_tensors="pt")
    optimiser = torch.optim.Adam(model.parameters(), 5e-3)
    for _ in range(80):
        optimiser.zero_grad()
        model(batch.input_ids, labels=batch.input_ids).loss.backward()
        optimiser.step()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def test_runs_their_steps_and_folders_are_compared(cli, services, bank, run_id, tmp_path):
    folders = [save_tiny(tmp_path / f"out/checkpoint-{step}", seed=step, initializer_range=0.05) for step in (1, 2, 4)]
    folders.insert(2, taught := save_taught(tmp_path / "out/checkpoint-3"))
    assert cli("eval", *folders, "--bank", bank, "--run-id", run_id).exit_code == 0
    run, name = f"runs:/{run_id}", services.store.run(run_id).info.run_name

    said = cli("compare", run, f"{run}@3").stdout
    assert said.startswith(f"{name} at step 3 is better than {name} at step 4: +")
    assert "colours" in said
    assert " gained " in said

    shutil.rmtree(folders[0])
    found = json.loads(cli("compare", run, "--json").stdout)
    assert (found["finding"], found["left_out"]) == ("step 3 is the best of the 3 checkpoints.", ["step 1"])
    stored = {one.path for one in services.store.client.list_artifacts(found["run_id"])}
    assert stored == {"comparison.json", "checkpoint-0", "checkpoint-1", "checkpoint-2"}
    assert tinyops.compare([taught, folders[1]], bank).best == str(taught)

    copy = shutil.copytree(taught, tmp_path / "copy")
    save_tiny(folders[1], seed=9, initializer_range=0.05)
    for given, message in [
        ([run, f"{run}@1"], "step 1 was deleted or changed"),
        ([run, f"{run}@2"], "other weights than the run scored"),
        ([run, f"{run}@7"], "Choose from: 1, 2, 3, 4"),
        ([run, f"{run}@4"], "named twice"),
        ([f"{run}@3", copy], "hold the same weights"),
    ]:
        refused = cli("compare", *given)
        assert refused.exit_code == 1
        assert message in refused.stderr
    shutil.rmtree(taught)
    assert "has 1 of its checkpoints left" in cli("compare", run).stderr


@pytest.mark.parametrize(
    ("given", "options", "message"),
    [
        (["out"], {}, "takes 2 to 100 checkpoints, not 1"),
        (["out", "out"], {}, "named twice"),
        (["a", "b"], {}, "nothing to ask"),
        (["a", "b"], {"margin": 2}, "margin"),
    ],
)
def test_bad_input_is_refused_before_any_model_runs(given, options, message):
    with pytest.raises(InputError, match=message):
        tinyops.compare(given, **options)


def test_a_job_gets_whole_paths_and_unchanged_runs(cli, bank, tmp_path, monkeypatch):
    sent = []

    class Job:
        id = "job"

        def __init__(self, address, words, variables, files):
            sent.extend(words)

        def follow(self, show):
            return 0

    monkeypatch.setattr("tinyops.cli.job.Job", Job)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "out").mkdir()
    cli("compare", "out", "runs:/abc@400", "--bank", bank, "--margin", 0, "--ray-address", "http://127.0.0.1:8265")
    assert sent[sent.index("--") + 1 :] == [str(tmp_path / "out"), "runs:/abc@400"]
    assert {"compare", "--bank=./0/bank", "--margin=0.0"} <= set(sent)
