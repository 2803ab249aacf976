"""This module defines what every engine offers, and the requests and replies that pass through it."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from itertools import takewhile
from typing import Any, Protocol

import xxhash

from tinyops.checkpoints.checkpoint import Checkpoint
from tinyops.protocols.stops import before_stop

Tokens = tuple[int, ...]
GPU_MEMORY_SHARE = 0.9
"""What an engine may take of a GPU that it has to itself."""
CONTEXT_STEP = 2048
LEAST_CONTEXT = 4096
"""In tokens. It holds the leaderboards' few-shot prompts, so most engines never have to start again."""
CONTEXT_HEADROOM = 1.25
"""Items that are asked later may be longer than the longest so far."""


@dataclass(frozen=True, slots=True)
class ScoreRequest:
    """This request asks for the log-likelihood of the last tokens of a sequence, given those before them."""

    tokens: Tokens
    scored: int
    """How many of the last tokens count."""
    shared: int = 0
    """How many of the first tokens other requests start with too. It ends before the context does."""

    @property
    def length(self) -> int:
        """Return the context that the request needs. vLLM generates one token after any prompt."""
        return len(self.tokens) + 1


@dataclass(frozen=True, slots=True)
class GenerationRequest:
    """This request asks for the text that follows a prompt. `shared` is as in `ScoreRequest`."""

    tokens: Tokens
    max_tokens: int
    end_tokens: Tokens = ()
    stop: tuple[str, ...] = ()
    temperature: float = 0.0
    top_p: float = 1.0
    seed: int = 0
    shared: int = 0

    @property
    def length(self) -> int:
        """Return the context that the request needs."""
        return len(self.tokens) + self.max_tokens

    def sampling_options(self) -> dict[str, Any]:
        """Return the decoding options by the names that vLLM and OpenAI-compatible servers give them."""
        return {
            "max_tokens": self.max_tokens,
            "stop": list(self.stop) or None,
            "stop_token_ids": list(self.end_tokens),
            "temperature": self.temperature,
            "top_p": self.top_p,
            "seed": self.seed,
            "skip_special_tokens": False,
        }


@dataclass(frozen=True, slots=True)
class Completion:
    """A completion is the text that a model generated. It is `cut_off` if it ended at the limit of tokens."""

    text: str
    cut_off: bool
    tokens: int | None = None
    """How many the model wrote. Some servers do not say."""


Request = ScoreRequest | GenerationRequest
Reply = float | Completion


class Change(Enum):
    """A change says what it takes for an engine to run another checkpoint."""

    LOAD = auto()
    """A load like the first."""
    SWAP = auto()
    """New values in the tensors of a running model, which some builds get wrong."""
    RESTART = auto()
    """A new process."""


class Engine(Protocol):
    """An engine runs one model on token ids."""

    work: Counter[str]
    """The sequential `steps` and the computed `tokens` so far, if the engine can count them."""

    def log_likelihoods(self, requests: Sequence[ScoreRequest]) -> list[float]:
        """Return the summed log-probability of each request's scored tokens, in nats."""

    def stream(self, requests: Sequence[GenerationRequest]) -> Iterator[dict[int, Completion]]:
        """Yield the generated texts as they finish, by their requests' places. The first requests start first."""

    def generate(self, requests: Sequence[GenerationRequest]) -> list[Completion]:
        """Return the text that the model generates for each request."""
        found = {place: one for some in self.stream(requests) for place, one in some.items()}
        return [found[place] for place in range(len(requests))]


class CheckpointEngine(Engine, Protocol):
    """An engine that a user can choose also loads its model, from one checkpoint after another."""

    def change_for(self, checkpoint: Checkpoint) -> Change:
        """Say what it takes to run this checkpoint next."""
        return Change.LOAD

    def load(self, checkpoint: Checkpoint, tokenizer: Any, context_length: int) -> None:
        """Make the checkpoint the model that answers, with room for requests of `context_length` tokens."""


def sampling_seed(seed: int, trial: int, item_id: str) -> int:
    """Return the seed of one sample, which differs between items and between trials."""
    return xxhash.xxh32_intdigest(f"{seed}/{trial}/{item_id}".encode())


def context_for(longest_request: int, limit: int) -> int:
    """Return the context to start an engine with. A model's whole context may not fit in memory beside its weights."""
    steps = math.ceil(longest_request * CONTEXT_HEADROOM / CONTEXT_STEP)
    return min(limit, max(LEAST_CONTEXT, steps * CONTEXT_STEP))


def common_length(first: Sequence[int], second: Sequence[int]) -> int:
    """Return the length of the two sequences' common prefix."""
    if first == second[: len(first)]:  # the usual case, which needs no loop
        return len(first)
    pairs = enumerate(zip(first, second, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(first), len(second)))


def decode_output(tokenizer: Any, request: GenerationRequest, tokens: Sequence[int], cut_off: bool) -> Completion:
    """Return the generated tokens as text, up to the request's first end token or stop string."""
    kept = list(takewhile(lambda token: token not in request.end_tokens, tokens))
    return Completion(before_stop(tokenizer.decode(kept), request.stop), cut_off, len(kept))
