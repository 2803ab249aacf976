"""This module loads one checkpoint after another into an engine, and checks that its weights took effect."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from time import perf_counter

import torch

from tinyops.answering.answerer import Answerer, explaining_failures
from tinyops.answering.batches import BatchSizes
from tinyops.answering.cache import ReplyCache
from tinyops.answering.encoder import Encoder, as_tokens
from tinyops.checkpoints.adapters import was_trained
from tinyops.checkpoints.checkpoint import Checkpoint
from tinyops.engines.catalog import BATCH_SIZE, STREAM_SIZE, engine_traits, make_engine, resolve_auto
from tinyops.engines.devices import check_gpus_are_free, describe_devices
from tinyops.engines.engine import Change, Request, ScoreRequest, context_for
from tinyops.engines.pretrained import load_config, load_tokenizer, read_end_tokens
from tinyops.errors import CheckpointError
from tinyops.protocols.prompts import Prompt
from tinyops.records import Answer, Origin
from tinyops.scratch import Scratch
from tinyops.settings import Settings

_PROBE = "In 1952, seven ships left the harbour; only 3 came back. Why?"


class CheckpointAnswerer:
    """This answerer serves whichever checkpoint was opened last, and loads it when the cache first lacks a reply."""

    def __init__(
        self, settings: Settings, gpu_share: float = 0, scratch: Scratch | None = None, longest_request: int = 0
    ) -> None:
        self.longest_request = longest_request
        """The most tokens that this engine, or the one that it replaces, was asked for. It sizes the context."""
        self._settings = settings = resolve_auto(settings)
        self._traits = traits = engine_traits(settings)
        if gpu_share >= 1:
            check_gpus_are_free()
        self._engine = make_engine(settings, gpu_share, scratch)
        self._version = version(traits.package) if traits.package else ""
        self._options = traits.options(settings)
        self._precision = "+".join(filter(None, (settings.dtype, self._options.get("quantization"))))
        scored = traits.gpu_batch_size if torch.cuda.is_available() else BATCH_SIZE
        self._batch_sizes = BatchSizes(settings.batch_size or scored, settings.batch_size or STREAM_SIZE)
        self._encoder_key: object = None
        self._probed: dict[str, float] = {}
        self._loaded: object = None
        self._seconds: dict[str, float] = defaultdict(float)

    def describe_engine(self) -> str:
        """Name the engine, its release, its precision (such as `bfloat16+fp8`) and its devices."""
        engine = " ".join(filter(None, (self._settings.engine, self._version, "in", self._precision)))
        return f"{engine} on {describe_devices()}" if self._traits.loads_weights else engine

    def open(self, checkpoint: Checkpoint) -> tuple[Origin, Change]:
        """Turn to this checkpoint, and return its origin and what the engine must do to run it."""
        self._checkpoint = checkpoint
        name, fingerprint = checkpoint.name, checkpoint.fingerprint
        self._origin = origin = Origin(name, fingerprint, self._settings.engine, self._precision, checkpoint.step)
        self._update_encoder()
        self._answerer = Answerer(self._engine, self._encoder, origin, self._batch_sizes, self._cache(), self._running)
        return origin, self._engine.change_for(checkpoint)

    def answer(self, prompts: Sequence[Prompt], seed: int = 0) -> Iterator[list[Answer]]:
        """Yield the open checkpoint's answers some at a time, in no particular order."""
        return self._answerer.answer(prompts, seed)

    def stream(self, prompts: Sequence[Prompt], seed: int = 0) -> Iterator[dict[int, Answer]]:
        """Yield the open checkpoint's answers as they finish, by their prompts' places."""
        return self._answerer.stream(prompts, seed)

    def probe(self) -> float:
        """Return the log-likelihood of a fixed text, which tells one set of weights from another."""
        self._load()
        return self._probed[self._checkpoint.fingerprint]

    def take_seconds(self) -> dict[str, float]:
        """Return the time spent in `load` and in `model` since the last call."""
        seconds, self._seconds = self._seconds, defaultdict(float)
        return dict(seconds)

    def take_work(self) -> dict[str, int]:
        """Return the engine's sequential `steps` and computed `tokens` since the last call."""
        work = dict(self._engine.work)
        self._engine.work.clear()
        return work

    def _update_encoder(self) -> None:
        """Make the checkpoint's encoder, unless the last one fits it. That one has the prompts tokenised already."""
        checkpoint, settings = self._checkpoint, self._settings
        end_tokens = as_tokens(*read_end_tokens(checkpoint))
        if (key := (checkpoint.architecture, checkpoint.tokenizer_fingerprint, end_tokens)) != self._encoder_key:
            with self._timing("load"), explaining_failures(self._origin, "read the tokenizer or configuration of"):
                tokenizer, config = load_tokenizer(checkpoint, settings), load_config(checkpoint, settings)
                self._encoder = Encoder(tokenizer, config, settings.max_length, end_tokens, checkpoint.vocabulary_size)
            self._encoder_key = key

    def _cache(self) -> ReplyCache:
        settings = self._settings
        if not (settings.cache if self._traits.loads_weights else settings.caches_served):
            return ReplyCache()
        scope = repr((self._origin.fingerprint, self._encoder_key, settings.engine, self._version, settings.dtype))
        scope += json.dumps(self._options, sort_keys=True) if self._options else ""
        return ReplyCache(settings.cache_dir / "answers", settings.cache_gb, scope)

    @contextmanager
    def _running(self, requests: list[Request]) -> Iterator[None]:
        self.longest_request = max(self.longest_request, *(request.length for request in requests))
        self._load()
        with self._timing("model"):
            yield
        self._checkpoint.check_unchanged()

    def _load(self) -> None:
        checkpoint = self._checkpoint
        if self._loaded == (checkpoint.fingerprint, self._encoder_key):
            return
        self._loaded = None
        with self._timing("load"), explaining_failures(self._origin, "load"):
            self._load_and_probe(checkpoint)
            if (base := checkpoint.base) and not checkpoint.alters_base:  # those are applied by PEFT, which is checked
                if base.fingerprint not in self._probed:
                    self._load_and_probe(base)
                    self._load_and_probe(checkpoint)
                changed_nothing = self._probed[checkpoint.fingerprint] == self._probed[base.fingerprint]
                if changed_nothing and was_trained(checkpoint.save.shards):
                    raise CheckpointError(
                        f"The adapter {checkpoint.name} changed nothing in {base.name} under {self._settings.engine}. "
                        "Check its base model and target_modules, or merge it with `merge_and_unload`."
                    )
        self._loaded = checkpoint.fingerprint, self._encoder_key

    def _load_and_probe(self, checkpoint: Checkpoint) -> None:
        encoder = self._encoder
        self._engine.load(checkpoint, encoder.tokenizer, context_for(self.longest_request, encoder.context_length))
        if self._traits.loads_weights:  # a server may give no log-probabilities, and generation needs none
            tokens = encoder.tokens(_PROBE)[: encoder.context_length - 1]
            probe = ScoreRequest(tokens, len(tokens) - 1)
            (self._probed[checkpoint.fingerprint],) = self._answerer.log_likelihoods([probe])

    @contextmanager
    def _timing(self, clock: str) -> Iterator[None]:
        start = perf_counter()
        try:
            yield
        finally:
            self._seconds[clock] += perf_counter() - start
