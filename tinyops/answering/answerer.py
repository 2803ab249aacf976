"""An answerer encodes prompts, runs those that are not cached through an engine, and reads the replies."""

import math
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from time import monotonic

import numpy as np

from tinyops.answering.batches import BatchSizes, longest_first
from tinyops.answering.cache import ReplyCache
from tinyops.answering.encoder import EncodedPrompt, Encoder
from tinyops.engines.engine import Completion, Engine, GenerationRequest, Reply, Request, ScoreRequest
from tinyops.errors import DiskError, EngineError, OutOfMemoryError, TinyopsError, first_line, is_out_of_memory
from tinyops.protocols.generation import Generation
from tinyops.protocols.prompts import Prompt
from tinyops.records import Answer, Origin

_SECONDS_TO_GATHER = 0.5
"""Finished outputs are passed on this often at most, as each time costs a write to the cache and a message."""


@dataclass
class Answerer:
    """An answerer puts prompts to one model.

    Args:
        engine: Runs the model.
        encoder: Turns prompts into the model's token ids.
        origin: Names the model in errors.
        batch_sizes: How many prompts go into one call of the engine.
        cache: Holds the model's earlier replies. By default, they last as long as this object.
        running: Wraps each wait for the engine, and is given its requests. It may load the weights first.
    """

    engine: Engine
    encoder: Encoder
    origin: Origin
    batch_sizes: BatchSizes = field(default_factory=BatchSizes)
    cache: ReplyCache = field(default_factory=ReplyCache)
    running: Callable[[list[Request]], AbstractContextManager[object]] = nullcontext

    def answer(self, prompts: Sequence[Prompt], seed: int = 0) -> Iterator[list[Answer]]:
        """Yield the answers some at a time, in no particular order. Generated text is not graded yet."""
        return (list(answers.values()) for answers in self.stream(prompts, seed))

    def stream(self, prompts: Sequence[Prompt], seed: int = 0) -> Iterator[dict[int, Answer]]:
        """Yield the answers as they finish, by their prompts' places."""
        waiting = longest_first(prompts)
        while waiting:
            places = self.batch_sizes.first_batch(prompts, waiting)
            batch = dict(zip(places, self.encoder.encode([prompts[place] for place in places], seed), strict=True))
            yield from self._answer_batch(batch)
            waiting = [*batch, *waiting[len(places) :]]

    def log_likelihoods(self, requests: Sequence[ScoreRequest]) -> list[float]:
        """Return the engine's log-likelihoods, without the cache, and raise if any is not finite."""
        values = self.engine.log_likelihoods(requests)
        if not all(map(math.isfinite, values)):
            raise EngineError(
                f"{self.origin.checkpoint} gives NaN or infinite log-probabilities in {self.origin.dtype}. "
                "Check whether training diverged, or try --dtype float32."
            )
        return values

    def _answer_batch(self, batch: dict[int, EncodedPrompt]) -> Iterator[dict[int, Answer]]:
        """Yield answers, and take their prompts out of the batch. If memory runs out, the rest stay in it."""
        keys = {place: list(map(self.cache.key, one.requests)) for place, one in batch.items()}
        requests = {key: one for place in batch for key, one in zip(keys[place], batch[place].requests, strict=True)}
        replies, prompts = self.cache.get(list(requests)), [one.prompt for one in batch.values()]
        missing = {key: request for key, request in requests.items() if key not in replies}
        with closing(self._run(missing)) as arrivals:
            while True:
                if ready := [place for place in batch if all(key in replies for key in keys[place])]:
                    yield {at: _read_replies(batch.pop(at), [replies[key] for key in keys[at]]) for at in ready}
                if not batch:
                    return
                with self.running(list(missing.values())):
                    try:
                        fresh = _gather(arrivals)
                    except OutOfMemoryError:
                        if len(prompts) == 1:
                            raise
                        return self.batch_sizes.halve(prompts)
                self.cache.put(fresh)
                replies |= fresh

    def _run(self, requests: dict[bytes, Request]) -> Generator[dict[bytes, Reply]]:
        scoring = {key: one for key, one in requests.items() if isinstance(one, ScoreRequest)}
        generating = {key: one for key, one in requests.items() if isinstance(one, GenerationRequest)}
        with explaining_failures(self.origin, "run"):
            if scoring:
                yield dict(zip(scoring, self.log_likelihoods(list(scoring.values())), strict=True))
            if keys := list(generating):
                for completions in self.engine.stream(list(generating.values())):
                    yield {keys[place]: completion for place, completion in completions.items()}


def _gather(arrivals: Iterator[dict[bytes, Reply]]) -> dict[bytes, Reply]:
    """Return the next replies, with all that follow within a moment."""
    deadline, replies = monotonic() + _SECONDS_TO_GATHER, next(arrivals)
    while monotonic() < deadline and (more := next(arrivals, None)):
        replies |= more
    return replies


@contextmanager
def explaining_failures(origin: Origin, action: str) -> Iterator[None]:
    """Turn any other library's error into one that names the model, the action that failed and a remedy."""
    try:
        yield
    except TinyopsError:
        raise
    except Exception as error:
        cause = f"{origin.engine} could not {action} {origin.checkpoint}: {first_line(error)}"
        if is_out_of_memory(error):
            remedy = "Raise gpus_per_worker, lower max_length or dtype, or quantise through vllm_options"
            raise OutOfMemoryError(f"{cause}. {remedy}.") from error
        if "No space left" in str(error):  # safetensors does not pass on the error's number
            raise DiskError(f"{cause}. Make room in cache_dir.") from error
        raise EngineError(f"{cause}. Check that the folder loads with `from_pretrained`.") from error


def _read_replies(encoded: EncodedPrompt, replies: Sequence[Reply]) -> Answer:
    """Return the answer that the replies to one prompt amount to. Generated text has no score until it is graded."""
    prompt, scoring = encoded.prompt, encoded.prompt.protocol.scoring
    item, trial = prompt.item, prompt.trial
    answer = partial(Answer, item.item_id, item.scenario, prompt=encoded.text, trial=trial, truncated=encoded.truncated)
    if encoded.reading:
        return answer(**encoded.reading.fields(prompt, replies))
    if isinstance(scoring, Generation):
        (completion,) = replies
        assert isinstance(completion, Completion)
        return answer(np.nan, output=completion.text, cut_off=completion.cut_off, output_tokens=completion.tokens)
    log_likelihoods = np.array(replies, dtype=float)
    return answer(log_likelihoods=tuple(log_likelihoods.tolist()), **scoring.outcome(prompt.options, log_likelihoods))
