"""A model in training is scored through a twin: modules of its own around the same weights.

The trained model is never called or changed, so its dropout, gradients, compiled graphs, attention and FSDP state stay
as they are. The twin is also what `save_pretrained` would have written, without the wrappers that training adds.
"""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
import xxhash
from torch.distributed.fsdp import FSDPModule, FullyShardedDataParallel
from torch.distributed.tensor import DTensor, Replicate, Shard
from torch.nn import Module, Parameter
from transformers import GenerationMixin, PreTrainedConfig, PreTrainedModel
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from tinyops.checkpoints.adapters import check_supported
from tinyops.errors import InputError

WAY_THAT_WORKS = 'Give `devices` spare GPUs or "cpu", or give `ray_address`, so that the saved checkpoints are scored'
_WRAPPED = ("_orig_mod", "_checkpoint_wrapped_module")
"""Where `torch.compile` and activation checkpointing keep the module that they wrap."""
_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def language_model(module: Module) -> Any:
    """Return the transformers model within any wrappers. Of several, it is the one that is being trained."""
    if not (found := list(_language_models(module))):
        raise InputError(f"{type(module).__name__} holds no transformers language model that can generate text.")
    signs = {model: (any(one.requires_grad for one in model.parameters()), model.training) for model in found}
    first, *others = (model for model in signs if signs[model] == max(signs.values()))
    if others:
        raise InputError(f"{type(module).__name__} holds several models that can learn. Give one as `model`.")
    return first


def _language_models(module: Module) -> Iterator[Module]:
    if isinstance(module, PreTrainedModel) and isinstance(module, GenerationMixin):
        yield module
    else:
        for child in module.children():
            yield from _language_models(child)


def adapter_configs(module: Module) -> list[Any]:
    """Return the configurations of the model's PEFT adapters."""
    owners = (vars(part).get("peft_config") or vars(part).get("_peft_config") for part in module.modules())
    return list(next(filter(None, owners), {}).values())


def is_sharded(module: Module) -> bool:
    """Say whether the model's weights are spread over the ranks, so that it may be saved as shards."""
    is_wrapped = any(isinstance(part, FullyShardedDataParallel) for part in module.modules())
    return is_wrapped or any(isinstance(parameter, DTensor) for parameter in module.parameters())


def check_can_twin(module: Module) -> None:
    """Refuse a model whose weights cannot be brought together here, or that is more than its weights."""
    model = language_model(module)
    for config in adapter_configs(module):
        check_supported(type(model).__name__, config.to_dict())
    if cause := next(_obstacles(module, model), None):
        raise InputError(f"A model under {cause} cannot be scored in the trainer. {WAY_THAT_WORKS}.")


def _obstacles(module: Module, model: Module) -> Iterator[str]:
    parameters = list(model.parameters())
    if any(hasattr(parameter, "ds_id") for parameter in parameters):
        yield "DeepSpeed's ZeRO-3"
    if any(isinstance(part, FullyShardedDataParallel) for part in module.modules()):
        yield "the first FSDP (FSDP2 works)"
    if spread := [parameter for parameter in parameters if isinstance(parameter, DTensor)]:
        has_fsdp = any(isinstance(part, FSDPModule) for part in module.modules())
        kinds = ([type(one) for one in parameter.placements if type(one) is not Replicate] for parameter in spread)
        if not has_fsdp or any(one not in ([], [Shard]) for one in kinds):
            yield "tensor or expert parallelism"
    if any(str(getattr(one, "__module__", "")).startswith("deepspeed") for one in ALL_ATTENTION_FUNCTIONS.values()):
        yield "DeepSpeed's sequence parallelism"
    if len(devices := set(map(_device, parameters))) > 1 or torch.device("meta") in devices:
        yield "a device map or offloading"


@dataclass(frozen=True)
class _Gathering:
    """The room for a sharded tensor, as [shards, rows of a shard, ...], with this rank's shard in its place."""

    room: torch.Tensor
    group: Any

    def run(self) -> None:
        dist.all_gather_into_tensor(self.room.flatten(0, 1), self.room[self.group.rank()], self.group)


