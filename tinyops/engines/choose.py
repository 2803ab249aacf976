"""Which engine and dtype `auto` means on this machine."""

from importlib.util import find_spec

import torch

from tinyops.engines.engine import Engine
from tinyops.errors import EngineError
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


def make_engine(settings: Settings, gpu_share: float) -> Engine:
    if settings.engine == "vllm":
        from tinyops.engines.vllm_engine import VllmEngine

        return VllmEngine(settings, gpu_share)
    if settings.engine == "served":
        from tinyops.engines.served_engine import ServedEngine

        return ServedEngine(settings)
    from tinyops.engines.transformers_engine import TransformersEngine

    return TransformersEngine(settings)
