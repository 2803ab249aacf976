"""These functions put a prompt into a chat template, and read from the template how a reply starts and ends."""

import inspect
import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from tinyops.engines.engine import Tokens
from tinyops.errors import CheckpointError, InputError, first_line
from tinyops.protocols.prompts import Prompt
from tinyops.protocols.protocol import Protocol
from tinyops.protocols.thinking import FINAL_CHANNEL, USUAL_TAGS

# Some templates print today's date, and a score must not move with the calendar.
_TODAY = datetime(2025, 1, 1)
_DATE_CALL = re.compile(r"""strftime_now\((['"])(.*?)\1\)""")
_REPLY, _NEXT_QUESTION = "ReplyOfTheModel", "NextQuestionOfTheUser"
_TAG = re.compile(r"<[^\s<>]+>")


def chat_text(tokenizer: Any, prompt: Prompt, question: str) -> str:
    """Return the prompt's conversation, with `question` last, up to where the model replies."""
    text = conversation_text(tokenizer, prompt.protocol, prompt.messages(question), prompting=True)
    if prompt.system.strip() not in text:
        raise CheckpointError(
            f"The chat template leaves out the system prompt of protocol {prompt.protocol.name!r}. "
            "Move it to `preamble`."
        )
    return text


def conversation_text(tokenizer: Any, protocol: Protocol, messages: list[dict[str, str]], prompting: bool) -> str:
    """Return the messages in the protocol's chat template. With `prompting`, the model's next turn is opened."""
    if not (protocol.chat_template or tokenizer.chat_template):
        raise CheckpointError(
            f"Protocol {protocol.name!r} needs a chat template, and the checkpoint's tokenizer has none. "
            "Use a protocol without `chat`, or save the tokenizer that it was trained with."
        )
    apply = tokenizer.apply_chat_template
    if protocol.chat_options and (taken := protocol.chat_options.keys() & inspect.signature(apply).parameters):
        raise InputError(f"Protocol {protocol.name!r} may not set {min(taken)!r} in chat_options. Remove it.")
    try:
        template = tokenizer.get_chat_template(protocol.chat_template)
        text = apply(
            messages,
            chat_template=_DATE_CALL.sub(lambda call: repr(_TODAY.strftime(call[2])), template),
            add_generation_prompt=prompting,
            tokenize=False,
            **protocol.chat_options,
        )
    except Exception as error:  # a template is a small program, and can raise anything
        raise CheckpointError(
            f"The chat template refused protocol {protocol.name!r}: {first_line(error)}. "
            "Change the protocol's `system` or `chat_template`."
        ) from error
    return str(text)


@dataclass(frozen=True, slots=True)
class Turn:
    """A turn describes what a chat template puts around a reply, which no setting of a checkpoint need say."""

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
