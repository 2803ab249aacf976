"""The transformers engine, on a CPU or on GPUs."""

import gc
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from transformers import AutoModelForCausalLM

from tinyops.checkpoints.checkpoint import Checkpoint
from tinyops.checkpoints.files import ADAPTER_CONFIG, read_json
from tinyops.engines.drafts import Draft
from tinyops.engines.engine import Change, ScoreRequest, WriteRequest, Written
from tinyops.engines.runners import PlainRunner, TreeRunner
from tinyops.engines.tree import reads_trees
from tinyops.errors import CheckpointError
from tinyops.settings import Settings


class TransformersEngine:
    def __init__(self, settings: Settings) -> None:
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
            self._apply_adapter(checkpoint)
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
        self._model, report = AutoModelForCausalLM.from_pretrained(
            checkpoint.folder,
            dtype=self._settings.dtype,
            device_map="auto" if torch.cuda.is_available() else None,
            trust_remote_code=self._settings.trust_remote_code,
            use_safetensors=None if self._settings.allow_pickle else True,
            output_loading_info=True,
        )
        if missing := sorted(report["missing_keys"]):
            raise CheckpointError(
                f"{checkpoint.name} lacks {len(missing)} of its model's tensors, such as {missing[0]}, which would be "
                "left random. Save the whole, unwrapped model with `save_pretrained`."
            )
        if self._model.device.type == "cpu" and self._model.dtype == torch.float32:
            _use_onednn(self._model)
        self._intact_base = checkpoint.fingerprint

    def _apply_adapter(self, checkpoint: Checkpoint) -> None:
        from peft import PeftConfig, PeftModel, get_peft_model_state_dict, load_peft_weights

        intact, self._intact_base = self._intact_base, None
        config = PeftConfig.from_pretrained(checkpoint.folder)
        if config.is_prompt_learning:
            raise CheckpointError(f"{checkpoint.name} is a {config.peft_type.value} adapter. Only LoRA is supported.")
        self._adapted = PeftModel.from_pretrained(self._model, checkpoint.folder).eval()
        saved = load_peft_weights(str(checkpoint.folder), device="cpu").keys()
        embeddings = any(".lora_" not in name for name in saved)
        needed = get_peft_model_state_dict(self._adapted, save_embedding_layers=False).keys()
        usable = get_peft_model_state_dict(self._adapted, save_embedding_layers=embeddings).keys()
        if unmatched := sorted((saved - usable) | (needed - saved)):
            raise CheckpointError(
                f"The adapter {checkpoint.name} does not match its base model at {len(unmatched)} tensors, such as "
                f"{unmatched[0]}. Check base_model_name_or_path and target_modules in its config."
            )
        # Saved layers and some initialisations overwrite the base's own weights, which unloading does not undo.
        start = read_json(checkpoint.folder / ADAPTER_CONFIG).get("init_lora_weights", True)
        if not embeddings and start in (True, False, "gaussian"):
            self._intact_base = intact


def _use_onednn(model: torch.nn.Module) -> None:
    """PyTorch leaves float32 products to MKL, which runs at half of oneDNN's speed on AMD processors."""
    if torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available():
        for module in model.modules():
            if type(module) is torch.nn.Linear:
                module.forward = partial(_onednn_linear, module.weight, module.bias)  # type: ignore[method-assign]


def _onednn_linear(weight: torch.Tensor, bias: torch.Tensor | None, inputs: torch.Tensor) -> torch.Tensor:
    if not inputs.numel():
        return torch.nn.functional.linear(inputs, weight, bias)
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
