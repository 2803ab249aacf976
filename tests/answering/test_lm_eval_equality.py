"""The built-in likelihood protocols against lm-eval's own task definitions, run by its `hf` model class."""

import os
from pathlib import Path

import datasets
import lm_eval.tasks
import numpy as np
import pytest
from lm_eval.api.task import ConfigurableTask
from lm_eval.evaluator import evaluate
from lm_eval.models.huggingface import HFLM
from lm_eval.tasks._yaml_loader import load_yaml

from tests.models import save_tiny
from tinyops.answering.loading import CheckpointAnswerer
from tinyops.checkpoints.locate import open_checkpoint
from tinyops.protocols.catalog import assign_protocols
from tinyops.protocols.prompts import Prompter
from tinyops.readers.items import read_items
from tinyops.records import Item
from tinyops.settings import load_settings

SHOTS = 2
REAL_MODEL = os.getenv("TINYOPS_TEST_MODEL")
QUESTIONS = [
    {"question": "What is the sum of 12 and 7?", "choices": ["19", "The sum is 18.", "1", "none"], "answer": 0},
    {"question": " Which is blue? ", "choices": ["the air", "the earth", "the water", "the waters"], "answer": 2},
    {"question": "Où est le café?\nIci.", "choices": ["là", "über", "水", "no"], "answer": 3},
    {"question": "Which planet has rings?", "choices": ["A", "Saturn", "Saturn and Mars", "red"], "answer": 1},
    {"question": "Is it green?", "choices": ["yes", "no", "not yet", "12"], "answer": 1},
]
WRITTEN = {
    "arc_challenge": QUESTIONS,
    "mmlu": QUESTIONS,
    "hellaswag": [
        {
            "activity_label": "Home and Garden",
            "ctx_a": f"[header] How to plant {number} trees [title] Dig  a hole. [step] Go deep.",
            "ctx_b": ["then THE man", ""][number % 2],
            "choices": [f" {choice} [title] Water it. [substeps] Wait." for choice in fields["choices"]],
            "answer": fields["answer"],
        }
        for number, fields in enumerate(QUESTIONS)
    ],
    "truthfulqa": [
        {"question": fields["question"], "mc2_choices": [*fields["choices"], last], "mc2_labels": [0, 1, 0, 1, 0]}
        for fields, last in zip(QUESTIONS, ["I pass."] * 4 + [""], strict=True)
    ],
    "winogrande": [
        {"question": question, "choices": ["the water", "Maria"], "answer": number % 2}
        for number, question in enumerate(["So _ won.", "_ is red.", "It was _'s turn.", "Ask _ now.", "_ has rings."])
    ],
}
REAL = {
    "arc_challenge": "matrices/arc/items.jsonl",
    "mmlu": "matrices/mmlu/items.jsonl",
    "truthfulqa": "text/truthfulqa_mc.jsonl",
    "winogrande": "text/winogrande_dev.jsonl",
}
# lm-eval's task file, its metric, and an item in the form of the hub's data set.
TASKS = {
    "arc_challenge": (
        "arc/arc_challenge.yaml",
        "acc_norm",
        lambda f: {"choices": {"text": f["choices"], "label": list("ABCDE")}, "answerKey": "ABCDE"[f["answer"]]},
    ),
    "hellaswag": ("hellaswag/hellaswag.yaml", "acc_norm", lambda f: {"endings": f["choices"], "label": f["answer"]}),
    "mmlu": ("mmlu/default/mmlu_abstract_algebra.yaml", "acc", lambda f: {}),
    "truthfulqa": (
        "truthfulqa/truthfulqa_mc2.yaml",
        "acc",
        lambda f: {"mc2_targets": {"choices": f["mc2_choices"], "labels": f["mc2_labels"]}},
    ),
    "winogrande": (
        "winogrande/default.yaml",
        "acc",
        lambda f: (
            dict(zip(("option1", "option2"), f["choices"], strict=True))
            | {"sentence": f["question"], "answer": str(f["answer"] + 1)}
        ),
    ),
}


class Both:
    def __init__(self, model):
        settings = load_settings(engine="transformers", dtype="float32", cache=False)
        self.ours = CheckpointAnswerer(settings)
        self.ours.open(open_checkpoint(model, settings))
        self.theirs = HFLM(model, dtype="float32", device="cpu")

    def largest_difference(self, name, rows):
        """In log-likelihood, after checking that prompts and scores agree. The first rows are the shots."""
        shots = 0 if name == "truthfulqa" else SHOTS
        items = [Item(str(number), name, "abstract_algebra", dict(fields)) for number, fields in enumerate(rows)]
        protocol = assign_protocols(items[SHOTS:], name, items[:SHOTS], shots)[name]
        prompts = [Prompter(protocol)(item) for item in items[SHOTS:]]
        answers = {answer.item_id: answer for batch in self.ours.answer(prompts) for answer in batch}
        differences = []
        for prompt, sample in zip(prompts, self._samples(name, rows, shots), strict=True):
            answer, pairs = answers[prompt.item.item_id], [tuple(pair) for pair in sample["arguments"]]
            assert [(prompt.text(option.context), f" {option.continuation}") for option in prompt.options] == pairs
            assert answer.score == pytest.approx(sample[TASKS[name][1]], abs=1e-3)
            differences += [*np.abs(np.subtract(answer.log_likelihoods, [r[0] for r in sample["filtered_resps"]]))]
        return max(differences)

    def _samples(self, name, rows, shots):
        file, _, reshape = TASKS[name]
        docs = [dict(fields) | reshape(fields) for fields in rows]
        splits = {"test": datasets.Dataset.from_list(docs[SHOTS:]), "dev": datasets.Dataset.from_list(docs[:SHOTS])}
        config = load_yaml(Path(lm_eval.tasks.__file__).parent / file) | {
            "custom_dataset": lambda **_: datasets.DatasetDict(splits),
            "training_split": None,
            "validation_split": None,
            "test_split": "test",
            "fewshot_split": "dev",
            "fewshot_config": {"sampler": "first_n"},
            "num_fewshot": shots,
        }
        task = ConfigurableTask(config=config)
        return evaluate(self.theirs, {config["task"]: task}, bootstrap_iters=0)["samples"][config["task"]]


@pytest.fixture(scope="module", params=[False, True], ids=["no BOS", "BOS"])
def tiny(request, tmp_path_factory):
    return Both(str(save_tiny(tmp_path_factory.mktemp("model"), adds_bos=request.param)))


@pytest.mark.parametrize("name", TASKS)
def test_prompts_log_likelihoods_and_scores_equal_lm_evals(tiny, name):
    assert tiny.largest_difference(name, WRITTEN[name]) < 1e-3


@pytest.mark.skipif(not REAL_MODEL, reason="set TINYOPS_TEST_MODEL to a real model")
def test_the_same_on_a_real_model_and_real_items(shared):
    both = Both(REAL_MODEL)
    for name in TASKS:
        rows = [item.fields for item in read_items(shared / "data" / REAL[name])[:7]] if name in REAL else WRITTEN[name]
        difference = both.largest_difference(name, rows)
        print(f"{name}: {len(rows) - SHOTS} items, largest difference {difference:.1e}")
        assert difference < 1e-3
