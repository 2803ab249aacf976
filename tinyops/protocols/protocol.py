"""A protocol is data: templates for the prompt, solved examples, and one way of scoring."""

import hashlib
import json
from typing import Annotated, Any, Self

from pydantic import Field, NonNegativeInt, model_validator

from tinyops.config import Frozen
from tinyops.errors import InputError
from tinyops.protocols.equivalence import Equivalence
from tinyops.protocols.generation import Generation
from tinyops.protocols.likelihood import Choice, Cloze, Fields, Letter, TrueMass
from tinyops.protocols.marking import Marker, graded_text, score_of
from tinyops.protocols.task_ref import TaskRef
from tinyops.records import Item, Weighting
from tinyops.templates import Template

ANY_SUBSCENARIO = "*"
_EQUIVALENCE = Equivalence()  # its process starts at the first use, and would take a second for each call


class Protocol(Frozen):
    """A protocol says how an item becomes a prompt, and how the model's output is scored. See docs/protocols.md."""

    name: str
    prompt: Template
    scoring: Annotated[Choice | Letter | Cloze | TrueMass | Generation, Field(discriminator="kind")]
    preamble: Template = ""
    """The text that stands once, before the shots."""
    shots: NonNegativeInt = 0
    examples: dict[str, tuple[dict[str, Any], ...]] = {}  # noqa: RUF012
    """The shots by subscenario. They are the same for every item, so that an engine computes them once."""
    separator: str = "\n\n"
    delimiter: str = " "
    """The text between a prompt and its answer."""
    bos: bool | None = None
    """Whether a prompt starts with the BOS token. None follows the tokenizer's own habit."""
    chat: bool = False
    system: Template = ""
    chat_template: str | None = None
    """A chat template to use in place of the tokenizer's own."""
    chat_options: dict[str, bool | int | str] = {}  # noqa: RUF012
    """Variables of the chat template, such as `enable_thinking`."""
    weighting: Weighting = "item"
    """The weighting of a new bank. A bank records its own, so this is no part of the digest."""
    task: TaskRef | None = Field(default=None, exclude_if=lambda task: task is None)
    """The lm-eval task that builds the prompts and scores the outputs. Templates that are set replace its own."""

    @model_validator(mode="after")
    def _chat_keys_need_chat(self) -> Self:
        if not self.chat and (self.system or self.chat_template or self.chat_options):
            raise ValueError("system, chat_template and chat_options need chat: true")
        return self

    @property
    def digest(self) -> str:
        """Return a hash that identifies the protocol. It omits defaults, so a new option changes no stored digest."""
        content = self.model_dump(mode="json", exclude_defaults=True, exclude={"name", "weighting"})
        return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:12]

    def grade(self, fields: Fields, output: str, prompt: str = "") -> float:
        """Return the score that an evaluation would give to a model's output. It needs no shots and no model.

        Args:
            fields: The item's fields. Only those that the grading reads are needed, such as `answer` and `choices`.
            output: What the model wrote, with any thinking.
            prompt: The text that the output continues. It matters only if it opens a thinking block.

        Returns:
            A score from 0 to 1. An output that holds no answer scores 0.

        Example:
            >>> tinyops.load_protocol("gsm8k_chat").grade({"answer": 18}, "**Answer: 18**, from 9 eggs.")
            1.0
        """
        scoring = self.scoring
        if not isinstance(scoring, Generation) or scoring.judge or self.task:
            needs = "a judge" if isinstance(scoring, Generation) else "a model's likelihoods"
            needs = "its task" if self.task else needs
            raise InputError(f"Protocol {self.name!r} scores by {needs}, not by the text alone. Use `tinyops eval`.")
        labels = {name: str(fields.get(name, "")) for name in ("scenario", "subscenario")}
        item = Item(str(fields.get("item_id", "")), labels["scenario"], labels["subscenario"], fields)
        try:
            expected = scoring.expected(labels | dict(fields))
        except InputError as error:
            raise InputError(f"The item does not suit protocol {self.name!r}: {error}.") from error
        text, _ = graded_text(scoring, output, prompt)
        return 0.0 if text is None else score_of(Marker(_EQUIVALENCE).mark(scoring, item, expected, text), scoring)

    def shots_for(self, subscenario: str) -> tuple[dict[str, Any], ...]:
        """Return the fields of the few-shot examples that items of this subscenario are shown."""
        return self.examples.get(subscenario, self.examples.get(ANY_SUBSCENARIO, ()))[: self.shots]
