"""A protocol is data: templates for the prompt, solved examples, and one way of scoring."""

import hashlib
import json
from typing import Annotated, Any, Self

from pydantic import Field, NonNegativeInt, model_validator

from tinyops.config import Frozen
from tinyops.protocols.generation import Generation
from tinyops.protocols.likelihood import Choice, Cloze, Letter, TrueMass
from tinyops.protocols.templates import Template
from tinyops.records import Weighting

ANY_SUBSCENARIO = "*"


class Protocol(Frozen):
    name: str
    prompt: Template
    scoring: Annotated[Choice | Letter | Cloze | TrueMass | Generation, Field(discriminator="kind")]
    preamble: Template = ""
    """Stands once, before the shots."""
    shots: NonNegativeInt = 0
    examples: dict[str, tuple[dict[str, Any], ...]] = {}  # noqa: RUF012
    """The shots by subscenario. They are the same for every item, so that an engine computes them once."""
    separator: str = "\n\n"
    delimiter: str = " "
    """Stands between a prompt and its answer."""
    bos: bool | None = None
    """Whether a prompt starts with the BOS token. None follows the tokenizer's own habit."""
    chat: bool = False
    system: Template = ""
    chat_template: str | None = None
    """In place of the tokenizer's own."""
    chat_options: dict[str, bool | int | str] = {}  # noqa: RUF012
    """Variables of the chat template, such as `enable_thinking`."""
    weighting: Weighting = "item"
    """For a new bank. A bank records its own, so this is no part of the digest."""

    @model_validator(mode="after")
    def _chat_keys_need_chat(self) -> Self:
        if not self.chat and (self.system or self.chat_template or self.chat_options):
            raise ValueError("system, chat_template and chat_options need chat: true")
        return self

    @property
    def digest(self) -> str:
        """Identifies the protocol. Defaults are left out, so that a new option changes no existing digest."""
        content = self.model_dump(mode="json", exclude_defaults=True, exclude={"name", "weighting"})
        return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:12]

    def shots_for(self, subscenario: str) -> tuple[dict[str, Any], ...]:
        return self.examples.get(subscenario, self.examples.get(ANY_SUBSCENARIO, ()))[: self.shots]
