"""Tasks under tinyops beside lm-eval's own `hf` model, with SmolLM2-135M in float32.

    python benchmarks/tasks/against_lm_eval.py scores [CASE ...]
    python benchmarks/tasks/against_lm_eval.py speed SHOTS [ITEMS]

`scores` compares `--exact-prompts --full` with lm-eval's score. `speed` times warm checkpoints of ARC-Challenge, from
their folder to MLflow, against an lm-eval whose model and task are loaded already; the target is a tenth. With ITEMS,
lm-eval is timed on so many of the items that the last checkpoint was asked, and its time is scaled to all of them.
"""

import os
import statistics
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import copies
import lm_eval
import torch
from lm_eval.models.huggingface import HFLM
from lm_eval.tasks import TaskManager
from transformers import AutoModelForCausalLM, AutoTokenizer

from tinyops.errors import TinyopsError
from tinyops.settings import load_settings
from tinyops.tasks.choice import TaskChoice
from tinyops.workflows.banks.prepare import BankOptions
from tinyops.workflows.evaluate.checkpoints import evaluate_all
from tinyops.workflows.evaluate.score import Effort
from tinyops.workflows.services import Services

MODEL = "HuggingFaceTB/SmolLM2-135M"
CASES = {
    "arc": (partial(copies.arc, count=30), "acc_norm,none"),
    "winogrande": (copies.winogrande, "acc,none"),
    "last_word": (copies.last_word, "acc,none"),
    "gsm8k": (copies.gsm8k, "exact_match,flexible-extract"),
    "ifeval": (copies.ifeval, "prompt_level_strict_acc,none"),
    "mmlu": (copies.mmlu, "acc,none"),
    "truthfulqa": (copies.truthfulqa, "acc,none"),
}
WARM_CHECKPOINTS = 3


def peer() -> HFLM:
    return HFLM(MODEL, dtype="float32", device="cpu", batch_size=8)


def scores(services: Services, folder: Path, *names: str) -> None:
    model = peer()
    for name in names or CASES:
        write, key = CASES[name]
        choice = BankOptions(task=TaskChoice.of(write(folder), key, exact_prompts=True))
        (ours,) = evaluate_all(services, [MODEL], choice, effort=Effort(full=True))
        if isinstance(ours, TinyopsError):
            raise ours
        log = services.run_log(ours.run_id)
        answers = {answer.item_id: answer for answer in log.answers(log.records("full")[0])}
        manager = TaskManager(include_path=folder, include_defaults=False)
        theirs = lm_eval.simple_evaluate(model, tasks=[name], task_manager=manager, bootstrap_iters=0)
        metric, _, filter_name = key.partition(",")
        pairs = [
            (answers[f"{task}/{sample['doc_id']}"], sample)
            for task, samples in theirs["samples"].items()
            for sample in samples
            if sample["filter"] == filter_name
        ]
        print(
            f"{name}: {len(pairs)} items; tinyops {ours.full.mean.score:.6f}, "
            f"lm-eval {theirs['results'][name][key]:.6f}; "
            f"items' scores differ by up to {max(abs(one.score - sample[metric]) for one, sample in pairs):.1e}; "
            f"{_replies(pairs)}",
            flush=True,
        )


def _replies(pairs: list[tuple[Any, dict[str, Any]]]) -> str:
    if not pairs[0][0].log_likelihoods:
        return f"{sum(one.output == sample['resps'][0][0] for one, sample in pairs)} outputs are the same"
    both = (pair for one, sample in pairs for pair in zip(one.log_likelihoods, sample["resps"], strict=True))
    return f"log-likelihoods by up to {max(abs(ours - theirs[0][0]) for ours, theirs in both):.1e}"


def speed(services: Services, folder: Path, shots: str, peer_items: str = "") -> None:
    model, tokenizer = AutoModelForCausalLM.from_pretrained(MODEL), AutoTokenizer.from_pretrained(MODEL)
    folders = [folder / f"checkpoint-{step}" for step in range(1 + WARM_CHECKPOINTS)]
    for checkpoint in folders:  # each with weights of its own, which must be loaded
        model.model.norm.weight.data += 0.01 * torch.randn_like(model.model.norm.weight)
        model.save_pretrained(checkpoint)
        tokenizer.save_pretrained(checkpoint)
    choice = BankOptions(task=TaskChoice.of(copies.arc(folder, shots=int(shots)), "acc_norm"))
    _, *warm = evaluate_all(services, folders, choice)
    services.pool.close()
    ours, asked = statistics.mean(one.seconds["total"] for one in warm), list(warm[-1].answers)
    positions = sorted(int(item.rpartition("/")[2]) for item in asked)
    timed = copies.spread(positions, int(peer_items or len(positions)))
    task = TaskManager(include_path=folder, include_defaults=False).load("arc")
    task["tasks"]["arc"].set_fewshot_seed(1234)
    loaded, start = peer(), time.perf_counter()
    lm_eval.evaluate(loaded, task, samples={"arc": timed}, bootstrap_iters=0, log_samples=False)
    theirs = (time.perf_counter() - start) * len(asked) / len(timed)
    each = ", ".join(f"{one.seconds['total']:.1f} s for {len(one.answers)} items" for one in warm)
    print(f"{shots} shots: tinyops {each}; lm-eval {theirs:.0f} s from {len(timed)} items, {theirs / ours:.1f} times")


def main(what: str, *arguments: str) -> None:
    with tempfile.TemporaryDirectory() as name:
        # IFEval downloads NLTK's data at import unless this folder exists. No item here needs what belongs in it.
        Path(name, "tokenizers/punkt_tab").mkdir(parents=True)
        os.environ["NLTK_DATA"] = name
        own = {"tracking_uri": f"sqlite:///{name}/mlflow.db", "state_dir": name, "cache": False, "baseline_items": 0}
        settings = load_settings(engine="transformers", dtype="float32", cpus_per_worker=os.cpu_count(), **own)
        with Services(settings) as services:
            {"scores": scores, "speed": speed}[what](services, Path(name), *arguments)


if __name__ == "__main__":
    main(*sys.argv[1:])
