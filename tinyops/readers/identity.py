"""An item is identified by a hash of its text, so that two tools' copies of it can be matched."""

import hashlib
import unicodedata
from collections.abc import Mapping
from typing import Any

HASH_FIELD = "text_hash"
"""An item that comes without its text keeps the hash of that text in this field."""

QUESTION_FIELDS = ("question", "problem", "sentence", "ctx_a", "instruction", "goal", "prompt", "input", "query")
_PASSAGE_FIELDS = ("passage", "context", "article", "narrative")
_CHOICE_FIELDS = ("endings", "choices", "options")  # lm-eval rewrites HellaSwag's endings as its `choices`


def text_hash(fields: Mapping[str, Any]) -> str | None:
    """Return a hash of an item's text, as `<question>` or `<question>-<choices>`, or None if it has no question.

    Letter case, white space and the order of the choices do not count. Saved banks hold these hashes, so a change
    here breaks them.
    """
    if not (question := question_text(fields)):
        return fields.get(HASH_FIELD)
    if not (choices := _choices(fields)):
        return _digest(question, 16)
    in_order = "\0".join(sorted(_normalised("\0".join(map(str, choices))).split("\0")))
    return f"{_digest(question, 16)}-{_digest(in_order, 8)}"


def question_text(fields: Mapping[str, Any]) -> str:
    """Return the normalised passage and question, or an empty string if there is no question."""
    question = _first_text(fields, QUESTION_FIELDS)
    return _normalised(_first_text(fields, _PASSAGE_FIELDS) + question) if question else ""


def _first_text(fields: Mapping[str, Any], names: tuple[str, ...]) -> str:
    for name in names:
        if isinstance(text := fields.get(name), str) and text.strip():
            return text
    return ""


def _choices(fields: Mapping[str, Any]) -> list[Any]:
    for name in _CHOICE_FIELDS:
        choices = fields.get(name)
        if isinstance(choices, dict):
            choices = choices.get("text")
        if isinstance(choices, list | tuple):
            return [choice for choice in choices if choice != "N/A"]  # MMLU-Pro's padding
    return [fields[name] for name in ("option1", "option2") if name in fields]


def _normalised(text: str) -> str:
    return "".join(unicodedata.normalize("NFKC", text).casefold().split())


def _digest(text: str, length: int) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:length]
