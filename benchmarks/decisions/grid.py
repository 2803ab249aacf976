"""Remake grid.parquet: every template's score on 500 ARC-Challenge items, for two models. About 14 core-minutes."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from common import HERE, MATRICES

from tinyops.answering.loading import CheckpointAnswerer
from tinyops.checkpoints.locate import open_checkpoint
from tinyops.procedures.fit.fit_bank import bank_without_reference
from tinyops.procedures.prompts.templates import apply_template, read_templates
from tinyops.protocols.prompts import Prompter
from tinyops.settings import load_settings

MODELS = ("HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-135M")
SETTINGS = load_settings(engine="transformers", dtype="bfloat16", cache=False, tokenizer=MODELS[0])

bank = bank_without_reference(MATRICES / "arc" / "items.jsonl", fewshot=MATRICES / "arc" / "fewshot.jsonl")
items = [bank.items[column] for column in sorted(np.random.default_rng(0).permutation(len(bank.items))[:500])]
rows = []
for model in MODELS:
    with TemporaryDirectory() as scratch:
        # The weights alone, so that the base model too gets the tokenizer that has a chat template.
        for name in ("config.json", "model.safetensors"):
            Path(scratch, name).symlink_to(open_checkpoint(model, SETTINGS).folder / name)
        answerer = CheckpointAnswerer(SETTINGS)
        answerer.open(open_checkpoint(scratch, SETTINGS))
        for name, template in read_templates(HERE / "grid_templates.yaml").items():
            prompts = list(map(Prompter(apply_template(bank, template, bank.scenarios)["arc_challenge"]), items))
            answers = (answer for batch in answerer.answer(prompts) for answer in batch)
            rows += sorted((model, name, answer.item_id, bool(answer.score)) for answer in answers)
grid = pd.DataFrame(rows, columns=["model", "template", "item_id", "right"])
grid.to_parquet(HERE / "grid.parquet", compression="zstd", index=False)
