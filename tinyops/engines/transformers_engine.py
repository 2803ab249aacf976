"""These engines run a model with transformers, on a CPU or on GPUs."""

import gc
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from types import MethodType
from typing import Any

import torch

from tinyops.checkpoints.checkpoint import Checkpoint
from tinyops.engines.engine import CheckpointEngine, Completion, Engine, GenerationRequest, ScoreRequest
from tinyops.engines.outputs import Outputs
from tinyops.engines.pretrained import apply_adapter, load_model
from tinyops.engines.runners import PlainRunner, TreeRunner
from tinyops.engines.tree import reads_trees, share_grouped_heads
from tinyops.scratch import Scratch
from tinyops.settings import Settings


class InMemoryEngine(Engine):
    """This engine runs a transformers model that is already in memory and in eval mode, and leaves it as it is."""

    def __init__(self, model: Any, tokenizer: Any) -> None:
        self.work = Counter()
        self._model, self._tokenizer = model, tokenizer
        self._runner = TreeRunner(model) if reads_trees(model) else PlainRunner(model)

    @torch.inference_mode()
    def log_likelihoods(self, requests: Sequence[ScoreRequest]) -> list[float]:
        with self._counting():
            return self._runner.log_likelihoods(requests)

    @torch.inference_mode()
    def stream(self, requests: Sequence[GenerationRequest]) -> Iterator[dict[int, Completion]]:
        if not requests:
            return
        outputs = Outputs(requests, self._tokenizer)
        with self._counting():
            for numbers in self._runner.generate(outputs):
                yield {number: outputs.completion(number) for number in numbers.tolist()}

    def _counting(self) -> AbstractContextManager[object]:
        """Count the passes and their tokens where they enter the model, whichever runner sends them."""
        embeddings = self._model.get_input_embeddings()
        return embeddings.register_forward_pre_hook(lambda _, ids: self.work.update(steps=1, tokens=ids[0].numel()))


class TransformersEngine(CheckpointEngine):
    """This engine loads checkpoints with transformers, and keeps a base model from one plain LoRA to the next."""

    def __init__(self, settings: Settings, gpu_share: float, scratch: Scratch) -> None:
        self.work = Counter()
        self._settings = settings
        self._model: Any = None
        self._adapted: Any = None
        self._engine: InMemoryEngine | None = None
        self._intact_base: str | None = None
        """The fingerprint of the loaded weights, unless an adapter has altered them."""

    def load(self, checkpoint: Checkpoint, tokenizer: Any, context_length: int) -> None:
        self._engine = None
        if self._intact_base != checkpoint.model.fingerprint:
            self._load_model(checkpoint.model)
        elif self._adapted:
            self._adapted.unload()
            vars(self._model).pop("peft_config", None)
        self._adapted = None
        if checkpoint.base:
            intact, self._intact_base = self._intact_base, None
            self._adapted = apply_adapter(self._model, checkpoint)
            self._intact_base = None if checkpoint.alters_base else intact
        speed_up(self._model)
        self._engine = InMemoryEngine(self._model, tokenizer)
        self._engine.work = self.work

    def log_likelihoods(self, requests: Sequence[ScoreRequest]) -> list[float]:
        assert self._engine
        return self._engine.log_likelihoods(requests)

    def stream(self, requests: Sequence[GenerationRequest]) -> Iterator[dict[int, Completion]]:
        assert self._engine
        return self._engine.stream(requests)

    def _load_model(self, checkpoint: Checkpoint) -> None:
        self._model = self._adapted = self._intact_base = None
        if torch.cuda.is_available():
            gc.collect()  # two models may not fit
            torch.cuda.empty_cache()
        self._model = load_model(checkpoint, self._settings, "auto" if torch.cuda.is_available() else None)
        self._intact_base = checkpoint.fingerprint


def speed_up(model: Any) -> None:
    """Switch the model to the fastest kernels that this engine has for it. It is then fit for inference only."""
    if model.device.type == "cpu" and model.dtype == torch.float32:
        _use_onednn(model)
    share_grouped_heads(model)


def _use_onednn(model: torch.nn.Module) -> None:
    """Have oneDNN compute the linear layers. PyTorch's default, MKL, runs at half its speed on AMD processors."""
    if torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available():
        for module in model.modules():
            if type(module) is torch.nn.Linear:
                module.forward = MethodType(_onednn_linear, module)  # type: ignore[method-assign]


def _onednn_linear(layer: torch.nn.Linear, inputs: torch.Tensor) -> torch.Tensor:
    weight, bias = layer.weight, layer.bias
    if not inputs.numel():
        return torch.nn.functional.linear(inputs, weight, bias)
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
