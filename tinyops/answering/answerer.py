"""An answerer encodes prompts, runs those that are not cached through an engine, and reads the replies."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from tinyops.answering.cache import ReplyCache
from tinyops.answering.encoder import EncodedPrompt, Encoder
from tinyops.engines.catalog import BATCH_SIZE
from tinyops.engines.engine import Completion, Engine, GenerationRequest, Reply, Request, ScoreRequest
from tinyops.errors import DiskError, EngineError, OutOfMemoryError, TinyopsError, first_line, is_out_of_memory
from tinyops.protocols.generation import Generation
from tinyops.protocols.prompts import Prompt
from tinyops.records import Answer, Origin


@dataclass
class Answerer:
    """An answerer puts prompts to one model.

    Args:
        engine: Runs the model.
        encoder: Turns prompts into the model's token ids.
        origin: Names the model in errors.
        batch_size: How many prompts go into one call of the engine. It is halved whenever memory runs out.
        cache: Holds the model's earlier replies. By default, they last as long as this object.
        running: Wraps each call of the engine, and is given its requests. It may load the weights first.
    """

    engine: Engine
    encoder: Encoder
    origin: Origin
    batch_size: int = BATCH_SIZE
    cache: ReplyCache = field(default_factory=ReplyCache)
    running: Callable[[list[Request]], AbstractContextManager[object]] = nullcontext

    def answer(self, prompts: Sequence[Prompt], seed: int = 0, trial: int = 0) -> Iterator[list[Answer]]:
        """Yield the answers batch by batch, in no particular order. Generated text is not graded yet."""
        waiting = sorted(prompts, key=lambda prompt: (prompt.item.scenario, prompt.shots, prompt.question))
        while waiting:
            if answers := self._answer_batch(self.encoder.encode(waiting[: self.batch_size], seed, trial), trial):
                yield answers
                del waiting[: len(answers)]

    def log_likelihoods(self, requests: Sequence[ScoreRequest]) -> list[float]:
        """Return the engine's log-likelihoods, without the cache, and raise if any is not finite."""
        values = self.engine.log_likelihoods(requests)
        if not all(map(math.isfinite, values)):
            raise EngineError(
                f"{self.origin.checkpoint} gives NaN or infinite log-probabilities in {self.origin.dtype}. "
                "Check whether training diverged, or try --dtype float32."
            )
        return values

    def _answer_batch(self, batch: list[EncodedPrompt], trial: int) -> list[Answer]:
        """Return the batch's answers. If it does not fit in memory, halve the batch size and return none."""
        keys = {request: self.cache.key(request) for encoded in batch for request in encoded.requests}
        replies = self.cache.get(list(keys.values()))
        if missing := {key: request for request, key in keys.items() if key not in replies}:
            with self.running(list(missing.values())):
                try:
                    fresh = self._run(missing)
                except OutOfMemoryError:
                    if len(batch) == 1:
                        raise
                    self.batch_size = len(batch) // 2
                    return []
            self.cache.put(fresh)
            replies |= fresh
        return [_read_replies(one, [replies[keys[request]] for request in one.requests], trial) for one in batch]

    def _run(self, requests: dict[bytes, Request]) -> dict[bytes, Reply]:
        scoring = {key: one for key, one in requests.items() if isinstance(one, ScoreRequest)}
        generating = {key: one for key, one in requests.items() if isinstance(one, GenerationRequest)}
        with explaining_failures(self.origin, "run"):
            values = self.log_likelihoods(list(scoring.values()))
            completions = self.engine.generate(list(generating.values()))
        return dict(zip(scoring, values, strict=True)) | dict(zip(generating, completions, strict=True))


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


def _read_replies(encoded: EncodedPrompt, replies: Sequence[Reply], trial: int) -> Answer:
    """Return the answer that the replies to one prompt amount to. Generated text has no score until it is graded."""
    prompt, scoring = encoded.prompt, encoded.prompt.protocol.scoring
    answer = partial(
        Answer, prompt.item.item_id, prompt.item.scenario, prompt=encoded.text, trial=trial, truncated=encoded.truncated
    )
    if encoded.reading:
        return answer(**encoded.reading.fields(prompt, replies))
    if isinstance(scoring, Generation):
        (completion,) = replies
        assert isinstance(completion, Completion)
        return answer(np.nan, output=completion.text, cut_off=completion.cut_off, output_tokens=completion.tokens)
    log_likelihoods = np.array(replies, dtype=float)
    return answer(log_likelihoods=tuple(log_likelihoods.tolist()), **scoring.outcome(prompt.options, log_likelihoods))
