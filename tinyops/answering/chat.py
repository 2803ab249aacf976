"""A prompt in a chat template."""

import inspect
import re
from datetime import datetime
from typing import Any

from tinyops.errors import CheckpointError, InputError, first_line
from tinyops.protocols.prompts import Prompt
from tinyops.protocols.protocol import Protocol

# Some templates print today's date, and a score must not move with the calendar.
_TODAY = datetime(2025, 1, 1)
_DATE_CALL = re.compile(r"""strftime_now\((['"])(.*?)\1\)""")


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
