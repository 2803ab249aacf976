"""A real model on the built-in ARC bank, before and after noise is added to its weights, beside its true scores.

python benchmarks/checkpoints/damage.py ENGINE
"""

import sys

import torch
from real import MATRICES, MODEL, SCRATCH
from transformers import AutoModelForCausalLM, AutoTokenizer

import tinyops

NOISE = 0.2
"""As a share of each weight matrix's standard deviation."""

if not (damaged := SCRATCH / f"damaged-{NOISE}").exists():
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_pretrained(MODEL)
    for weights in model.model.layers.parameters():
        if weights.ndim == 2:
            weights.data += NOISE * weights.data.std() * torch.randn_like(weights)
    model.save_pretrained(damaged)
    AutoTokenizer.from_pretrained(MODEL).save_pretrained(damaged)

text = {"items": MATRICES / "arc/items.jsonl", "fewshot": MATRICES / "arc/fewshot.jsonl"}
settings = {"engine": sys.argv[1], "tracking_uri": f"sqlite:///{SCRATCH}/mlflow.db"}
for checkpoint in (MODEL, damaged):
    evaluation = tinyops.evaluate(checkpoint, "arc_challenge", full=True, **text, **settings)
    found, truth = evaluation.mean, evaluation.full.mean.score
    print(f"{checkpoint}: {found.score:.1%} ({found.low:.1%} to {found.high:.1%}) {found.flags}; true {truth:.1%}")
