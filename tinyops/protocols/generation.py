"""Scoring by what the model writes."""

import re
from decimal import Decimal, InvalidOperation
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, NonNegativeFloat, PositiveInt, StringConstraints

from tinyops.config import Frozen
from tinyops.errors import InputError
from tinyops.protocols.likelihood import Fields
from tinyops.protocols.templates import Template, render


def _check_pattern(pattern: str) -> str:
    try:
        groups = re.compile(pattern).groups
    except re.error as error:
        raise ValueError(f"not a regular expression: {error}") from error
    if groups > 1:
        raise ValueError("may capture one group at most; write the others as (?:...)")
    return pattern


class Generation(Frozen):
    """Let the model write, extract the answer, and compare it with the target."""

    kind: Literal["generation"]
    max_tokens: PositiveInt = 256
    stop: tuple[Annotated[str, StringConstraints(min_length=1)], ...] = ()
    temperature: NonNegativeFloat = 0.0
    """0 is greedy."""
    top_p: Annotated[float, Field(gt=0, le=1)] = 1.0
    target: Template = "{{ answer }}"
    solution: Template | None = None
    """What follows the prompt in a shot, where that is more than the target."""
    pattern: Annotated[str, AfterValidator(_check_pattern)] = r"(?s)\S.*"
    """Its first match, or that match's group, is the answer."""
    compare: Literal["text", "number"] = "text"

    def solved(self, prompt: str, fields: Fields) -> tuple[str, str]:
        return prompt, render(self.solution or self.target, fields)

    def expected(self, fields: Fields) -> str | Decimal:
        target = render(self.target, fields)
        value = self._read(target)
        if value is None:
            raise InputError(f"its target {target!r} is no {self.compare}")
        return value

    def extract(self, output: str) -> str | Decimal | None:
        match = re.search(self.pattern, output)
        return self._read(match[match.re.groups] or "") if match else None

    def _read(self, text: str) -> str | Decimal | None:
        if self.compare == "text":
            return text.strip() or None
        try:
            number = Decimal(re.sub(r"[,$\s]", "", text).rstrip("."))
        except InvalidOperation:
            return None
        return number if number.is_finite() else None
