"""An item is turned into a prompt, which holds the text that a model reads and what its output is graded against."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from tinyops.errors import InputError
from tinyops.protocols.generation import Generation
from tinyops.protocols.likelihood import Option
from tinyops.protocols.protocol import Protocol
from tinyops.records import Item
from tinyops.templates import render

_FORMAT = {"separator", "delimiter", "bos", "chat", "chat_template", "chat_options"}
_DECODING = {"max_tokens", "stop", "temperature", "top_p"}


@dataclass(frozen=True, slots=True)
class Prompt:
    """A prompt is one item as its protocol renders it, with its few-shot examples."""

    item: Item
    protocol: Protocol
    system: str
    preamble: str
    shots: tuple[tuple[str, str], ...]
    question: str
    options: tuple[Option, ...] = ()
    """The texts to score, under a likelihood protocol."""
    expected: tuple[str, ...] = ()
    """The right answers or a judge's reference, under a generation protocol."""
    rubric: str = ""
    reply_start: str = ""
    """The words that a task has the model's turn in a chat begin with."""
    repeats: int = 1
    """How many outputs a task wants, for a vote or pass@k."""
    needs_greedy: bool = False
    """Whether a task's score depends on which options greedy decoding would give."""
    trial: int = 0
    """Which of the item's samples is asked for."""

    @property
    def digest(self) -> str:
        """Return a hash of what the model is given and how it decodes, which does not depend on the grading."""
        how = self.protocol.model_dump(include=_FORMAT, exclude_defaults=True)
        decoding = self.protocol.scoring.model_dump(include=_DECODING, exclude_defaults=True)
        texts = [(option.context, option.continuation) for option in self.options] or self.question
        of_task = [self.reply_start, self.repeats, self.needs_greedy] if self.protocol.task else []
        content = json.dumps([how, decoding, self.system, self.preamble, self.shots, texts, *of_task], sort_keys=True)
        return hashlib.sha256(content.encode()).hexdigest()[:12]

    def text(self, question: str) -> str:
        """Return the text for a base model: the preamble, the shots, then `question`."""
        delimiter, separator = self.protocol.delimiter, self.protocol.separator
        solved = "".join(f"{prompt}{delimiter}{answer}{separator}" for prompt, answer in self.shots)
        return self.preamble + solved + question

    def messages(self, question: str) -> list[dict[str, str]]:
        """Return the conversation for a chat model, in which each shot is an earlier exchange."""
        turns = [*(text for shot in self.shots for text in shot), question]
        turns[0] = self.preamble + turns[0]
        system = [{"role": "system", "content": self.system}] if self.system else []
        return system + [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(turns)]


class Prompter:
    """Calling a prompter builds an item's prompt under one protocol. Each subscenario's shots are rendered once."""

    def __init__(self, protocol: Protocol) -> None:
        self._protocol = protocol
        self._shots: dict[tuple[str, str], tuple[tuple[str, str], ...]] = {}

    def __call__(self, item: Item) -> Prompt:
        protocol, scoring = self._protocol, self._protocol.scoring
        if protocol.task:
            return protocol.task.loaded().prompt(protocol, item)
        shots = self._shots_for(item)
        with self._naming_in_errors(f"Item {item.item_id!r}"):
            fields = _labels(item) | dict(item.fields)
            system, preamble = render(protocol.system, fields), render(protocol.preamble, fields)
            question = render(protocol.prompt, fields)
            if isinstance(scoring, Generation):
                rubric = render(scoring.judge.rubric, fields) if scoring.judge else ""
                return Prompt(item, protocol, system, preamble, shots, question, (), scoring.expected(fields), rubric)
            options = tuple(scoring.options(question, fields))
            if getattr(scoring, "per_character", False) and not all(option.continuation for option in options):
                raise InputError("one of its choices is empty")
            return Prompt(item, protocol, system, preamble, shots, question, options)

    def _shots_for(self, item: Item) -> tuple[tuple[str, str], ...]:
        protocol, key = self._protocol, (item.scenario, item.subscenario)
        if key not in self._shots:
            examples = [_labels(item) | example for example in protocol.shots_for(item.subscenario)]
            if len(examples) < protocol.shots:
                raise InputError(
                    f"Protocol {protocol.name!r} shows {protocol.shots} shots, but has {len(examples)} examples for "
                    f"{item.subscenario!r}. Give solved examples with --fewshot, or ask for fewer with --shots."
                )
            with self._naming_in_errors(f"A few-shot example for {item.subscenario!r}"):
                self._shots[key] = tuple(protocol.scoring.solved(render(protocol.prompt, one), one) for one in examples)
        return self._shots[key]

    @contextmanager
    def _naming_in_errors(self, subject: str) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise InputError(f"{subject} does not suit protocol {self._protocol.name!r}: {error}.") from error


def _labels(item: Item) -> dict[str, Any]:
    return {"scenario": item.scenario, "subscenario": item.subscenario}
