"""A model in training answers on the trainer's own devices, between two of its steps."""

import copy
import gc
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from time import perf_counter
from typing import Any

import torch

from tinyops.answering.answerer import Answerer
from tinyops.answering.batches import BatchSizes
from tinyops.answering.encoder import Encoder
from tinyops.engines.catalog import BATCH_SIZE, REFERENCE_ENGINE, STREAM_SIZE, outputs_at_once, resolve_auto
from tinyops.engines.ranks import Ranks, SplitEngine
from tinyops.engines.transformers_engine import InMemoryEngine, speed_up
from tinyops.engines.twin import WAY_THAT_WORKS, Twin, check_can_twin, language_model
from tinyops.errors import InputError, OutOfMemoryError
from tinyops.protocols.prompts import Prompt
from tinyops.records import Deliver, Origin
from tinyops.settings import Settings


def encoder_for(module: Any, tokenizer: Any, settings: Settings) -> Encoder:
    """Return the encoder of a model in memory. It has a tokenizer of its own, since a call resets one's padding."""
    model = language_model(module)
    return Encoder(copy.deepcopy(tokenizer), model.config, settings.max_length, model.generation_config.eos_token_id)


class LiveModel:
    """A `Model` whose weights are in a trainer's memory. Every rank makes one and opens it, and rank 0 asks it."""

    origin: Origin

    def __init__(self, module: Any, tokenizer: Any, name: str, settings: Settings, ranks: Ranks) -> None:
        check_can_twin(module)
        self._module, self._name, self._ranks = language_model(module), name, ranks
        self._settings = resolve_auto(settings.model_copy(update={"engine": REFERENCE_ENGINE}))
        self._encoder = encoder_for(module, tokenizer, settings)
        self._batch_sizes = BatchSizes(
            *((settings.batch_size or size) * ranks.count for size in (BATCH_SIZE, STREAM_SIZE))
        )
        self.outputs_at_once = outputs_at_once(self._settings, torch.cuda.is_available()) * ranks.count
        self.work = Counter[str]()
        self._twin: Twin | None = None
        self._engine: SplitEngine | None = None
        self.seconds: dict[str, float] = {}
        """The time spent in `load` and in `model` since it was opened."""

    def open(self, step: int) -> None:
        """Take the weights as they are now."""
        start, is_first = perf_counter(), not self.seconds
        try:
            self._ranks.together(self._make_twin)
        except OutOfMemoryError as error:
            raise OutOfMemoryError(
                f"{error} Each needs room for the whole model in {self._settings.dtype}. {WAY_THAT_WORKS}."
            ) from None
        fingerprints = self._ranks.together(self._start_engine)
        if is_first and len(set(fingerprints)) > 1:
            raise InputError(
                "The ranks hold different weights, so they cannot share the items. Begin scoring after the model has "
                f"been wrapped for DDP or FSDP2. For a model that is split in another way: {WAY_THAT_WORKS}."
            )
        self.origin = Origin(f"{self._name} in training", fingerprints[0], REFERENCE_ENGINE, self._settings.dtype, step)
        self.seconds = {"load": perf_counter() - start, "model": 0}

    def lead[Value](self, ask: Callable[[], Value]) -> Value | None:
        """Call `ask` on rank 0, which may then use `answer`. The other ranks help with that, and return None."""
        assert self._engine
        if self._ranks.rank:
            self._engine.serve()
            return None
        try:
            return ask()
        finally:
            self._engine.dismiss()

    def answer(self, prompts: Sequence[Prompt], deliver: Deliver) -> None:
        assert self._engine
        answerer = Answerer(self._engine, self._encoder, self.origin, self._batch_sizes, running=self._running)
        for answers in answerer.stream(prompts, self._settings.seed):
            deliver(answers)

    def close(self) -> None:
        """Give the memory back to the trainer."""
        self._twin = self._engine = None
        gc.collect()
        if torch.cuda.is_initialized():
            torch.cuda.empty_cache()

    def _make_twin(self) -> None:
        self._twin = Twin(self._module, getattr(torch, self._settings.dtype))

    def _start_engine(self) -> str:
        assert self._twin
        self._twin.gather()
        speed_up(self._twin.model)
        self._engine = SplitEngine(self._ranks, InMemoryEngine(self._twin.model, self._encoder.tokenizer))
        self.work = self._engine.work
        return self._twin.fingerprint()

    @contextmanager
    def _running(self, _: object) -> Iterator[None]:
        start = perf_counter()
        yield
        self.seconds["model"] += perf_counter() - start
