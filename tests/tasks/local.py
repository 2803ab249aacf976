"""Small task files of several kinds, with documents written here. Most build on a task that lm-eval ships."""

import json
from pathlib import Path

import lm_eval
import yaml

BUILT_IN = Path(lm_eval.__file__).parent / "tasks"
COLOURS = ["red", "green", "the blue water", "no"]
UTILS = """
import signal


def numbered(dataset):
    return dataset.map(lambda doc: {"question": "Number " + doc["question"]})


def text(doc):
    return doc["question"] + "\\nSay: "


def share_of_letters(doc, results):
    signal.signal(signal.SIGALRM, signal.SIG_DFL)  # as time limits do, which works on the main thread only
    print("a task may print")
    reply = results[0]
    return {"letters": sum(map(str.isalpha, reply)) / max(len(reply), 1), "length": len(reply) + 2}
"""


def questions(count, start=0):
    return [
        {"question": f"What is the sum of {n} and {n % 7}?", "choices": COLOURS[: 3 + n % 2], "answer": n % 3}
        for n in range(start, start + count)
    ]


def write_task(folder, name, documents, shots=(), extra="", **config):
    """Write a task on local data, and return its file. `extra` is YAML with tags such as `!function`."""
    files = {}
    for split, rows in {"test": documents, "train": shots}.items():
        if rows:
            files[split] = str(folder / f"{name}_{split}.jsonl")
            Path(files[split]).write_text("".join(json.dumps(row) + "\n" for row in rows))
    local = {"task": name, "dataset_path": "json", "dataset_name": None, "dataset_kwargs": {"data_files": files}}
    splits = {"test_split": "test", "validation_split": None, "training_split": "train" if shots else None}
    (path := folder / f"{name}.yaml").write_text(yaml.safe_dump(local | splits | config) + extra)
    return path


def write_choice(folder, name, documents, shots=(), **config):
    own = {
        "output_type": "multiple_choice",
        "description": "Questions about {{choices|length > 0}} sums.\n\n",
        "doc_to_text": "Question: {{question}}\nAnswer:",
        "doc_to_choice": "choices",
        "doc_to_target": "answer",
        "metric_list": [{"metric": "acc"}, {"metric": "acc_norm"}],
    }
    return write_task(folder, name, documents, shots, **own | config)


def write_group(folder, name, members, *aggregates):
    group = {"group": name, "task": members} | ({"aggregate_metric_list": list(aggregates)} if aggregates else {})
    (path := folder / f"{name}.yaml").write_text(yaml.safe_dump(group))
    return path


def write_all(folder):
    """Write one task of each kind, and return their files by name."""
    (folder / "utils.py").write_text(UTILS)
    short = {"until": ["Question:"], "max_gen_toks": 12, "do_sample": False}
    sums = [{"question": f"Add {n} and 1.", "answer": f"It is so.\n#### {'ae'[n % 2]}"} for n in range(18)]
    blanks = [
        {
            "sentence": f"At {n}, _ has the most rings.",
            "option1": "Mars",
            "option2": "the air",
            "answer": f"{n % 2 + 1}",
        }
        for n in range(14)
    ]
    rules = [
        ("punctuation:no_comma", {}),
        ("keywords:letter_frequency", {"letter": "e", "let_frequency": 3, "let_relation": "at least"}),
        ("length_constraints:number_words", {"num_words": 6, "relation": "less than"}),
        ("startend:quotation", {}),
    ]
    instructions = [
        {"key": n, "prompt": f"Write about {n} planets.", "instruction_id_list": [rule], "kwargs": [arguments]}
        for n, (rule, arguments) in enumerate(rules * 3)
    ]
    filters = {"whole": [], "vowel": [{"function": "lowercase"}, {"function": "regex", "regex_pattern": "([ae])"}]}
    files = [
        write_choice(folder, "choice", questions(12), questions(9, 50), num_fewshot=3),
        write_choice(folder, "small", questions(5, 20), num_fewshot=1, fewshot_split="test", gen_prefix="It is"),
        write_choice(folder, "information", questions(8), metric_list=[{"metric": "acc_mutual_info"}]),
        write_group(folder, "even", ["choice", "small"], {"metric": "acc", "weight_by_size": False}),
        write_group(folder, "sized", ["choice", "small"], {"metric": "acc_norm", "weight_by_size": True}),
        write_task(
            folder, "cloze", blanks[:10], blanks[10:], include=str(BUILT_IN / "winogrande/default.yaml"), num_fewshot=2
        ),
        write_task(
            folder,
            "sums",
            sums[:12],
            sums[12:],
            include=str(BUILT_IN / "gsm8k/gsm8k.yaml"),
            num_fewshot=2,
            generation_kwargs=short,
            filter_list=[
                {"name": name, "filter": [*steps, {"function": "take_first"}]} for name, steps in filters.items()
            ],
        ),
        write_task(
            folder, "rules", instructions, include=str(BUILT_IN / "ifeval/ifeval.yaml"), generation_kwargs=short
        ),
        write_task(
            folder,
            "functions",
            questions(6),
            doc_to_target="",
            generation_kwargs=short,
            metric_list=[
                {"metric": name, "aggregation": "mean", "higher_is_better": True} for name in ("length", "letters")
            ],
            extra="process_docs: !function utils.numbered\ndoc_to_text: !function utils.text\n"
            "process_results: !function utils.share_of_letters\n",
        ),
    ]
    return {path.stem: path for path in files}
