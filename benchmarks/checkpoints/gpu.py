"""The time per checkpoint of models of real sizes, on ARC with 25 shots, beside plain forward passes on the same GPU.

The weights are random, so nothing needs a download but the tokenizer, and no score means anything.

python benchmarks/checkpoints/gpu.py [TOKENIZER]
"""

import sys
from time import perf_counter

import torch
from real import MATRICES, MODEL, SCRATCH
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig

from tinyops.checkpoints.locate import Source
from tinyops.settings import load_settings
from tinyops.workflows.asking import AskableBank, BankChoice
from tinyops.workflows.scoring import Scoring
from tinyops.workflows.services import Services

SHAPES = {"135M": (576, 1536, 30, 9, 3), "7B": (4096, 14336, 32, 32, 8)}
SIZES = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "num_key_value_heads")
CHECKPOINTS = 3


def plain_seconds(model: torch.nn.Module, askable: AskableBank, items: list[str]) -> float:
    """Time one forward pass for each item, with its choices as a batch and the shots in every row."""
    start = perf_counter()
    for prompt in map(askable.prompt_for, items):
        texts = [f"{prompt.text(option.context)} {option.continuation}" for option in prompt.options]
        with torch.inference_mode():
            model(**tokenizer(texts, padding=True, return_tensors="pt").to("cuda")).logits.log_softmax(-1)
    torch.cuda.synchronize()
    return perf_counter() - start


tokenizer = AutoTokenizer.from_pretrained(sys.argv[1] if sys.argv[1:] else MODEL)
tokenizer.pad_token = tokenizer.eos_token
options = {"engine": "transformers", "cache": False, "gpus_per_worker": 0.9}
with Services(load_settings(tracking_uri=f"sqlite:///{SCRATCH}/mlflow.db", **options)) as services:
    files = {"items": MATRICES / "arc/items.jsonl", "fewshot": MATRICES / "arc/fewshot.jsonl"}
    scoring = Scoring(services, BankChoice("arc_challenge", **files).open(services))
    for name, shape in SHAPES.items():
        config = LlamaConfig(
            vocab_size=len(tokenizer), max_position_embeddings=8192, **dict(zip(SIZES, shape, strict=True))
        )
        with torch.device("cuda"):
            model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
        run_id, folder = services.store.new_run(name), SCRATCH / f"random-{name}"
        tokenizer.save_pretrained(folder)
        for step in range(CHECKPOINTS):
            model.lm_head.weight.data.normal_(0, 0.02)
            model.save_pretrained(folder)
            found = scoring.score(Source(str(folder)), lambda _, place=(run_id, step): place)
            print(name, f"{found.mean.asked} items", {clock: round(x, 2) for clock, x in found.seconds.items()})
        plain_seconds(model, scoring.askable, list(found.answers)[:5])
        print(name, f"plain forward passes: {plain_seconds(model, scoring.askable, list(found.answers)):.2f} s")
