"""One task's log, in the same shape whichever tool wrote it."""

from dataclasses import dataclass
from typing import Any

from tinyops.readers.blocks import ONLY_TRIAL
from tinyops.readers.matching import Document

EXPORT_FIELD = "tinyops"
"""In a document of an exported task, as JSON text: `item_id`, the item's `fields`, and its protocol's `digests`."""


@dataclass(frozen=True, slots=True)
class Reply:
    """What a model did with a document of an exported task: enough to grade it."""

    digests: list[str]
    fields: dict[str, Any]
    prompt: str
    prompt_changed: bool
    """Whether the harness added something to the exported prompt, such as a chat template."""
    outputs: tuple[str, ...]
    """The generated text, or each option's log-likelihood."""


@dataclass(frozen=True, slots=True)
class Sample:
    document: Document
    place: str
    scores: dict[str, Any]
    """By metric. One under a filter is named `metric,filter`."""
    trial: str = ONLY_TRIAL
    reply: Reply | None = None


@dataclass(frozen=True, slots=True)
class Framing:
    """What a harness put around its task's prompts."""

    chat_template: str | None
    """None if there was none, and empty if a server applied its own."""
    has_system_prompt: bool
    shots_as_turns: bool


@dataclass(frozen=True, slots=True)
class Log:
    name: str
    model: str
    task: str
    samples: list[Sample]
    shots: int | None = None
    framing: Framing | None = None
    """None where the log does not record it."""
