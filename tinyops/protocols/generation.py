"""A generation protocol scores the text that a model writes."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, NonNegativeFloat, PositiveInt, StringConstraints, model_validator

from tinyops.config import Frozen
from tinyops.errors import InputError
from tinyops.protocols import extractors, mmlu_pro
from tinyops.protocols.graders import Grader
from tinyops.protocols.likelihood import Fields, choice_letters, right_index
from tinyops.protocols.thinking import DEFAULT_TAGS, USUAL_TAGS, Tags
from tinyops.templates import Template, evaluate, render

Text = Annotated[str, StringConstraints(min_length=1)]
_ANSWER = "{{ answer }}"


def _check_pattern(pattern: str) -> str:
    try:
        groups = re.compile(pattern).groups
    except re.error as error:
        raise ValueError(f"not a regular expression: {error}") from error
    if groups > 1:
        raise ValueError("may capture one group at most; write the others as (?:...)")
    return pattern


class Judge(Frozen):
    """A judge is a model that grades. Its address and key are no part of a protocol, which may come from a stranger."""

    model: Text
    rubric: Template
    pairwise: bool = False
    """Whether the score is the probability of beating the target, instead of a category's."""
    logprobs: bool = True
    """False takes a pairwise verdict as certain, for a server that gives no probabilities."""
    explain: bool = False
    """Whether it gives a reason before its verdict."""
    max_tokens: PositiveInt = 2048
    temperature: NonNegativeFloat | None = 0.0
    """With None, no temperature is sent, which some reasoning models demand."""


class Generation(Frozen):
    """The model writes a reply, whose answer is extracted and then graded by comparison, a grader or a judge."""

    kind: Literal["generation"]
    max_tokens: PositiveInt = 256
    stop: tuple[Text, ...] = ()
    temperature: NonNegativeFloat = 0.0
    """A temperature of 0 decodes greedily."""
    top_p: Annotated[float, Field(gt=0, le=1)] = 1.0
    target: Template = _ANSWER
    """The right answer. If this is one expression whose value is a list, each member is right."""
    solution: Template | None = None
    """What follows the prompt in a shot, where that is more than the target."""
    thinking: tuple[tuple[Text, Text], ...] = DEFAULT_TAGS
    pattern: Annotated[str, AfterValidator(_check_pattern)] = r"(?s)\S.*"
    """The match of this pattern, or its one group, is the text that is graded."""
    match: Literal["first", "last"] = "first"
    compare: Literal["text", "words", "f1", "number", "letter", "math"] = "text"
    cues: tuple[Text, ...] = Field(default=(), exclude_if=lambda cues: not cues)
    """Phrases that stand right before an answer, besides "the answer is" and its like.

    They are stored only if there are any, since release 0.1 would refuse the key in a bank.
    """
    grader: Grader | None = None
    judge: Judge | None = None
    categories: dict[Text, Annotated[float, Field(ge=0, le=1)]] = {}  # noqa: RUF012
    """The score of each category that a grader or a judge may give."""

    @model_validator(mode="after")
    def _one_way_to_grade(self) -> Self:
        if (self.compare != "text") + bool(self.grader) + bool(self.judge) > 1:
            raise ValueError("give only one of compare, grader and judge")
        by_rubric = self.judge and not self.judge.pairwise
        if by_rubric and len(self.categories) < 2:
            raise ValueError("a judge needs two or more categories, or pairwise: true")
        if self.categories and not (by_rubric or self.grader):
            raise ValueError("categories need a grader, or a judge that is not pairwise")
        if self.cues and self.compare not in ("number", "letter", "math"):
            raise ValueError("cues need compare: number, letter or math")
        return self

    @property
    def thinking_tags(self) -> Tags:
        """Return the pairs of tags whose blocks are not graded."""
        return USUAL_TAGS if self.thinking == DEFAULT_TAGS else self.thinking

    def solved(self, prompt: str, fields: Fields) -> tuple[str, str]:
        """Return an item as a few-shot example: its prompt, and its solution or else its target."""
        return prompt, render(self.solution, fields) if self.solution else self._targets(fields)[0]

    def expected(self, fields: Fields) -> tuple[str, ...]:
        """Return an item's right answers. A grader needs none, and a rubric does without if the item has none."""
        optional = self.judge and not self.judge.pairwise
        if self.grader or (optional and (not self.target or (self.target == _ANSWER and "answer" not in fields))):
            return ()
        targets = self._targets(fields)
        if self.judge and self.judge.pairwise and len(targets) > 1:
            raise InputError("a pairwise judge needs one reference answer, and its target is a list")
        for target in targets:
            if not target.strip() or self.read_target(target) is None:
                raise InputError(f"its target {target[:80]!r} does not suit `compare: {self.compare}`")
        return targets

    def narrow(self, text: str) -> str | None:
        """Return the part of the text that the pattern picks, or None if it does not match."""
        if (self.pattern, self.match) == (mmlu_pro.PATTERN, "first"):
            return mmlu_pro.authors_letter(text)
        matches = re.findall(self.pattern, text)
        return matches[0 if self.match == "first" else -1].strip() if matches else None

    def read(self, text: str, fields: Fields) -> Any:
        """Return the answer in the text, in the form in which it is compared, or None if there is none."""
        if self.compare == "number":
            return extractors.last_number(text, self.cues)
        if self.compare == "letter":
            return extractors.letter(text, [str(choice) for choice in fields.get("choices", ())], self.cues)
        return (extractors.words(text) if self.compare in ("words", "f1") else text.strip()) or None

    def read_target(self, target: str) -> Any:
        """Return a right answer in the form in which it is compared, or None if it has no such form."""
        return extractors.sole_number(target) if self.compare == "number" else self.read(target, {})

    def _targets(self, fields: Fields) -> tuple[str, ...]:
        value = evaluate(self.target, fields)
        values = value if isinstance(value, list | tuple) else [value]
        if not values or any(one is None or isinstance(one, dict | list) for one in values):
            raise InputError("its target must be a text, a number or a list of them")
        if self.compare == "letter" and "choices" in fields:
            values = [_letter_of(one, fields) for one in values]
        return tuple(map(str, values))


def _letter_of(target: Any, fields: Fields) -> str:
    letters = choice_letters(fields)
    return target if target in letters else letters[right_index({**fields, "answer": target})]
