"""What a reasoning model writes before its answer."""

import re
from collections.abc import Sequence

Tags = Sequence[tuple[str, str]]
USUAL_TAGS = (
    ("<think>", "</think>"),
    ("<thinking>", "</thinking>"),
    ("[THINK]", "[/THINK]"),
    ("<|channel|>analysis", "<|channel|>final<|message|>"),
)


def left_open(prompt: str, tags: Tags) -> tuple[str, str] | None:
    """The tags of a block that the prompt's last words open, as some chat templates' do."""
    return next((pair for pair in tags if prompt.rstrip().endswith(pair[0])), None)


def without_thinking(output: str, tags: Tags, prompt: str = "") -> str:
    """The text outside thinking blocks. One that is never closed runs to the end."""
    text = opened[0] + output if (opened := left_open(prompt, tags)) else output
    for opening, closing in tags:
        text = re.sub(rf"(?s){re.escape(opening)}.*?(?:{re.escape(closing)}|\Z)", "", text)
        text = text.rpartition(closing)[2]
    return text if text == output else text.strip()
