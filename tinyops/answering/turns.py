"""A chat template shows how a model's reply starts and ends, which no setting of a checkpoint need say."""

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from tinyops.answering.chat import conversation_text
from tinyops.engines.engine import Tokens
from tinyops.errors import CheckpointError
from tinyops.protocols.protocol import Protocol
from tinyops.protocols.thinking import FINAL_CHANNEL, USUAL_TAGS

_REPLY, _NEXT_QUESTION = "ReplyOfTheModel", "NextQuestionOfTheUser"
_TAG = re.compile(r"<[^\s<>]+>")


@dataclass(frozen=True, slots=True)
class Turn:
    """What a template puts around a reply."""

    opening: str = ""
    """Stands between the prompt and the reply's first word, as the header of gpt-oss's final channel does."""
    end_tokens: Tokens = ()
    stop: tuple[str, ...] = ()
    """Holds the end of the turn where that is no single token."""


def read_turn(tokenizer: Any, protocol: Protocol) -> Turn:
    """Return what the protocol's chat template puts around the reply in a sample conversation."""

    def text(*contents: str, prompting: bool = False) -> str:
        messages = [{"role": ("user", "assistant")[n % 2], "content": one} for n, one in enumerate(contents)]
        with suppress(CheckpointError):  # some templates take one question only, or need a system prompt
            return conversation_text(tokenizer, protocol, messages, prompting)
        return ""

    prompt = text("Question", prompting=True)
    before, _, after = text("Question", _REPLY).partition(_REPLY)
    opening = before.removeprefix(prompt) if prompt and before.startswith(prompt) else ""
    if opening.endswith(FINAL_CHANNEL):  # its earlier turns end in the token that also ends a thought
        return Turn(opening, *_as_ending(tokenizer, "<|return|>"))
    # An empty thought is for the protocol to ask for, in `chat_options`.
    if not opening.rstrip().endswith(">") or any(tag in opening for pair in USUAL_TAGS for tag in pair):
        opening = ""
    if not after.strip():  # the turn ends only where the next one starts
        after = text("Question", _REPLY, _NEXT_QUESTION).partition(_REPLY)[2].partition(_NEXT_QUESTION)[0]
    return Turn(opening, *_as_ending(tokenizer, after))


def _as_ending(tokenizer: Any, text: str) -> tuple[Tokens, tuple[str, ...]]:
    """Return the end tokens and the stop strings by which an engine knows the text that follows a reply."""
    added, mark = tokenizer.get_added_vocab(), text.strip()
    if token := max((token for token in added if token and mark.startswith(token)), key=len, default=None):
        return (added[token],), ()
    if tag := _TAG.match(mark):
        return (), (tag[0],)
    # A heading such as "User:" keeps the line break before it. Punctuation alone may stand within a reply.
    return (), ((text.rstrip(),) if re.search(r"\w", mark) else ())
