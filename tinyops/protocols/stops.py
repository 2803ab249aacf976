"""A stop string ends a reply, whether an engine finds it or the grading does."""

from collections.abc import Sequence


def before_stop(text: str, stop: Sequence[str]) -> str:
    """Return the text up to the first of the stop strings."""
    return text[: min((text.index(string) for string in stop if string in text), default=len(text))]
