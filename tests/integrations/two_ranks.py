"""Training jobs for `torchrun`. Each trains twice, with and without scoring, and rank 0 writes down what came of it."""

import json
import random
import sys
from pathlib import Path

import lightning
import numpy as np
import ray
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
import xxhash
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.strategies import ModelParallelStrategy
from peft import LoraConfig, get_peft_model
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_model_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments

import tinyops
from tinyops.engines.transformers_engine import InMemoryEngine
from tinyops.engines.twin import Twin
from tinyops.integrations.lightning import TinyopsCallback as LightningCallback
from tinyops.integrations.transformers import TinyopsCallback

TEXTS = [{"input_ids": tokens, "labels": tokens} for tokens in torch.arange(2, 258).reshape(32, 8)]
STEPS = 4
folder, bank, runs = Path(sys.argv[1]), sys.argv[2], json.loads(sys.argv[3])
tokenizer = AutoTokenizer.from_pretrained(folder / "base")


def new_model(lora):
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_pretrained(folder / "base").train()
    config = LoraConfig(r=3, target_modules=["q_proj", "v_proj"], lora_dropout=0.3)  # 3 rows make uneven shards
    return get_peft_model(model, config) if lora else model


def whole(model):
    return get_model_state_dict(model, options=StateDictOptions(full_state_dict=True))


def outcome(model):
    weights = b"".join(tensor.numpy().tobytes() for tensor in whole(model).values())
    return [xxhash.xxh3_64_hexdigest(weights), random.random(), np.random.random(), float(torch.rand(1))]  # noqa: NPY002


def shard(model, mesh):
    for layer in (part for part in list(model.modules()) if type(part).__name__ == "LlamaDecoderLayer"):
        fully_shard(layer, mesh=mesh)
    fully_shard(model, mesh=mesh)


def with_ddp(name, scored):
    model = new_model("lora" in name)
    options = {"max_steps": STEPS, "save_steps": 2, "per_device_train_batch_size": 2, "learning_rate": 0.02}
    arguments = TrainingArguments(folder / name, use_cpu=True, disable_tqdm=True, ddp_backend="gloo", **options)
    callbacks = [TinyopsCallback(bank, devices="trainer", run_id=runs[name], wait=False)] * scored
    Trainer(model, arguments, train_dataset=TEXTS, processing_class=tokenizer, callbacks=callbacks).train()
    return outcome(model)


def with_lightning(name, scored):
    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = new_model(lora=True)

        def training_step(self, batch):
            return self.model(**batch).loss

        def configure_model(self):
            if "watched" in name:
                shard(self.model, self.device_mesh["data_parallel"])

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters(), lr=0.02)

    lightning.seed_everything(0)
    callbacks = [ModelCheckpoint(folder / name, every_n_train_steps=2)]
    callbacks += [
        LightningCallback(bank, devices="cpu" if "watched" in name else "trainer", run_id=runs[name], wait=False)
    ] * scored
    options = {"accelerator": "cpu", "devices": 2, "default_root_dir": folder / name, "logger": False}
    options["strategy"] = ModelParallelStrategy(2, 1) if "watched" in name else "ddp"
    trainer = lightning.Trainer(max_steps=STEPS, callbacks=callbacks, **options)
    trainer.fit(module := Module(), torch.utils.data.DataLoader(TEXTS, batch_size=2))
    state = whole(module.model)
    if not dist.get_rank():
        module.model.save_pretrained(folder / name / f"checkpoint-{STEPS}", state_dict=state)
    return outcome(module.model)


def with_fsdp(name, scored):
    shard(model := new_model("lora" in name), init_device_mesh("cpu", (2,)))
    optimizer = torch.optim.AdamW([one for one in model.parameters() if one.requires_grad], lr=0.02)
    random.seed(0), np.random.seed(0)  # noqa: NPY002
    scorer = scored and tinyops.Scorer(folder / name, bank, runs[name], model=model, tokenizer=tokenizer, every=2)
    for step in range(1, STEPS + 1):
        batch = TEXTS[2 * step + dist.get_rank()]["input_ids"][None]
        model(batch, labels=batch).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if scorer:
            with_faults(step if "faults" in name else None, lambda step=step: scorer.after_step(step))
    ending = outcome(model)
    if scorer:
        scorer.close(wait=False)
        dcp.save({"model": get_model_state_dict(model)}, checkpoint_id=folder / name / f"checkpoint-{STEPS}")
    return ending


def with_faults(step, score):
    """Have rank 1 run out of memory as it makes room for the weights at step 2, and as it generates at step 4."""
    owner, name = {2: (Twin, "_whole"), 4: (InMemoryEngine, "generate")}.get(step, (None, None))
    if not (owner and dist.get_rank()):
        return score()
    working = getattr(owner, name)
    setattr(owner, name, lambda *_: torch.empty(2**60, dtype=torch.uint8))
    try:
        return score()
    finally:
        setattr(owner, name, working)


dist.init_process_group("gloo")
asked = []
InMemoryEngine.log_likelihoods = lambda self, requests, run=InMemoryEngine.log_likelihoods: (
    asked.extend(requests) or run(self, requests)
)
jobs = {"ddp": with_ddp, "fsdp": with_fsdp, "lightning": with_lightning}
found = {name: [jobs[name.partition("-")[0]](name, scored) for scored in (False, True)] for name in runs}
(folder / f"rank-{dist.get_rank()}.json").write_text(
    json.dumps({"jobs": found, "requests": len(asked), "ray": ray.is_initialized()})
)
dist.destroy_process_group()
