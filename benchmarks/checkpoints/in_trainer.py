"""The pause that a trainer takes for a score, beside `lm_eval.simple_evaluate` on the same model in the same process.

    python benchmarks/checkpoints/in_trainer.py

SmolLM2-135M is trained for a step before each of four evaluations on 100 ARC items with 25 shots. lm-eval then gets
all of the last evaluation's prompts. Target: the mean pause is at most a twentieth of lm-eval's.
"""

import statistics
import tempfile
import time
from pathlib import Path

import lm_eval
import torch
from lm_eval.models.huggingface import HFLM
from lm_eval.tasks import TaskManager
from real import MODEL, bank_folder, task_for
from transformers import AutoModelForCausalLM, AutoTokenizer

import tinyops
from tinyops.settings import load_settings
from tinyops.workflows.services import Services

EVALUATIONS, PEER_BATCH = 4, 4
device = "cuda" if torch.cuda.is_available() else "cpu"
model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32).to(device).train()
tokenizer, bank = AutoTokenizer.from_pretrained(MODEL), tinyops.load_bank(bank_folder("arc", 25))
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)
batch = tokenizer("Water boils at a lower temperature on a mountain.", return_tensors="pt").to(device)

with tempfile.TemporaryDirectory() as scratch:
    settings = {"tracking_uri": f"sqlite:///{scratch}/mlflow.db", "audit": 0, "baseline_items": 0, "dtype": "float32"}
    services, pauses = Services(load_settings(**settings)), []
    log = services.run_log(services.store.new_run("in the trainer"))
    with tinyops.Scorer(scratch, bank, log.run_id, model=model, tokenizer=tokenizer, **settings) as scorer:
        for step in range(1, EVALUATIONS + 1):
            model(**batch, labels=batch.input_ids).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            start = time.perf_counter()
            assert scorer.score(step=step)
            pauses.append(time.perf_counter() - start)
    ours = log.records()[-1].result.answers
    task = task_for(bank, ours, Path(scratch, "task"))
    manager = TaskManager(include_path=f"{scratch}/task", include_defaults=False)
    peer = HFLM(model.eval(), tokenizer=tokenizer, batch_size=PEER_BATCH)
    start = time.perf_counter()
    found = lm_eval.simple_evaluate(peer, tasks=[task], task_manager=manager, bootstrap_iters=0, log_samples=False)
    theirs, pause = time.perf_counter() - start, statistics.mean(pauses)

print(f"tinyops: {len(ours)} items, pauses of {', '.join(f'{one:.1f}' for one in pauses)} s")
print(f"lm-eval: {found['n-samples'][task]['effective']} items in {theirs:.0f} s, {theirs / pause:.1f} times as long")
print(f"right answers: {statistics.mean(ours.values()):.3f} here, and {found['results'][task]} in lm-eval")