class Twin:
    """A twin shares the weights that are whole and in its dtype, and has copies of the others.

    Making one takes all the memory that it needs, and talks to no other rank. So ranks can agree that each has
    succeeded before they `gather`, where one that dropped out would leave the others waiting.
    """

    @torch.no_grad()
    def __init__(self, module: Module, dtype: torch.dtype) -> None:
        original = language_model(module)
        self._gatherings: list[_Gathering] = []
        self._copies: dict[int, Any] = {}
        self._device = _device(next(original.parameters()))
        self._dtype = None if getattr(original, "is_quantized", False) else dtype
        # Loading keeps these in float32 too.
        self._exact = ("lora_", *(getattr(original, "_keep_in_fp32_modules_strict", None) or ()))
        self.model = model = self._module(original, "").eval()
        for part in model.modules():
            # Casting a whole model rounds its rotary frequencies, which are not saved, so loading computes them anew.
            if getattr(part, "original_inv_freq", torch.empty(0)).element_size() < 4:
                model._init_weights(part.float())
        for config in (one for one in self._copies.values() if isinstance(one, PreTrainedConfig)):
            config.output_attentions = config.output_hidden_states = config.output_router_logits = False
        if "flash" in str(model.config._attn_implementation):  # it takes no mask, and a token tree needs one
            model.set_attn_implementation("sdpa")

    @torch.no_grad()
    def gather(self) -> None:
        """Fetch the other ranks' shards. Every rank must call it."""
        for gathering in self._gatherings:
            gathering.run()

    @torch.no_grad()
    def fingerprint(self) -> str:
        """Return a hash of the weights. It is taken of their rows' checksums, so that they need not leave the GPU."""
        digest = xxhash.xxh3_64()
        for parameter in self.model.parameters():
            integers = _INTEGERS[parameter.element_size()]
            digest.update(parameter.data.view(integers).sum(-1, dtype=integers).cpu().numpy().tobytes())
        return digest.hexdigest()

    def _module(self, module: Any, path: str) -> Any:
        if inner := next((module._modules[name] for name in _WRAPPED if name in module._modules), None):
            return self._module(inner, path)
        if id(module) in self._copies:
            return self._copies[id(module)]
        kind = next(kind for kind in type(module).__mro__ if not issubclass(kind, FSDPModule))
        twin: Any = object.__new__(kind)
        self._copies[id(module)] = twin
        for name, value in vars(module).items():
            if isinstance(value, PreTrainedConfig):
                vars(twin)[name] = copy.deepcopy(value, self._copies)
            elif name in ("_forward_hooks", "_forward_pre_hooks"):
                vars(twin)[name] = type(value)((key, hook) for key, hook in value.items() if _is_built_in(hook, kind))
            elif not (callable(value) and hasattr(kind, name)):  # a patched method would call the original module
                vars(twin)[name] = copy.copy(value) if isinstance(value, dict | list | set) else value
        for name, child in module._modules.items():
            twin._modules[name] = None if child is None else self._module(child, f"{path}.{name}")
        for name, parameter in module._parameters.items():
            if parameter is not None and id(parameter) not in self._copies:
                self._copies[id(parameter)] = self._parameter(parameter, f"{path}.{name}")
            twin._parameters[name] = self._copies.get(id(parameter))
        for name, buffer in module._buffers.items():
            twin._buffers[name] = None if buffer is None else buffer.to(self._device, copy=bool(self._dtype))
        return twin

    def _parameter(self, parameter: torch.Tensor, path: str) -> torch.Tensor:
        dtype = parameter.dtype
        if self._dtype and parameter.is_floating_point():
            dtype = torch.float32 if any(mark in path for mark in self._exact) else self._dtype
        if isinstance(parameter, DTensor):
            return Parameter(self._whole(parameter, dtype), requires_grad=False)
        return parameter if dtype == parameter.dtype else Parameter(parameter.to(dtype), requires_grad=False)

    def _whole(self, tensor: DTensor, dtype: torch.dtype) -> torch.Tensor:
        """Return the tensor in full size. The other ranks' parts of it are filled in by `gather`."""
        for axis, placement in enumerate(tensor.placements):
            if isinstance(placement, Shard):
                group, size = tensor.device_mesh.get_group(axis), tensor.shape[placement.dim]
                own = tensor.to_local().movedim(placement.dim, 0)
                shape = (group.size(), -(-size // group.size()), *own.shape[1:])
                room = torch.empty(shape, dtype=dtype, device=self._device)
                room[group.rank(), : len(own)] = own
                self._gatherings.append(_Gathering(room, group))
                return room.flatten(0, 1)[:size].movedim(0, placement.dim)
        return tensor.to_local().to(self._device, dtype)


def _device(parameter: torch.Tensor) -> torch.device:
    """Return where a parameter is computed with. FSDP may keep its shards on the CPU in between."""
    if isinstance(parameter, DTensor):
        return torch.empty(0, device=parameter.device_mesh.device_type).device  # with this rank's index
    return parameter.device


def _is_built_in(hook: Callable[..., Any], module_class: type) -> bool:
    """Say whether loading a checkpoint would add the hook too. Others may keep statistics, or talk to other ranks."""
    home = str(getattr(getattr(hook, "func", hook), "__module__", ""))
    return home.startswith("torch.nn.") or home == module_class.__module__
