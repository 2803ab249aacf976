"""What goes to a model and what comes back."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

Method = Literal["staged", "adaptive", "paper", "random", "correctness"]
"""How a bank picks its items."""
Weighting = Literal["item", "subscenario"]
"""What counts equally in a scenario's score."""
Ask = Callable[[Sequence[str]], Sequence[float]]
"""The seam between statistics and models: item ids in, their scores in [0, 1] out (NaN where there is none)."""


@dataclass(frozen=True, slots=True)
class Item:
    """One question. `fields` holds what its protocol reads (`question`, `choices`, `answer`, ...), as JSON values."""

    item_id: str
    scenario: str
    subscenario: str
    fields: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Origin:
    """What gave a set of answers."""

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
    """Of the right answer's text, in nats. None for generation, as are the next two for likelihoods."""
    cut_off: bool | None = None
    unparsed: bool | None = None
    category: str | None = None
    """The rubric's category, where a grader or judge names one."""
    failure: str | None = None
    """Why the score is NaN."""
    prompt_digest: str = ""
    """Of the prompt and decoding, by which `regrade` knows that they are unchanged."""
    output_tokens: int | None = None
    """How many tokens the model wrote, thinking included."""
