"""This module runs a model with vLLM, inside the worker's process."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

import torch

from tinyops.checkpoints.checkpoint import Checkpoint
from tinyops.checkpoints.files import CONFIG, read_json, tensor_shapes
from tinyops.checkpoints.weights import showing_only
from tinyops.engines.engine import (
    Change,
    CheckpointEngine,
    Completion,
    GenerationRequest,
    Request,
    ScoreRequest,
    Tokens,
    decode_output,
)
from tinyops.engines.pretrained import is_multimodal, is_plain_model, save_plain_model
from tinyops.engines.vllm_adapters import adapter_options, adapter_rank, add_adapter, remove_adapter, served_weights
from tinyops.engines.vllm_options import CPU_ENVIRONMENT, ENVIRONMENT, check_option_names, start_options
from tinyops.engines.vllm_scoring import VllmRequest, one_token, score
from tinyops.errors import ContextTooShortError, EngineError, first_line
from tinyops.privacy import set_defaults
from tinyops.scratch import Scratch
from tinyops.settings import Settings


class VllmEngine(CheckpointEngine):
    """This engine starts vLLM for its first checkpoint, and swaps in the weights or adapters of later ones."""

    def __init__(self, settings: Settings, gpu_share: float, scratch: Scratch) -> None:
        set_defaults(ENVIRONMENT if torch.cuda.is_available() else ENVIRONMENT | CPU_ENVIRONMENT)
        try:
            from vllm import LLM  # noqa: F401
        except Exception as error:  # such as a build for another CUDA
            raise EngineError(
                f"vLLM does not load: {first_line(error)}. Reinstall it, or use --engine transformers."
            ) from error
        check_option_names(settings.vllm_options)
        self._settings = settings
        self._gpu_share = gpu_share
        self._scratch = scratch
        self._untied = False
        self._llm: Any = None
        self._tokenizer: Any = None
        self._weights: Checkpoint | None = None
        self._tokenizer_fingerprint = ""
        self._most_rank = self._context_length = 0
        self._adapter: Any = None
        self._adapter_ids, self._request_ids = count(1), count()
        self.work = Counter()
        self._prefixes: set[Tokens] = set()

    def change_for(self, checkpoint: Checkpoint) -> Change:
        if self._weights is None:
            return Change.LOAD
        if (
            checkpoint.architecture != self._weights.architecture
            or checkpoint.tokenizer_fingerprint != self._tokenizer_fingerprint
            or adapter_rank(checkpoint) > self._most_rank
            or _has_own_output_layer(served_weights(checkpoint)) != self._untied
        ):
            return Change.RESTART
        return Change.LOAD if served_weights(checkpoint).fingerprint == self._weights.fingerprint else Change.SWAP

    def load(self, checkpoint: Checkpoint, tokenizer: Any, context_length: int) -> None:
        weights = served_weights(checkpoint)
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
            remove_adapter(self._llm, self._adapter)
        self._adapter = None
        if weights is not checkpoint:
            self._adapter = add_adapter(self._llm, checkpoint, next(self._adapter_ids))

    def log_likelihoods(self, requests: Sequence[ScoreRequest]) -> list[float]:
        self._prepare_for(requests)
        return score(requests, self._run)

    def stream(self, requests: Sequence[GenerationRequest]) -> Iterator[dict[int, Completion]]:
        self._prepare_for(requests)
        prompts = [(one.tokens, one.sampling_options() | {"spaces_between_special_tokens": False}) for one in requests]
        for place, output in self._finishing(prompts):
            (own,) = output.outputs
            # vLLM's own text can begin with the end of the prompt, where that splits a character.
            yield {place: decode_output(self._tokenizer, requests[place], own.token_ids, own.finish_reason == "length")}

    @contextmanager
    def _folder_of(self, weights: Checkpoint) -> Iterator[Path]:
        if is_plain_model(weights):
            with showing_only(weights.save) as folder:
                yield folder
            return
        with self._scratch.folder() as folder:
            save_plain_model(weights, self._settings, folder)
            yield folder

    def _start(self, folder: Path, checkpoint: Checkpoint, context_length: int) -> None:
        from vllm import LLM

        weights = served_weights(checkpoint)
        needed = {"tokenizer": str(checkpoint.tokenizer), "max_model_len": context_length} | adapter_options(checkpoint)
        if is_multimodal(checkpoint.model):  # vLLM would otherwise look for an image processor
            needed["language_model_only"] = True
        self._untied = _has_own_output_layer(weights)
        if self._untied:
            needed["hf_overrides"] = {"tie_word_embeddings": False}
        gpu_bytes = [torch.cuda.get_device_properties(gpu).total_memory for gpu in range(torch.cuda.device_count())]
        options = start_options(self._settings, weights, needed, gpu_bytes, self._gpu_share)
        self._llm = LLM(str(folder), **options)
        self._most_rank = options["max_lora_rank"] if adapter_rank(checkpoint) else 0
        self._context_length, self._tokenizer_fingerprint = context_length, checkpoint.tokenizer_fingerprint

    def _prepare_for(self, requests: Sequence[Request]) -> None:
        """Check that the requests fit, and compute each shared prefix that is new."""
        # vLLM would silently write fewer tokens than asked for.
        if (longest := max((request.length for request in requests), default=0)) > self._context_length:
            raise ContextTooShortError(
                f"A prompt needs {longest} tokens, and vLLM was started with {self._context_length}. Start it again."
            )
        # Models with sliding windows or recurrent layers keep their state only where a prompt has ended, and a
        # request for log-probabilities computes logits for every token that is not cached.
        new = {request.tokens[: request.shared] for request in requests if request.shared} - self._prefixes
        self._run([(prefix, one_token()) for prefix in sorted(new)])
        self._prefixes |= new

    def _run(self, requests: Sequence[VllmRequest]) -> list[Any]:
        outputs = dict(self._finishing(requests))
        return [outputs[place] for place in range(len(requests))]

    def _finishing(self, requests: Sequence[VllmRequest]) -> Iterator[tuple[int, Any]]:
        """Step vLLM until the requests are done, and yield each one's place and output as it finishes."""
        from vllm import SamplingParams
        from vllm.sampling_params import RequestOutputKind

        engine, places = self._llm.llm_engine, dict[str, int]()
        try:
            for place, (tokens, options) in enumerate(requests):
                name = f"tinyops-{next(self._request_ids)}"
                how = SamplingParams(**options, output_kind=RequestOutputKind.FINAL_ONLY)
                engine.add_request(name, {"prompt_token_ids": list(tokens)}, how, lora_request=self._adapter)
                places[name] = place
            while engine.has_unfinished_requests():
                self.work["steps"] += 1
                for output in engine.step():
                    read = len(output.prompt_token_ids) - (output.num_cached_tokens or 0)
                    self.work["tokens"] += read + len(output.outputs[0].token_ids) - 1
                    yield places.pop(output.request_id), output
        finally:
            if places:  # they would run on in the next call
                engine.abort_request(list(places))


def _has_own_output_layer(weights: Checkpoint) -> bool:
    """Say whether the weights hold an output layer, which vLLM would ignore, although their config ties it."""
    if weights.base or not read_json(weights.folder / CONFIG).get("tie_word_embeddings"):
        return False
    return "lm_head.weight" in tensor_shapes(weights.save.shards)
