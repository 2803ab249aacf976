"""This module chooses the environment and the arguments with which vLLM starts."""

import inspect
import math
from collections.abc import Mapping, Sequence
from dataclasses import fields
from difflib import get_close_matches
from typing import Any

from tinyops.checkpoints.adapters import read_tensors
from tinyops.checkpoints.checkpoint import Checkpoint
from tinyops.engines.engine import GPU_MEMORY_SHARE
from tinyops.errors import InputError, OutOfMemoryError
from tinyops.settings import Settings

ENVIRONMENT = {
    # The engine runs inside the worker, on one machine, so that it ends with it and frees its GPUs.
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    "VLLM_LOGGING_LEVEL": "WARNING",
    "VLLM_LOGGING_STREAM": "ext://sys.stderr",  # the log that errors quote
    # FlashInfer's sampler compiles its kernel with nvcc during warm-up (`v1/sample/ops/topk_topp_sampler.py`).
    "VLLM_USE_FLASHINFER_SAMPLER": "0",
}
CPU_ENVIRONMENT = {
    "VLLM_TARGET_DEVICE": "cpu",
    "VLLM_CPU_KVCACHE_SPACE": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "TORCHDYNAMO_DISABLE": "1",  # compiling would take longer than it saves
}
DEFAULT_OPTIONS = {
    # The model's path is in the key of the compile cache (`ModelConfig.compute_hash`), so each cold start on a new
    # checkpoint would compile again and leave a folder behind. Eager mode also captures no CUDA graphs, which hybrid
    # models refuse when they have less than a block of cache for each sequence (`config/compilation.py`).
    "enforce_eager": True,
    # These hold the 125 items of each of four scenarios. On an H100 vLLM would set memory aside for 1,024 sequences
    # and 16,384 tokens a step (`EngineArgs.get_batch_defaults`), which a large model needs for its cache.
    "max_num_seqs": 512,
    "max_num_batched_tokens": 8192,
    "enable_prefix_caching": True,
    "distributed_executor_backend": "uni",
}
SHARED_GPU_CACHE_SHARE = 0.5
"""The cache's part of what the weights leave of a worker's share of a GPU. The rest is for activations and logits."""
_CPU_BLOCK_SIZE = 32  # its attention kernels work on multiples of this
_CAPACITY_OPTIONS = {
    *("gpu_memory_utilization", "kv_cache_memory_bytes", "max_num_seqs", "max_num_batched_tokens", "cpu_offload_gb"),
    *("enforce_eager", "distributed_executor_backend", "disable_custom_all_reduce", "disable_log_stats"),
}
"""They change answers by no more than the make-up of a batch does. Any other option is taken to change them."""


def start_options(
    settings: Settings, weights: Checkpoint, needed: Mapping[str, Any], gpu_bytes: Sequence[int], gpu_share: float
) -> dict[str, Any]:
    """Return the arguments of `vllm.LLM`: the defaults, those `needed` by the checkpoint, and then the user's.

    `gpu_bytes` is the memory of each of the worker's GPUs, and `gpu_share` is how many GPUs it was given.
    """
    options: dict[str, Any] = DEFAULT_OPTIONS | {
        "dtype": settings.dtype,
        "trust_remote_code": settings.trust_remote_code,
        "generation_config": "vllm",  # not the checkpoint's, which may turn sampling on
    }
    if not gpu_bytes:
        options["block_size"] = _CPU_BLOCK_SIZE
    else:
        options["gpu_memory_utilization"] = GPU_MEMORY_SHARE * min(1, gpu_share or 1)
    if len(gpu_bytes) > 1:
        options |= {"tensor_parallel_size": len(gpu_bytes), "distributed_executor_backend": "mp"}
    options |= needed
    for name, value in settings.vllm_options.items():
        own = options.get(name)
        options[name] = own | value if isinstance(own, dict) and isinstance(value, dict) else value
    if gpu_bytes and 0 < gpu_share < 1 and "kv_cache_memory_bytes" not in options:
        # vLLM sizes its cache by how the whole GPU's free memory changes during its start, so it would count what a
        # neighbour takes or frees meanwhile. Given a size, it measures nothing (`Worker.determine_available_memory`).
        options["kv_cache_memory_bytes"] = _cache_bytes(weights, options, gpu_bytes[0])
    return options


def check_option_names(options: Mapping[str, Any]) -> None:
    """Refuse an option that the installed vLLM does not have, before any weights are loaded."""
    from vllm import LLM, EngineArgs

    known = {*(field.name for field in fields(EngineArgs)), *inspect.signature(LLM).parameters} - {"kwargs"}
    for name in sorted(options.keys() - known):
        hint = "".join(f" Did you mean {close}?" for close in get_close_matches(name, known, n=1))
        raise InputError(f"vllm_options: vLLM has no option {name}.{hint}")


def options_that_change_answers(settings: Settings) -> dict[str, Any]:
    """Return those of the user's options under which a cached reply must have been given."""
    return {name: value for name, value in settings.vllm_options.items() if name not in _CAPACITY_OPTIONS}


def _cache_bytes(weights: Checkpoint, options: Mapping[str, Any], gpu_bytes: int) -> int:
    import torch

    budget = gpu_bytes * options["gpu_memory_utilization"]
    float_bytes = 1 if options.get("quantization") else getattr(torch, options["dtype"]).itemsize
    weight_bytes = sum(
        # Tensors that were saved quantised keep their type.
        tensor.numel() * (float_bytes if tensor.is_floating_point() and tensor.itemsize > 1 else tensor.itemsize)
        for tensor in read_tensors(weights.model.save.shards).values()
    )
    if weight_bytes >= budget:
        raise OutOfMemoryError(
            f"The weights of {weights.name} take {weight_bytes / 1e9:.1f} GB, and the worker's share of its GPU is "
            f"{budget / 1e9:.1f} GB. Raise gpus_per_worker."
        )
    return math.floor((budget - weight_bytes) * SHARED_GPU_CACHE_SHARE)
