"""These functions tell from a PEFT adapter's configuration and tensors what it does to its base model."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tinyops.checkpoints.files import tensor_shapes
from tinyops.errors import CheckpointError

if TYPE_CHECKING:
    import torch

# The options of a plain LoRA, which adds a product of two matrices to some layers and changes nothing else.
_PLAIN_OPTIONS = {
    *("peft_type", "peft_version", "task_type", "auto_mapping", "inference_mode", "runtime_config", "megatron_core"),
    *("base_model_name_or_path", "revision", "target_modules", "exclude_modules", "fan_in_fan_out", "lora_dropout"),
    *("r", "lora_alpha", "use_rslora", "rank_pattern", "alpha_pattern", "layers_to_transform", "layers_pattern"),
    *("qalora_group_size", "eva_config"),
}
_PLAIN_VALUES = {"bias": ("none",), "init_lora_weights": (True, "gaussian", "eva", "orthogonal")}
_LORA_MATRIX = re.compile(r"\.lora_(?:embedding_)?[AB](?:\.weight)?$")
_VOCABULARY_MATRIX = re.compile(r"\.(embed_tokens|embed_in|embed_out|wte|word_embeddings|lm_head)\.(\w+\.)*weight$")
_WRAPPERS = {"base_model", "model", "language_model", "transformer", "base_layer"}
_LEAST_ROUNDING = 1e-5


def check_supported(name: str, config: Mapping[str, Any]) -> None:
    """Refuse an adapter that cannot be applied as it was in training."""
    if config.get("lora_alpha") == 0:
        raise CheckpointError(
            f"The adapter of {name} has a lora_alpha of 0, as verl's merger leaves it, so it would change nothing. "
            "Put the value that it was trained with in its adapter_config.json."
        )
    if config.get("num_virtual_tokens") or config.get("alora_invocation_tokens"):
        raise CheckpointError(f"The adapter of {name} acts on the prompt's tokens, which no engine here supports.")


def adapter_shapes(weights: Path) -> dict[str, list[int]]:
    """Return the shape of each tensor in an adapter's file, which may be a pickle that the user trusts."""
    if weights.suffix == ".safetensors":
        return tensor_shapes([weights])
    return {name: list(tensor.shape) for name, tensor in read_tensors([weights]).items()}


def is_plain_lora(config: Mapping[str, Any], shapes: Mapping[str, Sequence[int]]) -> bool:
    """Say whether the adapter leaves its base as it is. An option that is not known here counts as changing it."""
    options = {name: value for name, value in config.items() if value and name not in _PLAIN_OPTIONS}
    return (
        config.get("peft_type") == "LORA"
        and all(value in _PLAIN_VALUES.get(name, ()) for name, value in options.items())
        and all(map(_LORA_MATRIX.search, shapes))
    )


def vocabulary_matrices(shapes: Mapping[str, Sequence[int]]) -> dict[str, int]:
    """Return the number of tokens in each whole embedding or output layer that an adapter saves, by layer."""
    found = ((_VOCABULARY_MATRIX.search(name), shape) for name, shape in shapes.items() if ".lora_" not in name)
    return {match[1]: shape[0] for match, shape in found if match}


def bare_name(name: str) -> str:
    """Return a tensor's or module's name without the wrappers that PEFT and multimodal models put around it."""
    return ".".join(part for part in name.split(".") if part not in _WRAPPERS)


def read_tensors(shards: Sequence[Path]) -> dict[str, torch.Tensor]:
    """Return the tensors of these files, mapped into memory."""
    import torch
    from safetensors.torch import load_file

    tensors: dict[str, torch.Tensor] = {}
    for shard in shards:
        is_pickle = shard.suffix != ".safetensors"
        tensors |= torch.load(shard, "cpu", weights_only=True, mmap=True) if is_pickle else load_file(shard)
    return tensors


def was_trained(adapter: Sequence[Path]) -> bool:
    """Say whether a LoRA has had an update. Its B matrices start at zero, so until then it changes nothing."""
    return any(tensor.any() for name, tensor in read_tensors(adapter).items() if "lora_B" in name)


def is_base_or_merged(
    weights: Sequence[Path], base: Sequence[Path], adapter: Sequence[Path], config: Mapping[str, Any]
) -> bool:
    """Say whether `weights` are those of `base`, with or without the adapter merged in, up to rounding."""
    import torch

    own, original, lora = (
        {bare_name(name): tensor for name, tensor in read_tensors(shards).items()}
        for shards in (weights, base, adapter)
    )
    comparable = [name for name in own if name in original and name not in lora and own[name].is_floating_point()]
    for name in comparable:
        if own[name].shape != original[name].shape:
            return False
        rounding = max(_LEAST_ROUNDING, *(torch.finfo(some[name].dtype).eps for some in (own, original)))
        tensor, module = own[name].float(), name.removesuffix(".weight")
        updates = [torch.zeros(())]
        if (first := lora.get(f"{module}.lora_A.weight")) is not None:
            update = _scale(config, module, len(first)) * lora[f"{module}.lora_B.weight"].float() @ first.float()
            updates.append(update.T if config.get("fan_in_fan_out") or update.shape != tensor.shape else update)
        change = tensor - original[name].float()
        if not any(((change - x).abs() <= rounding * (tensor.abs() + x.abs().max()) + 1e-7).all() for x in updates):
            return False
    return bool(comparable)


def _scale(config: Mapping[str, Any], module: str, rank: int) -> float:
    """Return the factor by which PEFT multiplies a module's LoRA."""
    patterns = (config.get("alpha_pattern") or {}).items()
    alphas = (alpha for pattern, alpha in patterns if re.search(rf"(^|\.){bare_name(pattern)}$", module))
    return float(next(alphas, config.get("lora_alpha", rank)) / (rank**0.5 if config.get("use_rslora") else rank))
