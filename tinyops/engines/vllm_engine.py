"""The vLLM engine."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

import torch

from tinyops.checkpoints.adapters import bare_name
from tinyops.checkpoints.checkpoint import Checkpoint
from tinyops.checkpoints.files import ADAPTER_CONFIG, CONFIG, read_json, tensor_shapes
from tinyops.checkpoints.weights import showing_only
from tinyops.engines.engine import GPU_MEMORY_SHARE, Change, ScoreRequest, Tokens, WriteRequest, Written, decode_output
from tinyops.engines.pretrained import adapter_for, is_multimodal, is_plain_model, save_plain_model
from tinyops.engines.vllm_scoring import one_token, score
from tinyops.errors import CheckpointError, EngineError, first_line
from tinyops.privacy import set_defaults
from tinyops.scratch import Scratch
from tinyops.settings import Settings

# The engine runs inside the worker, on one machine, so that it ends with it and frees its GPUs.
_ENVIRONMENT = {"VLLM_HOST_IP": "127.0.0.1", "VLLM_ENABLE_V1_MULTIPROCESSING": "0", "VLLM_LOGGING_LEVEL": "WARNING"}
CPU_ENVIRONMENT = {
    "VLLM_TARGET_DEVICE": "cpu",
    "VLLM_CPU_KVCACHE_SPACE": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "TORCHDYNAMO_DISABLE": "1",  # compiling would take longer than it saves
}
_LORA_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)


class VllmEngine:
    def __init__(self, settings: Settings, gpu_share: float, scratch: Scratch) -> None:
        set_defaults(_ENVIRONMENT if torch.cuda.is_available() else _ENVIRONMENT | CPU_ENVIRONMENT)
        try:
            from vllm import LLM  # noqa: F401
        except Exception as error:  # such as a build for another CUDA
            raise EngineError(
                f"vLLM does not load: {first_line(error)}. Reinstall it, or use --engine transformers."
            ) from error
        self._settings = settings
        self._gpu_share = gpu_share
        self._scratch = scratch
        self._untied = False
        self._llm: Any = None
        self._tokenizer: Any = None
        self._weights: Checkpoint | None = None
        self._tokenizer_fingerprint = ""
        self._most_rank = 0
        self._adapter: Any = None
        self._adapter_ids = count(1)
        self._prefixes: set[Tokens] = set()

    def change_for(self, checkpoint: Checkpoint) -> Change:
        if self._weights is None:
            return Change.LOAD
        if (
            checkpoint.architecture != self._weights.architecture
            or checkpoint.tokenizer_fingerprint != self._tokenizer_fingerprint
            or _adapter_rank(checkpoint) > self._most_rank
            or _has_own_output_layer(_served_weights(checkpoint)) != self._untied
        ):
            return Change.RESTART
        return Change.LOAD if _served_weights(checkpoint).fingerprint == self._weights.fingerprint else Change.SWAP

    def load(self, checkpoint: Checkpoint, tokenizer: Any, context_length: int) -> None:
        from vllm.lora.request import LoRARequest

        weights = _served_weights(checkpoint)
        if self._weights is None or self._weights.fingerprint != weights.fingerprint:
            with self._folder_of(weights) as folder:
                if self._weights is None:
                    self._start(folder, checkpoint, context_length)
                else:
                    self._llm.collective_rpc("reload_weights", kwargs={"weights_path": str(folder)})
        self._weights, self._tokenizer = weights, tokenizer
        # Cached keys and values belong to the weights before.
        if not self._llm.reset_prefix_cache():
            raise EngineError("vLLM kept the cache of the previous checkpoint. Run the command again.")
        self._prefixes.clear()
        if self._adapter:
            self._llm.llm_engine.remove_lora(self._adapter.lora_int_id)
        self._adapter = None
        if weights is not checkpoint:
            modules = {name.rpartition(".")[0] for name in tensor_shapes(weights.shards)}
            with adapter_for(modules, checkpoint) as (folder, names):
                _check_layers_exist(checkpoint, names, modules)
                self._adapter = LoRARequest(checkpoint.fingerprint, next(self._adapter_ids), str(folder))
                self._llm.llm_engine.add_lora(self._adapter)

    def log_likelihoods(self, requests: Sequence[ScoreRequest]) -> list[float]:
        self._cache_prefixes(requests)
        return score(requests, self._run)

    def generate(self, requests: Sequence[WriteRequest]) -> list[Written]:
        outputs = [output.outputs[0] for output in self._run([(r.tokens, _sampling(r)) for r in requests])]
        # vLLM's own text can begin with the end of the prompt, where that splits a character.
        return [
            decode_output(self._tokenizer, request, output.token_ids, cut_off=output.finish_reason == "length")
            for request, output in zip(requests, outputs, strict=True)
        ]

    @contextmanager
    def _folder_of(self, weights: Checkpoint) -> Iterator[Path]:
        if is_plain_model(weights):
            with showing_only(weights.folder, weights.save) as folder:
                yield folder
            return
        with self._scratch.folder() as folder:
            save_plain_model(weights, self._settings, folder)
            yield folder

    def _start(self, folder: Path, checkpoint: Checkpoint, context_length: int) -> None:
        from vllm import LLM

        options: dict[str, Any] = {"block_size": 32, "enforce_eager": True, "distributed_executor_backend": "uni"}
        if gpus := torch.cuda.device_count():
            options = {
                "tensor_parallel_size": gpus,
                "distributed_executor_backend": "mp" if gpus > 1 else "uni",
                "gpu_memory_utilization": GPU_MEMORY_SHARE * min(1, self._gpu_share or 1),
            }
        if rank := _adapter_rank(checkpoint):
            self._most_rank = next((allowed for allowed in _LORA_RANKS if allowed >= rank), rank)
            options |= {"enable_lora": True, "max_lora_rank": self._most_rank}
        if is_multimodal(checkpoint.model):
            options["language_model_only"] = True
        self._untied = _has_own_output_layer(_served_weights(checkpoint))
        if self._untied:
            options["hf_overrides"] = {"tie_word_embeddings": False}
        self._llm = LLM(
            str(folder),
            tokenizer=str(checkpoint.tokenizer),
            dtype=self._settings.dtype,
            max_model_len=context_length,
            enable_prefix_caching=True,
            generation_config="vllm",  # not the checkpoint's, which may turn sampling on
            trust_remote_code=self._settings.trust_remote_code,
            **options,
        )
        self._tokenizer_fingerprint = checkpoint.tokenizer_fingerprint

    def _cache_prefixes(self, requests: Sequence[ScoreRequest]) -> None:
        """Otherwise the first request would hold logits for its whole prefix, which can exhaust a GPU."""
        new = {request.tokens[: request.shared] for request in requests if request.shared} - self._prefixes
        self._run([(prefix, one_token()) for prefix in sorted(new)])
        self._prefixes |= new

    def _run(self, requests: Sequence[tuple[Tokens, dict[str, Any]]]) -> list[Any]:
        from vllm import SamplingParams

        if not requests:
            return []
        return self._llm.generate(
            [{"prompt_token_ids": list(tokens)} for tokens, _ in requests],
            [SamplingParams(**options) for _, options in requests],
            lora_request=self._adapter,
            use_tqdm=False,
        )


def _served_weights(checkpoint: Checkpoint) -> Checkpoint:
    """vLLM puts a plain LoRA on top of its base. Any other adapter is merged, and served as a model of its own."""
    return checkpoint if checkpoint.alters_base else checkpoint.model


def _has_own_output_layer(weights: Checkpoint) -> bool:
    """Say whether the weights hold an output layer, which vLLM would ignore, although their config ties it."""
    if weights.base or not read_json(weights.folder / CONFIG).get("tie_word_embeddings"):
        return False
    return "lm_head.weight" in tensor_shapes(weights.shards)


def _check_layers_exist(adapter: Checkpoint, tensors: set[str], modules: set[str]) -> None:
    """vLLM checks only the last part of a module's name, and passes over a layer that the model lacks."""

    def layer(name: str) -> str:
        return re.sub(r"(\.\d+)\..*", r"\1", bare_name(name))

    present = set(map(layer, modules))
    if absent := sorted(name for name in tensors if present and layer(name) not in {*present, bare_name(name)}):
        raise CheckpointError(
            f"The adapter {adapter.name} does not match its base model at tensors such as {absent[0]}. "
            "Check base_model_name_or_path in its config."
        )


def _adapter_rank(checkpoint: Checkpoint) -> int:
    config = {} if _served_weights(checkpoint) is checkpoint else read_json(checkpoint.folder / ADAPTER_CONFIG)
    return max([config.get("r", 0), *(config.get("rank_pattern") or {}).values()])


def _sampling(request: WriteRequest) -> dict[str, Any]:
    return {
        "max_tokens": request.max_tokens,
        "stop": list(request.stop),
        "stop_token_ids": list(request.end_tokens),
        "temperature": request.temperature,
        "top_p": request.top_p,
        "seed": request.seed,
        "skip_special_tokens": False,
        "spaces_between_special_tokens": False,
    }
