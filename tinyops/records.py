"""These types go to a model and come back from it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, runtime_checkable

Method = Literal["staged", "adaptive", "paper", "random", "correctness"]
"""How a bank picks its items."""
Weighting = Literal["item", "subscenario"]
"""What counts equally in a scenario's score."""
WITHHELD = "the server filtered the reply or broke it off"
"""An answer with this `failure` has no output to grade."""


@dataclass(frozen=True, slots=True)
class Evidence:
    """An `ask` may return this in place of a number, to say more about an answer than its score.

    Args:
        score: The answer's score in [0, 1], or NaN if there is none.
        log_likelihoods: The model's log-likelihood of each of the item's choices, in their order.

    Example:
        >>> float(tinyops.Evidence(1, log_likelihoods=[-0.3, -2.1, -4.0]))
        1.0
    """

    score: float
    log_likelihoods: Sequence[float] | None = None

    def __float__(self) -> float:
        return float(self.score)


Ask = Callable[[Sequence[str]], Sequence[float | Evidence]]
"""Statistics reach a model only through such a function: item ids in, their scores out (NaN where there is none)."""


@runtime_checkable
class Prefetching(Protocol):
    """An `ask` that has this method is told of several calls ahead, so that its model can answer them at once."""

    def prefetch(self, calls: Sequence[Sequence[str]]) -> None:
        """Take the item ids of each of the next calls."""


@dataclass(frozen=True, slots=True)
class Item:
    """One question. `fields` holds what its protocol reads (`question`, `choices`, `answer`, ...), as JSON values."""

    item_id: str
    scenario: str
    subscenario: str
    fields: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Origin:
    """The weights, engine and precision that gave a set of answers."""

    checkpoint: str
    fingerprint: str
    engine: str
    dtype: str
    step: int | None = None


@dataclass(frozen=True, slots=True)
class Answer:
    """A model's graded answer to one item, with all that is needed to grade it again."""

    item_id: str
    scenario: str
    score: float
    prompt: str
    output: str
    """The generated text, or the likeliest choice."""
    trial: int = 0
    truncated: bool = False
    """Whether the prompt lost its start to fit the model's context."""
    log_likelihoods: tuple[float, ...] = ()
    right_log_probability: float | None = None
    """The log-probability of the right choice's text, in nats. It is None for generation."""
    cut_off: bool | None = None
    unparsed: bool | None = None
    category: str | None = None
    """The rubric's category, where a grader or judge names one."""
    failure: str | None = None
    """Why the score is NaN."""
    prompt_digest: str = ""
    """A hash of the prompt and decoding, by which `regrade` knows that they are unchanged."""
    output_tokens: int | None = None
    """How many tokens the model wrote, thinking included."""
    further_outputs: Sequence[str] = ()
    """The outputs after the first, for an lm-eval task with `repeats`."""
    greedy: Sequence[bool] = ()
    """Whether greedy decoding gives each choice, for an lm-eval task whose score depends on that."""

    @property
    def evidence(self) -> Evidence:
        """The part of the answer that the statistics get."""
        return Evidence(self.score, self.log_likelihoods or None)


Deliver = Callable[[Mapping[int, Answer]], object]
"""Such a function takes some answers as they arrive, each under its prompt's place in the list that was asked."""
