"""A reasoning model sets its thinking apart from its reply, and only the reply is graded."""

import re
from collections.abc import Sequence

Tags = Sequence[tuple[str, str]]
_ANALYSIS, FINAL_CHANNEL = "<|channel|>analysis", "<|channel|>final<|message|>"  # gpt-oss
DEFAULT_TAGS = (
    ("<think>", "</think>"),
    ("<thinking>", "</thinking>"),
    ("[THINK]", "[/THINK]"),
    (_ANALYSIS, FINAL_CHANNEL),
)
"""In a protocol this list stands for `USUAL_TAGS`. It never grows, since stored banks spell it out."""
USUAL_TAGS = (
    *DEFAULT_TAGS,
    ("<|channel>thought", "<channel|>"),  # Gemma 4
    ("<seed:think>", "</seed:think>"),  # Seed-OSS
    ("<thought>", "</thought>"),
    ("<|begin_of_thought|>", "<|end_of_thought|>"),
    ("<mm:think>", "</mm:think>"),  # MiniMax
    ("<|START_THINKING|>", "<|END_THINKING|>"),  # Command
    ("◁think▷", "◁/think▷"),  # Kimi
)
# The last two are what remains of gpt-oss's headers where a harness has dropped the special tokens.
_FINAL_HEADER = re.compile(r"<\|channel\|>final ?(?:<\|constrain\|>)?\w{0,20}<\|message\|>|assistantfinal")
_ANALYSIS_HEADER = re.compile(r"<\|channel\|>commentary|\Aanalysis(?=[A-Z])")
_REPLY_MARKS = re.compile(r"<\|(?:return|end|START_RESPONSE|END_RESPONSE|begin_of_solution|end_of_solution)\|>")


def left_open(prompt: str, tags: Tags) -> tuple[str, str] | None:
    """Return the tags of a block that the prompt's last words open, as some chat templates' do."""
    ending = prompt.rstrip().removesuffix("<|message|>")
    return next((pair for pair in tags if ending.endswith(pair[0])), None)


def without_thinking(output: str, tags: Tags, prompt: str = "") -> str:
    """Return the text outside thinking blocks. One that is never closed runs to the end."""
    text = opened[0] + output if (opened := left_open(prompt, tags)) else output
    if (_ANALYSIS, FINAL_CHANNEL) in tags:
        text = _ANALYSIS_HEADER.sub(_ANALYSIS, _FINAL_HEADER.sub(FINAL_CHANNEL, text))
    for opening, closing in tags:
        text = re.sub(rf"(?s){re.escape(opening)}.*?(?:{re.escape(closing)}|\Z)", "", text)
        text = text.rpartition(closing)[2]
    if tags == USUAL_TAGS:
        text = _REPLY_MARKS.sub("", text)
    return text if text == output else text.strip()
