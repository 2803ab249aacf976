"""Two ranks train tiny models under FSDP2 for a step, and save each as shards and, for comparison, as a plain model."""

import copy
import sys
from functools import partial
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from accelerate import Accelerator, FullyShardedDataParallelPlugin
from accelerate.utils import save_fsdp_model, save_fsdp_optimizer
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_model_state_dict, get_state_dict
from torch.distributed.fsdp import fully_shard
from transformers import AutoModelForCausalLM

from tests.checkpoints.saves import trained_adapter
from tests.models import save_tiny


def with_dcp(nest, model, optimiser, folder):
    dcp.save(nest(*get_state_dict(model, optimiser)), checkpoint_id=folder)


def with_wrappers(model, _, folder):
    for number, layer in enumerate(model.model.layers):
        model.model.layers[number] = checkpoint_wrapper(layer)
    state = {f"_orig_mod.module.{name}": tensor for name, tensor in model.named_parameters()}
    assert any("_checkpoint_wrapped_module" in name for name in state)
    dcp.save({"model": state}, checkpoint_id=folder)


def with_accelerate(model, optimiser, folder):
    """Make the two calls by which accelerate's `save_state` and the Trainer save under FSDP."""
    plugin = FullyShardedDataParallelPlugin(fsdp_version=2, state_dict_type="SHARDED_STATE_DICT")
    save_fsdp_model(plugin, accelerator, model, folder, adapter_only=True)
    save_fsdp_optimizer(plugin, accelerator, optimiser, model, folder)


def grown(model):
    model.resize_token_embeddings(403, mean_resizing=False)  # which two ranks cannot split evenly
    return model


as_usual = partial(with_dcp, lambda model, optimiser: {"model": model, "optimizer": optimiser, "step": 1})
as_app = partial(with_dcp, lambda model, optimiser: {"app": {"model": model, "optim": optimiser}})
as_titan = partial(with_dcp, lambda model, optimiser: model | {"optimizer": optimiser, "step": torch.tensor(1)})
UNTIED = {"tie_word_embeddings": False}
EXPERTS = {"kind": "mixtral", "num_key_value_heads": 1, "num_local_experts": 4}
CASES = {  # the base, what is done to it before training, and the way to save
    "usual": ({}, None, as_usual),
    "app": (UNTIED, None, as_app),
    "titan": ({}, None, as_titan),
    "wrapped": ({}, None, with_wrappers),
    "accelerate": ({}, None, with_accelerate),
    "grown": ({}, grown, as_usual),
    "experts": (EXPERTS, None, with_accelerate),
    "lora": (UNTIED, trained_adapter, as_usual),
    "lora-alone": (UNTIED, trained_adapter, with_accelerate),
}


def run(folder, base, prepare, save):
    if is_first := dist.get_rank() == 0:
        save_tiny(folder / "base", **base)
    dist.barrier()
    torch.manual_seed(1)
    model = (prepare or (lambda model: model))(AutoModelForCausalLM.from_pretrained(folder / "base"))
    plain = copy.deepcopy(model)
    for module in (*(module for module in model.modules() if "DecoderLayer" in type(module).__name__), model):
        fully_shard(module, mesh=mesh)
    optimiser = torch.optim.AdamW([parameter for parameter in model.parameters() if parameter.requires_grad], lr=0.02)
    tokens = torch.randint(400, (2, 16))
    model(input_ids=tokens, labels=tokens).loss.backward()
    optimiser.step()
    plain.load_state_dict(get_model_state_dict(model, options=StateDictOptions(full_state_dict=True)))
    save(model, optimiser, folder / "checkpoint-1")
    if is_first:
        plain.save_pretrained(folder / "plain")


if __name__ == "__main__":
    accelerator = Accelerator(cpu=True)
    mesh = dist.init_device_mesh("cpu", (dist.get_world_size(),))
    for name, case in CASES.items():
        run(Path(sys.argv[1], name), *case)
    dist.destroy_process_group()
