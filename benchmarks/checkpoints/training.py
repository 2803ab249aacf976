"""A real Trainer run with the callback: what each save loses to it, and the worker's memory over 50 checkpoints.

    python benchmarks/checkpoints/training.py ENGINE

Targets: under 1 s a save, a score for every checkpoint, and flat memory.
"""

import contextlib
import sys
import tempfile
import time
from typing import Any

import pandas as pd
import psutil
import torch
from real import MATRICES, MODEL
from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments

from tinyops.integrations.transformers import TinyopsCallback
from tinyops.procedures.fit.fit_bank import bank_without_reference
from tinyops.settings import load_settings
from tinyops.workflows.services import Services

SAVES = 50


def worker_megabytes() -> float:
    """Its own memory, without the files that it maps."""
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error, IndexError):
            if child.cmdline()[0].startswith("ray::Actor"):
                memory = child.memory_info()
                return (memory.rss - memory.shared) / 1e6
    return float("nan")


class Timed(TinyopsCallback):
    def on_save(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        start = time.perf_counter()
        super().on_save(args, state, control, **parts)
        seconds = time.perf_counter() - start
        while len(log.claims()) < state.global_step:  # so that memory is read at the same point each time
            time.sleep(0.2)
        rows.append({"step": state.global_step, "callback_s": seconds, "worker_mb": worker_megabytes()})


with tempfile.TemporaryDirectory() as scratch:
    settings = {"tracking_uri": f"sqlite:///{scratch}/mlflow.db", "engine": sys.argv[1], "cache": False, "audit": 0}
    services, rows = Services(load_settings(**settings)), []
    log = services.run_log(services.store.new_run("training"))
    bank_without_reference(MATRICES / "arc/items.jsonl", 4, shots=0).save(f"{scratch}/bank")
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    Trainer(
        model,
        TrainingArguments(
            f"{scratch}/run",
            max_steps=SAVES,
            save_steps=1,
            save_total_limit=1,
            save_only_model=True,
            per_device_train_batch_size=1,
            disable_tqdm=True,
        ),
        train_dataset=[{"input_ids": ids, "labels": ids} for ids in torch.arange(400).reshape(-1, 8)],
        processing_class=AutoTokenizer.from_pretrained(MODEL, pad_token="<|endoftext|>"),
        callbacks=[Timed(f"{scratch}/bank", run_id=log.run_id, devices="cpu", **settings)],
    ).train()
    table = pd.DataFrame(rows).set_index("step")
    print(f"{len(log.claims())} of {SAVES} scored; the callback took at most {table.callback_s.max():.3f} s a save")
    print(table.worker_mb.groupby((table.index - 1) // 10 * 10 + 1).median().round().to_string())
