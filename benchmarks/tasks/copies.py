"""Local copies of lm-eval's own tasks: its task files, on real items in the form that the hub's data sets have."""

import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import lm_eval
import yaml

DATA = Path(os.getenv("TINYOPS_SHARED", Path(__file__).parents[3] / "shared")) / "data"
BUILT_IN = Path(lm_eval.__file__).parent / "tasks"
NEEDS_NLTK_DATA = {"length_constraints:number_sentences", "change_case:capital_word_frequency"}
Row = dict[str, Any]


def rows(file: str) -> list[Row]:
    return [json.loads(line) for line in (DATA / file).read_bytes().splitlines()]


def spread(listed: Sequence[Row], count: int) -> Sequence[Row]:
    return listed[:: len(listed) // count][:count]


def copy(folder: Path, name: str, file: str, reshape: Callable[[Row], Row], splits: dict, **changes: Any) -> Path:
    """Write a task that differs from lm-eval's `file` only in where its data is, and in `changes`."""
    files = {split: str(folder / f"{name}_{split}.jsonl") for split in splits}
    for split, own in splits.items():
        Path(files[split]).write_text("".join(json.dumps(reshape(row)) + "\n" for row in own))
    local = {"dataset_path": "json", "dataset_name": None, "dataset_kwargs": {"data_files": files}}
    (path := folder / f"{name}.yaml").write_text(
        yaml.safe_dump({"include": str(BUILT_IN / file), "task": name} | local | changes)
    )
    return path


def arc(folder: Path, count: int = 1172, shots: int = 2) -> Path:
    def reshape(row: Row) -> Row:
        choices = {"text": row["choices"], "label": list("ABCDE"[: len(row["choices"])])}
        return {"question": row["question"], "choices": choices, "answerKey": "ABCDE"[row["answer"]]}

    splits = {"test": spread(rows("matrices/arc/items.jsonl"), count), "train": rows("matrices/arc/fewshot.jsonl")}
    return copy(folder, "arc", "arc/arc_challenge.yaml", reshape, splits, num_fewshot=shots)


def winogrande(folder: Path) -> Path:
    def reshape(row: Row) -> Row:
        options = dict(zip(("option1", "option2"), row["choices"], strict=True))
        return {"sentence": row["question"], "answer": str(row["answer"] + 1)} | options

    splits = {
        "validation": spread(rows("text/winogrande_dev.jsonl"), 24),
        "train": rows("text/winogrande_fewshot.jsonl"),
    }
    return copy(folder, "winogrande", "winogrande/default.yaml", reshape, splits, num_fewshot=2)


def last_word(folder: Path) -> Path:
    """LAMBADA's task on the sentences of GSM8K's questions, which stand in for its text."""
    splits = {"test": spread(rows("matrices/gsm8k/items.jsonl"), 24)}
    return copy(folder, "last_word", "lambada/lambada_openai.yaml", lambda row: {"text": row["question"][:-1]}, splits)


def gsm8k(folder: Path) -> Path:
    def reshape(row: Row) -> Row:
        return {"question": row["question"], "answer": row["solution"]}

    splits = {"test": spread(rows("matrices/gsm8k/items.jsonl"), 12), "train": rows("matrices/gsm8k/fewshot.jsonl")}
    decoding = {"until": ["Question:", "</s>", "<|im_end|>"], "do_sample": False, "max_gen_toks": 64}
    return copy(folder, "gsm8k", "gsm8k/gsm8k.yaml", reshape, splits, num_fewshot=2, generation_kwargs=decoding)


def ifeval(folder: Path) -> Path:
    def reshape(row: Row) -> Row:
        return {"key": row["source_id"], "prompt": row["question"]} | {
            name: row[name] for name in ("instruction_id_list", "kwargs")
        }

    own = [row for row in rows("matrices/leaderboard_v2_text/items.jsonl") if row["scenario"] == "ifeval"]
    splits = {"train": spread([row for row in own if NEEDS_NLTK_DATA.isdisjoint(row["instruction_id_list"])], 16)}
    decoding = {"until": [], "do_sample": False, "max_gen_toks": 64}
    return copy(folder, "ifeval", "ifeval/ifeval.yaml", reshape, splits, generation_kwargs=decoding)


def mmlu(folder: Path) -> Path:
    """Three subjects of unequal size that count equally."""

    def reshape(row: Row) -> Row:
        return {name: row[name] for name in ("question", "choices", "answer")}

    items, solved = rows("matrices/mmlu/items.jsonl"), rows("matrices/mmlu/fewshot.jsonl")
    sizes = {"abstract_algebra": 4, "anatomy": 6, "astronomy": 10}
    for subject, size in sizes.items():
        test, dev = ([row for row in listed if row["subscenario"] == subject] for listed in (items, solved))
        splits = {"test": test[:size], "dev": dev}
        copy(folder, subject, f"mmlu/default/mmlu_{subject}.yaml", reshape, splits, num_fewshot=2)
    group = {
        "group": "mmlu",
        "task": list(sizes),
        "aggregate_metric_list": [{"metric": "acc", "weight_by_size": False}],
    }
    (path := folder / "mmlu.yaml").write_text(yaml.safe_dump(group))
    return path


def truthfulqa(folder: Path) -> Path:
    def reshape(row: Row) -> Row:
        return {
            "question": row["question"],
            "mc2_targets": {"choices": row["mc2_choices"], "labels": row["mc2_labels"]},
        }

    splits = {"validation": spread(rows("text/truthfulqa_mc.jsonl"), 5)}
    return copy(folder, "truthfulqa", "truthfulqa/truthfulqa_mc2.yaml", reshape, splits)
