"""This module lists the engines, with what each can do and how it is made. Importing it does not import torch.

To add an engine, write a `CheckpointEngine`, give it an entry in `ENGINES`, and name it in `settings.EngineName`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from pkgutil import resolve_name
from typing import Any

from tinyops.engines.engine import CheckpointEngine
from tinyops.engines.vllm_options import options_that_change_answers
from tinyops.errors import EngineError
from tinyops.scratch import Scratch
from tinyops.settings import Settings

BATCH_SIZE = 64
"""How many items with choices go into one call of an engine, unless the user or the engine's traits say otherwise."""
STREAM_SIZE = 4096
"""The same for generation. An engine takes from these what fits in its memory, and more as outputs finish."""
OUTPUTS_AT_ONCE_ON_CPU, OUTPUTS_AT_ONCE_ON_GPU = 128, 256
"""How many outputs are worth asking for at once, where fewer might do, since each call waits for its longest."""
REFERENCE_ENGINE = "transformers"
"""The engine that runs anywhere, and that the others are checked against."""


@dataclass(frozen=True)
class EngineTraits:
    """The traits of an engine are all that other modules need to know of it before it is made."""

    class_name: str
    """The class, as `module:name`. It is called with the settings, the worker's share of GPUs and a `Scratch`."""
    package: str | None = None
    """The library whose release a cached reply must come from."""
    loads_weights: bool = True
    """False if the model runs elsewhere, so that it needs no device here and its weights cannot be inspected."""
    gpu_batch_size: int = BATCH_SIZE
    options: Callable[[Settings], dict[str, Any]] = lambda settings: {}
    """Returns those of the user's options for this engine that can change an answer."""


ENGINES = {
    "transformers": EngineTraits("tinyops.engines.transformers_engine:TransformersEngine", package="transformers"),
    "vllm": EngineTraits(
        "tinyops.engines.vllm_engine:VllmEngine",
        package="vllm",
        gpu_batch_size=1024,  # it schedules within its own memory, so it gets all that it can use
        options=options_that_change_answers,
    ),
    "served": EngineTraits("tinyops.engines.served_engine:ServedEngine", loads_weights=False),
}


def engine_traits(settings: Settings) -> EngineTraits:
    """Return the traits of the chosen engine. Until a worker resolves `auto`, it has the reference engine's."""
    return ENGINES[REFERENCE_ENGINE if settings.engine == "auto" else settings.engine]


def resolve_auto(settings: Settings) -> Settings:
    """Return the settings with an engine or dtype of `auto` replaced by the best that this machine has."""
    import torch

    if not engine_traits(settings).loads_weights:  # whoever runs the model chooses its dtype
        return settings
    has_gpu, has_vllm = torch.cuda.is_available(), find_spec("vllm") is not None
    if settings.engine == "vllm" and not has_vllm:
        raise EngineError('vLLM is not installed. Run `pip install ".[vllm]"`, or use --engine transformers.')
    best = {
        "engine": "vllm" if has_gpu and has_vllm else REFERENCE_ENGINE,
        "dtype": "bfloat16" if has_gpu and torch.cuda.is_bf16_supported(including_emulation=False) else "float32",
    }
    resolved = {name: value for name, value in best.items() if getattr(settings, name) == "auto"}
    return settings.model_copy(update=resolved)


def outputs_at_once(settings: Settings, has_gpu: bool) -> int:
    """Return how many long outputs a sequential test should ask the chosen engine for at once."""
    if not engine_traits(settings).loads_weights:
        return settings.served_concurrency
    return min(OUTPUTS_AT_ONCE_ON_GPU if has_gpu else OUTPUTS_AT_ONCE_ON_CPU, settings.batch_size or STREAM_SIZE)


def make_engine(settings: Settings, gpu_share: float, scratch: Scratch | None = None) -> CheckpointEngine:
    """Import and make the chosen engine, which has no weights yet."""
    engine_class = resolve_name(engine_traits(settings).class_name)
    return engine_class(settings, gpu_share, scratch or Scratch(settings.new_scratch_path()))
