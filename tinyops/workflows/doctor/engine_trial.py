"""The real engine is tried on the real device, to see whether its numbers are right and how fast it is."""

import secrets
from collections.abc import Sequence
from functools import partial

import numpy as np

from tinyops.checkpoints.locate import Source
from tinyops.cluster.worker import Worker
from tinyops.errors import EngineError
from tinyops.protocols.prompts import Prompt, Prompter
from tinyops.protocols.protocol import Protocol
from tinyops.records import Answer, Item
from tinyops.workflows.doctor.tiny_model import plain_log_likelihoods, save_trial_model

FLOAT32_TOLERANCE, SIXTEEN_BIT_TOLERANCE = 0.01, 0.75
"""In nats per choice. bfloat16 moves a real model's log-likelihoods by tenths, and other weights by several."""
_QUESTIONS, _OUTPUTS, _OUTPUT_TOKENS = 6, 32, 32
_PREAMBLE = "Each question below asks for the sum of two numbers, and is followed by its answer in words.\n\n" * 2
_CHOICES = ["It is odd.", "An even one", "no"]


class Trial:
    """A trial of an engine. Its prompts and tiny models are new each time, so that no cache can answer for it."""

    def __init__(self) -> None:
        self._seed = secrets.randbits(31)
        self._choosing = self._prompts(_QUESTIONS, {"kind": "choice"})

    def tiny_model(self, number: int) -> Source:
        """Return one of the trial's tiny models, which the worker writes for itself."""
        return Source(f"tiny model {number}", partial(save_trial_model, self._seed + number))

    def check_tiny_model(self, worker: Worker, number: int) -> str:
        """Compare the engine's log-likelihoods of a tiny model with those of plain forward passes."""
        given = self.log_likelihoods(worker, source := self.tiny_model(number))
        expected = plain_log_likelihoods(self._seed + number, self._choosing)
        return compared(given, expected, worker.open(source).dtype, "a plain forward pass")

    def log_likelihoods(self, worker: Worker, source: Source) -> np.ndarray:
        """Return the engine's log-likelihoods of the trial's choices."""
        return np.ravel([answer.log_likelihoods for answer in _answers(worker, source, self._choosing)])

    def speed(self, worker: Worker, source: Source) -> str:
        """Time the writing of one batch of outputs, after another that warms the engine up."""
        prompts = self._prompts(2 * _OUTPUTS, {"kind": "generation", "max_tokens": _OUTPUT_TOKENS})
        _answers(worker, source, prompts[:_OUTPUTS])
        before = worker.seconds["model"]
        tokens = sum(answer.output_tokens or 0 for answer in _answers(worker, source, prompts[_OUTPUTS:]))
        rate = tokens / (worker.seconds["model"] - before)
        return f"{source.name} writes {rate:,.0f} tokens per second, in {_OUTPUTS} outputs at once"

    def _prompts(self, count: int, scoring: dict[str, object]) -> list[Prompt]:
        prompt = "Question: What is {{ question }}?\nAnswer:"
        prompter = Prompter(Protocol(name="trial", preamble=_PREAMBLE, prompt=prompt, scoring=scoring))
        fields = ({"question": f"{self._seed} + {n}", "choices": _CHOICES, "answer": 0} for n in range(count))
        return [prompter(Item(str(n), "trial", "trial", own)) for n, own in enumerate(fields)]


def compared(given: np.ndarray, expected: np.ndarray, dtype: str, reference: str) -> str:
    """Say how close the log-likelihoods are to the reference's, or raise an error if the gap is no rounding."""
    gap, tolerance = np.abs(given - expected).max(), FLOAT32_TOLERANCE if dtype == "float32" else SIXTEEN_BIT_TOLERANCE
    if "+" in dtype:
        return f"{dtype} moves log-likelihoods by up to {gap:.2g} nats from {reference}. Check without it for a verdict"
    if not gap <= tolerance:
        raise EngineError(
            f"Log-likelihoods differ from those of {reference} by up to {gap:.2g} nats, where {dtype} explains "
            f"{tolerance:g}. Try --dtype float32 or another --engine, and report it."
        )
    return f"{len(given)} log-likelihoods are within {gap:.2g} nats of {reference}"


def _answers(worker: Worker, source: Source, prompts: Sequence[Prompt]) -> list[Answer]:
    return worker.answer(source, prompts)
