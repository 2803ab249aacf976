"""This module asks a model that is already served, behind an OpenAI-compatible completions endpoint."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Any

from tinyops.checkpoints.checkpoint import Checkpoint
from tinyops.endpoint import Endpoint
from tinyops.engines.engine import CheckpointEngine, Completion, GenerationRequest, ScoreRequest, Tokens
from tinyops.errors import EndpointError, EngineError, InputError
from tinyops.protocols.stops import before_stop
from tinyops.scratch import Scratch
from tinyops.settings import Settings

KEY_VARIABLE = "TINYOPS_SERVED_KEY"
NEUTRAL_SAMPLING = {"top_k": -1, "min_p": 0, "repetition_penalty": 1}
"""These turn off what a server would otherwise fill in from the checkpoint's own settings."""
_SECONDS = 600
_BUSY_RETRIES = 8
"""The waits add up to two minutes, which outlasts a limit on requests per minute."""


def served_endpoint(settings: Settings) -> Endpoint:
    """Return the endpoint at `served_url`, with its key."""
    if not settings.served_url:
        raise InputError("A served model needs an address. Give --served-url, such as http://host:8000/v1.")
    key = os.getenv(KEY_VARIABLE, "")
    return Endpoint(settings.served_url, key, _SECONDS, _BUSY_RETRIES, settings.served_concurrency)


class ServedEngine(CheckpointEngine):
    """This engine sends token ids to the server at `served_url`, several requests at a time."""

    def __init__(self, settings: Settings, gpu_share: float, scratch: Scratch) -> None:
        if settings.served_options:
            raise InputError("served_options are for chat completions, and this model is sent token ids. Remove them.")
        self._concurrency = settings.served_concurrency
        self._server = served_endpoint(settings)
        self._model = ""
        self.work = Counter()

    def load(self, checkpoint: Checkpoint, tokenizer: Any, context_length: int) -> None:
        # Some servers answer with their one model, whatever name they are asked for.
        served = [model["id"] for model in self._server.json("/models")["data"]]
        if checkpoint.name not in served:
            raise EngineError(f"{self._server.host} has no model {checkpoint.name!r}. It serves: {', '.join(served)}.")
        self._model = checkpoint.name

    def log_likelihoods(self, requests: Sequence[ScoreRequest]) -> list[float]:
        with ThreadPoolExecutor(self._concurrency) as threads:
            return list(threads.map(self._score, requests))

    def stream(self, requests: Sequence[GenerationRequest]) -> Iterator[dict[int, Completion]]:
        threads = ThreadPoolExecutor(self._concurrency)
        try:
            calls = {threads.submit(self._generate, request): place for place, request in enumerate(requests)}
            for call in as_completed(calls):
                yield {calls[call]: call.result()}
        finally:
            threads.shutdown(cancel_futures=True)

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
        reply = self._complete(request.tokens, **request.sampling_options(), **NEUTRAL_SAMPLING)
        choice, tokens = reply["choices"][0], (reply.get("usage") or {}).get("completion_tokens")
        return Completion(before_stop(choice["text"], request.stop), choice["finish_reason"] == "length", tokens)

    def _complete(self, tokens: Tokens, **options: Any) -> Any:
        return self._server.json("/completions", {"model": self._model, "prompt": list(tokens), **options})
