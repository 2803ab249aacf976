"""Every tool's log of a task is read into the same shape, a `Log`."""

from dataclasses import dataclass
from typing import Any

from tinyops.readers.blocks import ONLY_TRIAL
from tinyops.readers.matching import Document

EXPORT_FIELD = "tinyops"
"""This field of an exported document holds JSON: `item_id`, the item's `fields` and its protocol's `digests`."""


@dataclass(frozen=True, slots=True)
class Reply:
    """A reply holds what a model was asked and gave for a document of an exported task, which is enough to grade it."""

    digests: list[str]
    fields: dict[str, Any]
    prompt: str
    prompt_changed: bool
    """Whether the harness added something to the exported prompt, such as a chat template."""
    outputs: tuple[str, ...]
    """The generated text, or each option's log-likelihood."""


@dataclass(frozen=True, slots=True)
class Sample:
    """A sample is one trial of one document, with its scores."""

    document: Document
    place: str
    scores: dict[str, Any]
    """The scores by metric. A metric under a filter is named `metric,filter`."""
    trial: str = ONLY_TRIAL
    reply: Reply | None = None


@dataclass(frozen=True, slots=True)
class Framing:
    """A framing records what a harness put around its task's prompts."""

    chat_template: str | None
    """None if there was none, and empty if a server applied its own."""
    has_system_prompt: bool
    shots_as_turns: bool


@dataclass(frozen=True, slots=True)
class Log:
    """A log holds one model's samples on one task."""

    name: str
    model: str
    task: str
    samples: list[Sample]
    shots: int | None = None
    framing: Framing | None = None
    """None where the log does not record it."""
