"""The transformers engine, on a CPU or on GPUs."""

import gc
from collections.abc import Sequence
from types import MethodType
from typing import Any

import torch

from tinyops.checkpoints.checkpoint import Checkpoint
from tinyops.engines.drafts import Draft
from tinyops.engines.engine import Change, ScoreRequest, WriteRequest, Written
from tinyops.engines.pretrained import apply_adapter, load_model
from tinyops.engines.runners import PlainRunner, TreeRunner
from tinyops.engines.tree import reads_trees
from tinyops.scratch import Scratch
from tinyops.settings import Settings


class TransformersEngine:
    def __init__(self, settings: Settings, gpu_share: float, scratch: Scratch) -> None:
        self._settings = settings
        self._tokenizer: Any = None
        self._model: Any = None
        self._adapted: Any = None
        self._runner: TreeRunner | PlainRunner | None = None
        self._intact_base: str | None = None

    def change_for(self, checkpoint: Checkpoint) -> Change:
        return Change.LOAD

    def load(self, checkpoint: Checkpoint, tokenizer: Any, context_length: int) -> None:
        self._runner, self._tokenizer = None, tokenizer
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
        if self._model.device.type == "cpu" and self._model.dtype == torch.float32:
            _use_onednn(self._model)
        self._runner = TreeRunner(self._model) if reads_trees(self._model) else PlainRunner(self._model)

    @torch.inference_mode()
    def log_likelihoods(self, requests: Sequence[ScoreRequest]) -> list[float]:
        assert self._runner
        return self._runner.log_likelihoods(requests)

    @torch.inference_mode()
    def generate(self, requests: Sequence[WriteRequest]) -> list[Written]:
        assert self._runner
        drafts = [Draft(request, self._tokenizer) for request in requests]
        self._runner.write(drafts)
        return [draft.written() for draft in drafts]

    def _load_model(self, checkpoint: Checkpoint) -> None:
        self._model = self._adapted = self._intact_base = None
        if torch.cuda.is_available():
            gc.collect()  # two models may not fit
            torch.cuda.empty_cache()
        self._model = load_model(checkpoint, self._settings, "auto" if torch.cuda.is_available() else None)
        self._intact_base = checkpoint.fingerprint


def _use_onednn(model: torch.nn.Module) -> None:
    """PyTorch leaves float32 products to MKL, which runs at half of oneDNN's speed on AMD processors."""
    if torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available():
        for module in model.modules():
            if type(module) is torch.nn.Linear:
                module.forward = MethodType(_onednn_linear, module)  # type: ignore[method-assign]


def _onednn_linear(layer: torch.nn.Linear, inputs: torch.Tensor) -> torch.Tensor:
    weight, bias = layer.weight, layer.bias
    if not inputs.numel():
        return torch.nn.functional.linear(inputs, weight, bias)
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
