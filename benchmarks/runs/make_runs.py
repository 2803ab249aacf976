"""Train small models, and record every checkpoint's answers in the form that run_yardstick.py reads.

    python benchmarks/runs/make_runs.py OUT [NAME ...]

The runs differ from the public ones in their models, in lettered and cloze scoring, and in using LoRA.
"""

import os
import random
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer

import tinyops
from tinyops.answering.answerer import Answerer
from tinyops.answering.encoder import Encoder
from tinyops.engines.transformers_engine import InMemoryEngine
from tinyops.protocols.prompts import Prompter
from tinyops.readers.items import read_examples
from tinyops.records import Origin

DATA = Path(os.getenv("TINYOPS_SHARED", Path(__file__).parents[3] / "shared")) / "data"
ARC = DATA / "matrices/arc/items.jsonl", DATA / "matrices/arc/fewshot.jsonl"
WINOGRANDE = DATA / "text/winogrande_dev.jsonl", DATA / "text/winogrande_fewshot.jsonl"
ITEMS, CHECKPOINTS, STEPS_BETWEEN, BATCH = 800, 9, 4, 4
RUNS = {  # the model, the protocol, its test and training items, the learning rate, and whether it trains a LoRA
    "letters_lora": ("HuggingFaceTB/SmolLM2-135M-Instruct", "mmlu", ARC, 3e-4, True),
    "cloze_lora": ("HuggingFaceTB/SmolLM2-135M", "winogrande", WINOGRANDE, 5e-4, True),
    "gpt2_cloze": ("distilbert/distilgpt2", "winogrande", WINOGRANDE, 3e-5, False),
}


def make_run(name: str, folder: Path) -> None:
    model_name, protocol_name, (test, training), rate, is_lora = RUNS[name]
    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(model_name)
    model = AutoModelForCausalLM.from_pretrained(model_name, dtype=torch.float32).eval()
    trained = get_peft_model(model, LoraConfig(target_modules="all-linear", lora_alpha=16)) if is_lora else model
    optimizer = torch.optim.AdamW([one for one in trained.parameters() if one.requires_grad], rate)
    protocol = tinyops.load_protocol(protocol_name).model_copy(update={"shots": 0, "preamble": ""})
    prompter, rng = Prompter(protocol), random.Random(0)
    items, examples = read_examples(test)[:ITEMS], read_examples(training)
    scores, log_likelihoods = [], np.full((CHECKPOINTS, len(items), 5), np.nan)
    for checkpoint in range(CHECKPOINTS):
        for _ in range(STEPS_BETWEEN if checkpoint else 0):
            for example in rng.choices(examples, k=BATCH):
                text = " ".join(protocol.scoring.solved(prompter(example).question, example.fields))
                tokens = tokenizer(text, return_tensors="pt").input_ids
                trained(tokens, labels=tokens).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        encoder, origin = Encoder(tokenizer, model.config, 1024, None), Origin(name, str(checkpoint), "", "")
        batches = Answerer(InMemoryEngine(model, tokenizer), encoder, origin).answer(list(map(prompter, items)))
        with torch.autocast("cpu", torch.bfloat16):
            answers = {answer.item_id: answer for batch in batches for answer in batch}
        scores.append({item.item_id: answers[item.item_id].score for item in items})
        for column, item in enumerate(items):
            own = answers[item.item_id].log_likelihoods
            log_likelihoods[checkpoint, column, : len(own)] = own
        print(name, checkpoint, np.mean(list(scores[-1].values())), flush=True)
    folder.mkdir(parents=True, exist_ok=True)
    steps = pd.DataFrame({"run": name, "step": range(CHECKPOINTS), "protocol": protocol_name})
    pd.concat([steps, pd.DataFrame(scores)], axis=1).to_parquet(folder / "responses.parquet")
    rows = [{"item_id": item.item_id, "scenario": name, "subscenario": name, **item.fields} for item in items]
    pd.DataFrame(rows).to_json(folder / "items.jsonl", orient="records", lines=True)
    np.save(folder / "log_likelihoods.npy", log_likelihoods)


for run in sys.argv[2:] or RUNS:
    make_run(run, Path(sys.argv[1], run))
