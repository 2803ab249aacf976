"""These functions inspect the devices that this process can use."""

import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
import torch

from tinyops.engines.engine import GPU_MEMORY_SHARE
from tinyops.errors import ClusterError

CACHE_SHARE = 0.5
"""The share of the free memory that decoding may fill with keys and values."""
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def describe_devices() -> str:
    """Name the GPUs that this process can use, or else the CPU."""
    return ", ".join(map(torch.cuda.get_device_name, range(torch.cuda.device_count()))) or "the CPU"


def check_gpus_are_free() -> None:
    """Raise if another process holds memory on this worker's GPUs, as a trainer that Ray did not start may."""
    for _ in range(10):  # a worker that has just ended takes a moment to let go
        memories = map(torch.cuda.mem_get_info, range(torch.cuda.device_count()))
        if all(free >= GPU_MEMORY_SHARE * total for free, total in memories):
            return
        time.sleep(1)
    raise ClusterError(
        "Another process, perhaps the trainer, uses this worker's GPU. Name spare GPUs in CUDA_VISIBLE_DEVICES, "
        "or share one on purpose with a gpus_per_worker under 1."
    )


def room_for_tokens(model: Any) -> int:
    """Return how many tokens' keys and values a transformers model may hold, in the memory that is free now."""
    config = model.config.get_text_config()
    token_bytes = model.dtype.itemsize * sum(map(_numbers_per_token, _layer_configs(config)))
    gpus = {weights.device for weights in model.parameters() if weights.is_cuda}
    free = len(gpus) * min(map(_free_bytes, gpus)) if gpus else _free_host_bytes()
    return int(CACHE_SHARE * free / token_bytes)


def _layer_configs(config: Any) -> list[Any]:
    own = getattr(config, "per_layer_config", None)
    return [own[layer] if own else config for layer in range(config.num_hidden_layers)]


def _numbers_per_token(layer: Any) -> int:
    heads = getattr(layer, "num_key_value_heads", None) or layer.num_attention_heads
    size = getattr(layer, "qk_head_dim", None) or getattr(layer, "head_dim", None)
    return 2 * heads * (size or layer.hidden_size // layer.num_attention_heads)


def _free_host_bytes() -> int:
    """Return the host's free memory, or in a container what this process leaves of its limit."""
    free = psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # there is no container, or it has no limit
        return min(free, int(_CONTAINER_LIMIT.read_text()) - psutil.Process().memory_info().rss)
    return free


def _free_bytes(gpu: torch.device) -> int:
    """Return a GPU's free memory, with what torch holds idle, as it does between a trainer's steps."""
    return torch.cuda.mem_get_info(gpu)[0] + torch.cuda.memory_reserved(gpu) - torch.cuda.memory_allocated(gpu)
