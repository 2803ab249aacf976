"""The extractors against what other harnesses recorded for real outputs."""

import json
import zipfile

import numpy as np
import pytest

from tests.protocols.outputs import generating, grade
from tinyops.answering.grading import Grading
from tinyops.protocols.catalog import load_protocol
from tinyops.protocols.extractors import letter
from tinyops.protocols.prompts import Prompter
from tinyops.records import Item
from tinyops.settings import load_settings


@pytest.fixture
def logs(shared):
    return shared / "data" / "logs"


def rows(folder, pattern):
    (path,) = folder.glob(pattern)
    return [json.loads(line) for line in path.read_text().split("\n") if line]


def test_every_gsm8k_solution_gives_its_reference_answer(shared):
    solved = rows(shared / "data/matrices/gsm8k", "items.jsonl") + rows(shared / "data/matrices/gsm8k", "fewshot.jsonl")
    grading = Grading(load_settings())
    for protocol in (load_protocol("gsm8k").model_copy(update={"shots": 0}), load_protocol("gsm8k_chat")):
        scores = [grade(protocol, row["solution"], grading=grading, answer=row["answer"]).score for row in solved]
        assert scores == [1] * len(solved)
    assert len(solved) > 1319


def test_lm_eval_mmlu_letters(logs):
    samples = rows(logs, "lm_eval_2024/samples_mmlu*")
    assert {tuple(sample["doc"]["postprocessors"]) for sample in samples} == {("processors.first_character",)}
    outputs = [sample["filtered_resps"][0] for sample in samples]
    assert [letter(output) for output in outputs] == [output.strip()[0] for output in outputs]
    assert len(outputs) == 82


def test_lm_eval_arc_likelihoods(logs):
    samples, protocol = rows(logs, "lm_eval_2024/samples_arc*"), load_protocol("arc_challenge")
    prompter = Prompter(protocol.model_copy(update={"shots": 0}))
    for sample in samples:
        doc, values = sample["doc"], np.array([float(value) for value, _ in sample["filtered_resps"]])
        fields = {"question": doc["question"], "choices": doc["choices"]["text"], "answer": int(sample["target"])}
        options = prompter(Item("q", "arc", "arc", fields)).options
        assert options[0].context == sample["arguments"]["gen_args_0"]["arg_0"]
        assert protocol.scoring.score(options, values) == sample["acc_norm"]
        assert protocol.scoring.model_copy(update={"per_character": False}).score(options, values) == sample["acc"]
    assert len(samples) == 156


@pytest.mark.parametrize("compare", ["text", "math"])
def test_lm_eval_maths(logs, compare):
    samples, grading, protocol = (
        rows(logs, "lm_eval_2026/samples*"),
        Grading(load_settings()),
        generating(compare=compare),
    )
    ours = [grade(protocol, row["filtered_resps"][0], grading=grading, answer=row["target"]).score for row in samples]
    assert ours == [row["exact_match"] for row in samples] == [0] * 10
    if compare == "math":  # none of those is right, so the data set's own solutions show that a right one would count
        ours = [grade(protocol, row["doc"]["solution"], grading=grading, answer=row["target"]).score for row in samples]
        assert ours == [1] * 10


def test_inspect_letters(logs):
    samples = json.loads((logs / "inspect/data_arc_qwen.json").read_text())["samples"]
    with zipfile.ZipFile(logs / "inspect/mmlu-summary-choices.eval") as archive:
        samples.append(json.loads(archive.read("samples/1_epoch_1.json")))
    for sample in samples:
        output, recorded = sample["output"]["choices"][0]["message"]["content"], sample["scores"]["choice"]
        assert letter(output, sample["choices"]) == recorded["answer"]
        ours = grade(generating(compare="letter"), output, choices=sample["choices"], answer=sample["target"])
        assert ours.score == (recorded["value"] == "C")
    assert len(samples) == 4


def test_helm_letters(logs):
    folder, protocol = logs / "helm/mmlu_philosophy_gpt2", generating(compare="letter")
    recorded = {
        entry["instance_id"]: next(stat["mean"] for stat in entry["stats"] if stat["name"]["name"] == "exact_match")
        for entry in json.loads((folder / "per_instance_stats.json").read_text())
    }
    ours = {}
    for state in json.loads((folder / "scenario_state.json").read_text())["request_states"]:
        right = [reference["tags"] for reference in state["instance"]["references"]].index(["correct"])
        output, choices = state["result"]["completions"][0]["text"], list(state["output_mapping"].values())
        ours[state["instance"]["id"]] = grade(protocol, output, choices=choices, answer=right).score
    assert ours == recorded
    assert len(ours) == 10


def test_the_hard_cases_give_no_wrong_answer_credit(shared):
    scores = {0: [], 1: []}
    for case in rows(shared / "data", "grading_cases.jsonl"):
        protocol = load_protocol(case["protocol"]) if "protocol" in case else generating(**case["settings"])
        scores[case["right_score"]].append(protocol.grade(case, case["output"], case.get("prompt", "")))
    assert set(scores[0]) == {0}
    assert np.mean(scores[1]) >= 0.95


def test_every_math500_solution_gives_its_reference_answer(shared):
    solved, protocol = rows(shared / "data/matrices/math500", "items.jsonl"), generating(compare="math")
    assert [protocol.grade(row, row["solution"]) for row in solved] == [1] * 500
