"""One engine answering prompts for one checkpoint after another."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from time import perf_counter

import torch

from tinyops.answering.cache import Reply, ReplyCache, Request, cache_key
from tinyops.answering.encoder import Encoder
from tinyops.answering.replies import read_replies
from tinyops.checkpoints.adapters import read_tensors
from tinyops.checkpoints.checkpoint import Checkpoint
from tinyops.engines.catalog import BATCH_SIZE, engine_traits, make_engine, resolve_auto
from tinyops.engines.devices import check_gpus_are_free, describe_devices
from tinyops.engines.engine import Change, ScoreRequest, WriteRequest, context_for
from tinyops.errors import CheckpointError, DiskError, EngineError, OutOfMemoryError, TinyopsError, first_line
from tinyops.protocols.prompts import Prompt
from tinyops.records import Answer, Origin
from tinyops.scratch import Scratch
from tinyops.settings import Settings

_PROBE = "In 1952, seven ships left the harbour; only 3 came back. Why?"
_SIGNS_OF_NO_MEMORY = ("out of memory", "allocate memory", "KV cache", "cache blocks", "Free memory on device")


class Answerer:
    """Weights are loaded when the cache first lacks a reply."""

    def __init__(
        self, settings: Settings, gpu_share: float = 0, scratch: Scratch | None = None, longest_request: int = 0
    ) -> None:
        self.longest_request = longest_request
        """In tokens, of those that this engine or the one before it was asked. An engine is sized by it."""
        self._settings = resolve_auto(settings)
        self._traits = traits = engine_traits(self._settings)
        if gpu_share >= 1:
            check_gpus_are_free()
        self._engine = make_engine(self._settings, gpu_share, scratch)
        self._engine_version = version(traits.package) if traits.package else ""
        self._options = traits.options(self._settings)
        self._batch_size = settings.batch_size or (traits.gpu_batch_size if torch.cuda.is_available() else BATCH_SIZE)
        self._checkpoint: Checkpoint
        self._encoder: Encoder
        self._cache: ReplyCache
        self._probed: dict[str, float] = {}
        self._loaded: tuple[str, object] | None = None
        self._seconds: dict[str, float] = defaultdict(float)

    @property
    def description(self) -> str:
        """The engine, its release, its precision and its devices."""
        engine = " ".join(filter(None, (self._settings.engine, self._engine_version, "in", self._precision)))
        return f"{engine} on {describe_devices()}" if self._traits.loads_weights else engine

    @property
    def _precision(self) -> str:
        """The dtype, and any quantisation that the user has asked for, as in `bfloat16+fp8`."""
        return "+".join(filter(None, (self._settings.dtype, self._options.get("quantization"))))

    def open(self, checkpoint: Checkpoint) -> tuple[Origin, Change]:
        self._checkpoint = checkpoint
        lasting = self._settings.cache and self._traits.loads_weights  # a server's weights may change unseen
        self._cache = ReplyCache(self._settings.cache_dir / "answers" if lasting else None, self._settings.cache_gb)
        if not hasattr(self, "_encoder") or self._encoder.key != Encoder.key_for(checkpoint):
            with self._working("load", "read the tokenizer or configuration of"):
                self._encoder = Encoder(checkpoint, self._settings)
        settings = self._settings
        origin = Origin(checkpoint.name, checkpoint.fingerprint, settings.engine, self._precision, checkpoint.step)
        return origin, self._engine.change_for(checkpoint)

    def answer(self, prompts: Sequence[Prompt], seed: int = 0, trial: int = 0) -> Iterator[list[Answer]]:
        """Yield the answers batch by batch, in no particular order."""
        waiting = sorted(prompts, key=lambda prompt: (prompt.item.scenario, prompt.shots, prompt.question))
        while waiting:
            batch = waiting[: self._batch_size]
            try:
                yield self._answer_batch(batch, seed, trial)
                del waiting[: len(batch)]
            except OutOfMemoryError:
                if len(batch) == 1 or self._loaded is None:
                    raise
                self._batch_size = len(batch) // 2

    def probe(self) -> float:
        """The log-likelihood of a fixed text, which tells one set of weights from another."""
        self._load()
        return self._probed[self._checkpoint.fingerprint]

    def take_seconds(self) -> dict[str, float]:
        """The time spent in `load` and in `model` since the last call."""
        seconds, self._seconds = self._seconds, defaultdict(float)
        return dict(seconds)

    def _answer_batch(self, prompts: Sequence[Prompt], seed: int, trial: int) -> list[Answer]:
        checkpoint, settings = self._checkpoint, self._settings
        scope = repr((checkpoint.fingerprint, self._encoder.key, settings.engine, self._engine_version, settings.dtype))
        scope += json.dumps(self._options, sort_keys=True) if self._options else ""
        encoded = self._encoder.encode(prompts, seed, trial)
        keys = [[cache_key(scope, request) for request in item.requests] for item in encoded]
        replies = self._cache.get([key for item_keys in keys for key in item_keys])
        missing = {
            key: request
            for item, item_keys in zip(encoded, keys, strict=True)
            for key, request in zip(item_keys, item.requests, strict=True)
            if key not in replies
        }
        if missing:
            fresh = self._run(missing)
            checkpoint.check_unchanged()
            self._cache.put(fresh)
            replies |= fresh
        return [
            read_replies(item, [replies[key] for key in own], trial) for item, own in zip(encoded, keys, strict=True)
        ]

    def _run(self, requests: dict[bytes, Request]) -> dict[bytes, Reply]:
        self.longest_request = max(self.longest_request, *(request.length for request in requests.values()))
        self._load()
        scoring = {key: request for key, request in requests.items() if isinstance(request, ScoreRequest)}
        writing = {key: request for key, request in requests.items() if isinstance(request, WriteRequest)}
        with self._working("model", "run"):
            replies: list[Reply] = [
                *self._log_likelihoods(list(scoring.values())),
                *self._engine.generate(list(writing.values())),
            ]
        return dict(zip([*scoring, *writing], replies, strict=True))

    def _log_likelihoods(self, requests: list[ScoreRequest]) -> list[float]:
        values = self._engine.log_likelihoods(requests)
        if not all(map(math.isfinite, values)):
            raise EngineError(
                f"{self._checkpoint.name} gives NaN or infinite log-probabilities in {self._settings.dtype}. "
                "Check whether training diverged, or try --dtype float32."
            )
        return values

    def _load(self) -> None:
        checkpoint = self._checkpoint
        if self._loaded == (checkpoint.fingerprint, self._encoder.key):
            return
        self._loaded = None
        with self._working("load", "load"):
            self._load_and_probe(checkpoint)
            if (base := checkpoint.base) and not checkpoint.alters_base:  # those are applied by PEFT, which is checked
                if base.fingerprint not in self._probed:
                    self._load_and_probe(base)
                    self._load_and_probe(checkpoint)
                if self._probed[checkpoint.fingerprint] == self._probed[base.fingerprint] and _was_trained(checkpoint):
                    raise CheckpointError(
                        f"The adapter {checkpoint.name} changed nothing in {base.name} under {self._settings.engine}. "
                        "Check its base model and target_modules, or merge it with `merge_and_unload`."
                    )
        self._loaded = checkpoint.fingerprint, self._encoder.key

    def _load_and_probe(self, checkpoint: Checkpoint) -> None:
        context_length = context_for(self.longest_request, self._encoder.context_length)
        self._engine.load(checkpoint, self._encoder.tokenizer, context_length)
        if not self._traits.loads_weights:  # it may give no log-probabilities, and generation needs none
            return
        tokens = self._encoder.tokens(_PROBE)[: self._encoder.context_length - 1]
        (self._probed[checkpoint.fingerprint],) = self._log_likelihoods([ScoreRequest(tokens, len(tokens) - 1)])

    @contextmanager
    def _working(self, clock: str, action: str) -> Iterator[None]:
        start = perf_counter()
        try:
            yield
        except TinyopsError:
            raise
        except Exception as error:
            cause = f"{self._settings.engine} could not {action} {self._checkpoint.name}: {first_line(error)}"
            if isinstance(error, MemoryError) or any(s in str(error) for s in _SIGNS_OF_NO_MEMORY):
                remedy = "Raise gpus_per_worker, lower max_length or dtype, or quantise through vllm_options"
                raise OutOfMemoryError(f"{cause}. {remedy}.") from error
            if "No space left" in str(error):  # safetensors does not pass on the error's number
                raise DiskError(f"{cause}. Make room in cache_dir.") from error
            raise EngineError(f"{cause}. Check that the folder loads with `from_pretrained`.") from error
        finally:
            self._seconds[clock] += perf_counter() - start


def _was_trained(adapter: Checkpoint) -> bool:
    """LoRA's B matrices start at zero, so an adapter saved before its first update rightly changes nothing."""
    return any(tensor.any() for name, tensor in read_tensors(adapter.shards).items() if "lora_B" in name)
