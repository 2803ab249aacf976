"""Tasks under tinyops beside lm-eval's own `hf` model, with SmolLM2-135M in float32.

    python benchmarks/tasks/against_lm_eval.py scores [CASE ...]
    python benchmarks/tasks/against_lm_eval.py speed SHOTS [ITEMS]

`scores` compares `--exact-prompts --full` with lm-eval's score. `speed` times warm checkpoints of ARC-Challenge, from
their folder to MLflow, against an lm-eval whose model and task are loaded already; the target is a tenth. With ITEMS,
lm-eval is timed on so many of the items that the last checkpoint was asked, and its time is scaled to all of them.
Both get the number of threads in OMP_NUM_THREADS.
"""

import os
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import copies
import lm_eval
import numpy as np
import psutil
import torch
from lm_eval.models.huggingface import HFLM
from lm_eval.tasks import TaskManager
from transformers import AutoModelForCausalLM, AutoTokenizer

from tinyops.errors import TinyopsError
from tinyops.settings import load_settings
from tinyops.tasks.choice import TaskChoice
from tinyops.workflows.banks.prepare import BankOptions
from tinyops.workflows.evaluate.checkpoints import evaluate_all
from tinyops.workflows.evaluate.score import Effort, Scoring
from tinyops.workflows.evaluate.transcript import Place
from tinyops.workflows.services import Services
from tinyops.workflows.sources import find_source

MODEL = "HuggingFaceTB/SmolLM2-135M"
CASES = {
    "arc": (partial(copies.arc, count=16), "acc_norm,none"),
    "winogrande": (copies.winogrande, "acc,none"),
    "last_word": (copies.last_word, "acc,none"),
    "gsm8k": (copies.gsm8k, "exact_match,flexible-extract"),
    "ifeval": (copies.ifeval, "prompt_level_strict_acc,none"),
    "mmlu": (copies.mmlu, "acc,none"),
    "truthfulqa": (copies.truthfulqa, "acc,none"),
}
WARM_CHECKPOINTS = 2


def peer(batch_size: int) -> HFLM:
    return HFLM(MODEL, dtype="float32", device="cpu", batch_size=batch_size)


def scores(services: Services, folder: Path, *names: str) -> None:
    model = peer(batch_size=16)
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
    scoring, run_id = Scoring(services, choice.open(services)), services.store.new_run("speed")
    spent = []
    for step, checkpoint in enumerate(folders):
        start = clocks()
        asked = scoring.score(find_source(services, checkpoint), lambda _, step=step: Place(run_id, step)).answers
        spent.append(clocks() - start)
        print(
            f"{shots} shots, step {step}: {len(asked)} items, {spent[-1].round(1)} s by the clock and of CPU",
            flush=True,
        )
    services.pool.close()
    timed = copies.spread(sorted(int(item.rpartition("/")[2]) for item in asked), int(peer_items or len(asked)))
    task = TaskManager(include_path=folder, include_defaults=False).load("arc")
    task["tasks"]["arc"].set_fewshot_seed(1234)
    loaded = peer(batch_size=4)
    start = np.array([time.perf_counter(), time.process_time()])
    lm_eval.evaluate(loaded, task, samples={"arc": timed}, bootstrap_iters=0, log_samples=False)
    theirs = ([time.perf_counter(), time.process_time()] - start) * len(asked) / len(timed)
    ratio = theirs / np.max(spent[1:], axis=0)
    print(f"lm-eval {theirs.round()} s from {len(timed)} items: {ratio.round(1)} times the slowest warm checkpoint")


def clocks() -> np.ndarray:
    """Return the seconds by the clock, and the CPU seconds of this process and its children, Ray's among them."""
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return np.array([time.perf_counter(), sum(sum(process.cpu_times()[:4]) for process in processes)])


def main(what: str, *arguments: str) -> None:
    with tempfile.TemporaryDirectory() as name:
        # IFEval downloads NLTK's data at import unless this folder exists. No item here needs what belongs in it.
        Path(name, "tokenizers/punkt_tab").mkdir(parents=True)
        os.environ["NLTK_DATA"] = name
        own = {"tracking_uri": f"sqlite:///{name}/mlflow.db", "state_dir": name, "cache": False, "baseline_items": 0}
        settings = load_settings(engine="transformers", dtype="float32", cpus_per_worker=torch.get_num_threads(), **own)
        with Services(settings) as services:
            {"scores": scores, "speed": speed}[what](services, Path(name), *arguments)


if __name__ == "__main__":
    main(*sys.argv[1:])
