"""This module asks vLLM for log-likelihoods in ways that let it read its prefix cache."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import batched
from typing import Any

from tinyops.engines.engine import ScoreRequest, Tokens

type VllmRequest = tuple[Tokens, dict[str, Any]]
"""A prompt, and the arguments of its `SamplingParams`."""


def score(requests: Sequence[ScoreRequest], run: Callable[[Sequence[VllmRequest]], list[Any]]) -> list[float]:
    """Return each request's log-likelihood, given a function that returns vLLM's outputs.

    Continuations of one token, such as the letters of choices, share one pass over their context.
    """
    from vllm.sampling_params import MAX_LOGPROB_TOKEN_IDS

    longer = [request for request in requests if request.scored > 1]
    next_tokens: dict[Tokens, set[int]] = defaultdict(set)
    for request in requests:
        if request.scored == 1:
            next_tokens[request.tokens[:-1]].add(request.tokens[-1])
    lookups = [
        (context, one_token(logprob_token_ids=list(some)))
        for context, tokens in next_tokens.items()
        for some in batched(sorted(tokens), MAX_LOGPROB_TOKEN_IDS, strict=False)
    ]
    outputs = run([*map(_continuation_request, longer), *lookups])

    totals: dict[tuple[Tokens, int], float] = {}
    for request, output in zip(longer, outputs[: len(longer)], strict=True):
        positions = range(len(request.tokens) - request.scored, len(request.tokens))
        totals[request.tokens, request.scored] = sum(
            output.prompt_logprobs[position][request.tokens[position]].logprob for position in positions
        )
    for (context, options), output in zip(lookups, outputs[len(longer) :], strict=True):
        for token in options["logprob_token_ids"]:
            totals[(*context, token), 1] = output.outputs[0].logprobs[0][token].logprob
    return [totals[request.tokens, request.scored] for request in requests]


def one_token(**options: Any) -> dict[str, Any]:
    """Return the sampling options that read a prompt and write as little as vLLM allows."""
    return {"max_tokens": 1, "temperature": 0.0, "detokenize": False, **options}


def _continuation_request(request: ScoreRequest) -> VllmRequest:
    # vLLM reads its cache up to `prompt_logprob_start` and no further (`Request.get_prefix_cache_hit_limit`), so
    # without it every choice would compute the shots again.
    return request.tokens, one_token(
        prompt_logprobs=0,
        prompt_logprob_start=len(request.tokens) - request.scored - 1,
        skip_reading_prefix_cache=False,
        flat_logprobs=True,
    )
