"""These functions have vLLM serve a plain LoRA on top of its base."""

import re
from typing import Any

from tinyops.checkpoints.adapters import bare_name
from tinyops.checkpoints.checkpoint import Checkpoint
from tinyops.checkpoints.files import ADAPTER_CONFIG, read_json, tensor_shapes
from tinyops.engines.pretrained import adapter_for
from tinyops.errors import CheckpointError

_LORA_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)
"""The values that vLLM allows for `max_lora_rank`."""
_OTHER_MODALITIES = re.compile(r"visual|vision|audio|projector|connector")


def served_weights(checkpoint: Checkpoint) -> Checkpoint:
    """Return the base of a plain LoRA. Any other adapter is merged, and served as a model of its own."""
    return checkpoint if checkpoint.alters_base else checkpoint.model


def adapter_rank(checkpoint: Checkpoint) -> int:
    """Return the highest rank in an adapter that goes on top of its base, or 0 if there is none."""
    config = {} if served_weights(checkpoint) is checkpoint else read_json(checkpoint.folder / ADAPTER_CONFIG)
    return max([config.get("r", 0), *(config.get("rank_pattern") or {}).values()])


def adapter_options(checkpoint: Checkpoint) -> dict[str, Any]:
    """Return the options without which vLLM cannot take the checkpoint's adapter."""
    if not (rank := adapter_rank(checkpoint)):
        return {}
    return {
        "enable_lora": True,
        "max_lora_rank": next((allowed for allowed in _LORA_RANKS if allowed >= rank), rank),
        # Adapters of fused experts name `target_parameters`, and so are merged. One that comes here has a pair of
        # matrices for each expert, which vLLM reads on a model with fused experts only with this (`config/lora.py`).
        "enable_mixed_moe_lora_format": True,
    }


def add_adapter(llm: Any, checkpoint: Checkpoint, number: int) -> Any:
    """Load the adapter into the engine under a number that no other has had, and return the request that uses it."""
    from vllm.lora.request import LoRARequest

    modules = {name.rpartition(".")[0] for name in tensor_shapes(checkpoint.model.save.shards)}
    # vLLM refuses an adapter that names modules of the towers that `language_model_only` leaves out.
    modules = {module for module in modules if not _OTHER_MODALITIES.search(module)}
    with adapter_for(modules, checkpoint) as (folder, names):
        _check_layers_exist(checkpoint, names, modules)
        request = LoRARequest(checkpoint.fingerprint, number, str(folder))
        llm.llm_engine.add_lora(request)
    return request


def remove_adapter(llm: Any, request: Any) -> None:
    """Take the adapter that `add_adapter` returned the request for out of the engine."""
    llm.llm_engine.remove_lora(request.lora_int_id)


def _check_layers_exist(adapter: Checkpoint, tensors: set[str], modules: set[str]) -> None:
    """Refuse an adapter of layers that the model lacks, which vLLM would pass over."""

    def layer(name: str) -> str:
        return re.sub(r"(\.\d+)\..*", r"\1", bare_name(name))

    present = set(map(layer, modules))
    if absent := sorted(name for name in tensors if present and layer(name) not in {*present, bare_name(name)}):
        raise CheckpointError(
            f"The adapter {adapter.name} does not match its base model at tensors such as {absent[0]}. "
            "Check base_model_name_or_path in its config."
        )
