import json
import shlex
import sys
from dataclasses import replace
from functools import partialmethod

import numpy as np
import pandas as pd
import pytest

from tests.models import save_tiny
from tinyops.answering.grading import Grading
from tinyops.answering.loading import CheckpointAnswerer
from tinyops.bank.ref import BankRef
from tinyops.checkpoints.locate import open_checkpoint
from tinyops.errors import BankError, InputError
from tinyops.procedures.fit.fit_bank import bank_without_reference
from tinyops.protocols.protocol import Protocol
from tinyops.readers.identity import text_hash
from tinyops.readers.logs.find import find_logs
from tinyops.workflows.banks.prepare import PreparedBank
from tinyops.workflows.harness.estimate import estimate
from tinyops.workflows.harness.export import export_anchors

WORDS = ["red", "the water", "19", "rings and air", "yes", "the most"]
WRITING = {"kind": "generation", "max_tokens": 8, "stop": ["e"], "pattern": "[a-z]", "target": "{{ letters_wanted }}"}
SCORINGS = {
    "By choice": {"kind": "choice", "per_character": True},
    "letter": {"kind": "letter"},
    "cloze": {"kind": "cloze"},
    "mass": {"kind": "true_mass"},
    "written": WRITING,
    "chat": WRITING,
}


def fields(n):
    choices = [WORDS[(n + step) % 6] for step in range(3)]
    text = f"{WORDS[n % 6]} {n} {{{{ n }}}} is _ here"
    return {
        "question": text,
        "choices": choices,
        "answer": n % 3,
        "labels": [0, 1, n % 2],
        "letters_wanted": list("abcdfghijklmn"),
    }


@pytest.fixture(scope="module")
def bank():
    items = [{"item_id": f"{name}/{n}", "scenario": name} | fields(n) for name in SCORINGS for n in range(10)]
    protocols = {
        name: Protocol(name=name, prompt="Q: {{ question }}\nA:", preamble="Quiz.\n", scoring=scoring, **manner)
        for name, scoring in SCORINGS.items()
        for manner in [{"chat": True, "system": "Be brief."} if name == "chat" else {"shots": 2}]
    }
    examples = pd.DataFrame([fields(20), fields(21)])
    return bank_without_reference(pd.DataFrame(items), 8, protocol=protocols, fewshot=examples)


@pytest.fixture(scope="module")
def run(bank, tmp_path_factory):
    """The folder in which real lm-eval ran the printed commands on a tiny model."""
    import datasets
    from lm_eval.__main__ import cli_evaluate
    from lm_eval.tasks import TaskManager

    folder = tmp_path_factory.mktemp("run")
    save_tiny(folder / "MODEL")
    commands = export_anchors(PreparedBank(bank, BankRef.of_object()), folder / "my [tasks]").commands
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr(datasets.config, "HF_DATASETS_CACHE", folder / "cache")
        patch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
        # Listing the thousands of tasks that come with lm-eval would take most of the time.
        patch.setattr(TaskManager, "__init__", partialmethod(TaskManager.__init__, include_defaults=False))
        chat = next(command for command in commands if "--apply_chat_template" in command)
        for command in (*commands, f"{chat} --output_path step5.json"):
            patch.setattr(sys, "argv", [*shlex.split(command), "--device", "cpu"])
            cli_evaluate()
    return folder


def test_lm_eval_and_tinyops_give_the_same_answers(bank, run, make_services):
    services = make_services(cache=False, dtype="float32")
    answerer = CheckpointAnswerer(services.settings)
    prompts = {item_id: PreparedBank(bank, BankRef.of_object()).prompt_for(item_id) for item_id in bank.fixed_anchors()}
    answerer.open(open_checkpoint(str(run / "MODEL"), services.settings))
    answers = [answer for batch in answerer.answer(list(prompts.values())) for answer in batch]
    graded = Grading(services.settings).grade([prompts[answer.item_id] for answer in answers], answers)

    result = estimate(bank, run / "answers")
    assert result.answers == pytest.approx({answer.item_id: answer.score for answer in graded}, abs=1e-4)
    assert len(result.answers) == 8 * len(SCORINGS)
    assert all(0 < result[name].score < 1 for name in SCORINGS)
    for path in (run / "answers").rglob("samples_*"):
        for record in map(json.loads, path.open()):
            own = next(one for one in graded if one.item_id == json.loads(record["doc"]["tinyops"])["item_id"])
            assert record.get("acc_norm", record.get("acc", own.score)) == own.score
            if own.log_likelihoods:
                logged = np.array(record["filtered_resps"])[:, 0].astype(float)
                assert logged == pytest.approx(own.log_likelihoods, abs=1e-3)
            else:
                assert record["arguments"]["gen_args_0"]["arg_0"] == own.prompt


def test_the_hash_of_the_text_is_enough_to_read_the_log(bank, run):
    hashed = replace(bank, items=tuple(replace(one, fields={"text_hash": text_hash(one.fields)}) for one in bank.items))
    unshot = {name: protocol.model_copy(update={"examples": {}}) for name, protocol in bank.protocols.items()}
    assert (
        estimate(replace(hashed, protocols=unshot), run / "answers").answers == estimate(bank, run / "answers").answers
    )


def test_real_results_files_give_the_model_and_the_chat_template(run):
    logs = [*find_logs(run / "answers"), *find_logs(run / "step5.json")]
    assert {(log.model, log.shots) for log in logs} == {("MODEL", 0)}
    assert [log.task for log in logs if log.framing.chat_template] == ["tinyops_chat"] * 2


def test_a_log_of_another_protocol_is_refused(bank, run):
    changed = bank.under({"letter": bank.protocols["letter"].model_copy(update={"shots": 1})})
    with pytest.raises(InputError, match="another protocol"):
        estimate(changed, run / "answers")


def test_what_lm_eval_cannot_reproduce_is_refused_before_anything_is_written(bank, tmp_path):
    changed = bank.under({"written": bank.protocols["written"].model_copy(update={"chat": True})})
    with pytest.raises(BankError, match="cannot hold the shots"):
        export_anchors(PreparedBank(changed, BankRef.of_object()), tmp_path / "tasks")
    assert not (tmp_path / "tasks").exists()


def test_the_command_writes_data_only(bank, tmp_path, cli):
    bank.save(tmp_path / "bank")
    shown = cli("bank", "export", tmp_path / "bank", "--out", tmp_path / "tasks").stdout
    assert "Wrote 48 items" in shown
    assert {path.suffix for path in (tmp_path / "tasks").iterdir()} == {".yaml", ".jsonl"}
