"""This module asks a model that is already served, behind an OpenAI-compatible completions endpoint."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from tinyops.checkpoints.checkpoint import Checkpoint
from tinyops.endpoint import Endpoint
from tinyops.engines.engine import CheckpointEngine, Completion, GenerationRequest, ScoreRequest, Tokens
from tinyops.errors import EndpointError, EngineError, InputError
from tinyops.protocols.stops import before_stop
from tinyops.scratch import Scratch
from tinyops.settings import Settings

KEY_VARIABLE = "TINYOPS_SERVED_KEY"


class ServedEngine(CheckpointEngine):
    """This engine sends token ids to the server at `served_url`, several requests at a time."""

    def __init__(self, settings: Settings, gpu_share: float, scratch: Scratch) -> None:
        if not settings.served_url:
            raise InputError("The served engine needs an address. Give --served-url, such as http://host:8000/v1.")
        self._concurrency = settings.served_concurrency
        self._server = Endpoint(settings.served_url, os.getenv(KEY_VARIABLE), 600, concurrency=self._concurrency)
        self._model = ""

    def load(self, checkpoint: Checkpoint, tokenizer: Any, context_length: int) -> None:
        # Some servers answer with their one model, whatever name they are asked for.
        served = [model["id"] for model in self._server.json("/models")["data"]]
        if checkpoint.name not in served:
            raise EngineError(f"{self._server.host} has no model {checkpoint.name!r}. It serves: {', '.join(served)}.")
        self._model = checkpoint.name

    def log_likelihoods(self, requests: Sequence[ScoreRequest]) -> list[float]:
        return self._each(self._score, requests)

    def generate(self, requests: Sequence[GenerationRequest]) -> list[Completion]:
        return self._each(self._generate, requests)

    def _each[Request, Reply](self, send: Callable[[Request], Reply], requests: Sequence[Request]) -> list[Reply]:
        with ThreadPoolExecutor(self._concurrency) as threads:
            return list(threads.map(send, requests))

    def _score(self, request: ScoreRequest) -> float:
        refusal = f"{self._server.host} gives no log-probabilities of a prompt, which this protocol needs"
        remedy = "Use a generation protocol, or another engine."
        try:
            choice = self._complete(request.tokens, max_tokens=1, echo=True, logprobs=1, temperature=0)["choices"][0]
        except EndpointError as error:
            raise EngineError(f"{refusal} ({error}) {remedy}") from error
        values = (choice.get("logprobs") or {}).get("token_logprobs") or []
        scored = values[len(request.tokens) - request.scored : len(request.tokens)]
        if len(values) - len(request.tokens) not in (0, 1) or None in scored:
            raise EngineError(f"{refusal}. {remedy}")
        return sum(scored)

    def _generate(self, request: GenerationRequest) -> Completion:
        # Every sampling option is given, as a server fills the others from the checkpoint's own settings.
        reply = self._complete(request.tokens, **request.sampling_options(), top_k=-1, min_p=0, repetition_penalty=1)
        choice, tokens = reply["choices"][0], (reply.get("usage") or {}).get("completion_tokens")
        return Completion(before_stop(choice["text"], request.stop), choice["finish_reason"] == "length", tokens)

    def _complete(self, tokens: Tokens, **options: Any) -> Any:
        return self._server.json("/completions", {"model": self._model, "prompt": list(tokens), **options})
