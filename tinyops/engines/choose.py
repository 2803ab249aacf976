"""Which engine and dtype `auto` means on this machine."""

import time
from importlib.util import find_spec

import torch

from tinyops.engines.engine import GPU_MEMORY_SHARE, Engine
from tinyops.errors import ClusterError, EngineError
from tinyops.scratch import Scratch
from tinyops.settings import Settings


def resolve_auto(settings: Settings) -> Settings:
    if settings.engine == "served":  # its dtype is the server's affair
        return settings
    has_gpu, has_vllm = torch.cuda.is_available(), find_spec("vllm") is not None
    if settings.engine == "vllm" and not has_vllm:
        raise EngineError('vLLM is not installed. Run `pip install ".[vllm]"`, or use --engine transformers.')
    best = {
        "engine": "vllm" if has_gpu and has_vllm else "transformers",
        "dtype": "bfloat16" if has_gpu and torch.cuda.is_bf16_supported(including_emulation=False) else "float32",
    }
    return settings.model_copy(
        update={name: value for name, value in best.items() if getattr(settings, name) == "auto"}
    )


def default_batch_size(settings: Settings) -> int:
    """Items per call of an engine. vLLM schedules within its own memory, so on a GPU it gets all it can use."""
    return 1024 if settings.engine == "vllm" and torch.cuda.is_available() else 64


def describe_devices() -> str:
    """Name the GPUs that this process can use, or else the CPU."""
    return ", ".join(map(torch.cuda.get_device_name, range(torch.cuda.device_count()))) or "the CPU"


def check_gpus_are_free() -> None:
    """Ray does not know of a trainer that it did not start. A worker that has just ended takes a moment to let go."""
    for _ in range(10):
        memories = map(torch.cuda.mem_get_info, range(torch.cuda.device_count()))
        if all(free >= GPU_MEMORY_SHARE * total for free, total in memories):
            return
        time.sleep(1)
    raise ClusterError(
        "Another process, perhaps the trainer, uses this worker's GPU. Name spare GPUs in CUDA_VISIBLE_DEVICES, "
        "or share one on purpose with a gpus_per_worker under 1."
    )


def make_engine(settings: Settings, gpu_share: float, scratch: Scratch | None = None) -> Engine:
    if gpu_share >= 1:
        check_gpus_are_free()
    if settings.engine == "vllm":
        from tinyops.engines.vllm_engine import VllmEngine

        return VllmEngine(settings, gpu_share, scratch or Scratch(settings.new_scratch_path()))
    if settings.engine == "served":
        from tinyops.engines.served_engine import ServedEngine

        return ServedEngine(settings)
    from tinyops.engines.transformers_engine import TransformersEngine

    return TransformersEngine(settings)
