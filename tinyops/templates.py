"""Users' templates and expressions run in one Jinja sandbox, since a bank or a protocol may come from a stranger."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from string import ascii_uppercase
from typing import Annotated, Any

import jinja2
from jinja2.sandbox import ImmutableSandboxedEnvironment
from pydantic import AfterValidator

from tinyops.errors import InputError, first_line

_SANDBOX = ImmutableSandboxedEnvironment(undefined=jinja2.StrictUndefined, keep_trailing_newline=True)
_SANDBOX.globals["letters"] = ascii_uppercase
_SANDBOX.filters["regex_replace"] = lambda text, pattern, replacement: re.sub(pattern, replacement, text)
del _SANDBOX.filters["random"], _SANDBOX.globals["lipsum"]  # a prompt must be the same every time

compile_template = lru_cache(maxsize=1024)(_SANDBOX.from_string)
compile_expression = lru_cache(maxsize=1024)(_SANDBOX.compile_expression)


def check_syntax(template: str) -> str:
    """Return the template, or raise a `ValueError` for pydantic to report if it does not parse."""
    try:
        compile_template(template)
    except jinja2.TemplateSyntaxError as error:
        raise ValueError(f"line {error.lineno} of the template: {first_line(error)}") from error
    return template


Template = Annotated[str, AfterValidator(check_syntax)]


def render(template: str, fields: Mapping[str, Any]) -> str:
    """Return the template's text, with an item's fields as its variables."""
    with _as_input_error():
        return compile_template(template).render(fields)


def evaluate(template: str, fields: Mapping[str, Any]) -> Any:
    """Return the value of a template that is a single expression, and the text of any other."""
    text = render(template, fields)
    if not (match := re.fullmatch(r"(?s)\{\{-?((?:(?!\}\}).)*?)-?\}\}\s*", template)):
        return text
    with _as_input_error():
        return compile_expression(match[1])(fields)


@contextmanager
def _as_input_error() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # a template is a small program, and can raise anything
        raise InputError(f"its template failed: {first_line(error)}") from error
