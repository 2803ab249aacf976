"""A task builds the requests for a document, and they are taken apart into a prompt whose shots can be shared."""

import json
import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from os.path import commonprefix
from typing import Any

from lm_eval.api.utils import maybe_delimit
from lm_eval.defaults import DEFAULT_RANDOM_SEED
from lm_eval.models.utils import normalize_gen_kwargs

from tinyops.errors import InputError
from tinyops.protocols.generation import Generation
from tinyops.protocols.likelihood import Option
from tinyops.protocols.prompts import Prompt
from tinyops.protocols.protocol import Protocol
from tinyops.records import Item
from tinyops.templates import render

_WITHOUT_EFFECT = {"num_beams": 1, "repetition_penalty": 1, "top_k": -1, "min_p": 0}
_OF_SAMPLING = {"top_k", "min_p"}


def decoding(options: Mapping[str, Any]) -> tuple[Generation, list[str]]:
    """Return a request's options as a way of decoding, with the names of those that no engine applies."""
    rest = dict(normalize_gen_kwargs(dict(options)))
    temperature, top_p, samples = rest.pop("temperature", 1.0), rest.pop("top_p", None), rest.pop("do_sample")
    generation = Generation(
        kind="generation",
        max_tokens=rest.pop("max_gen_toks"),
        stop=tuple(filter(None, rest.pop("until"))),
        temperature=temperature if samples else 0.0,
        top_p=(samples and top_p) or 1.0,
    )
    idle = set() if generation.temperature else _OF_SAMPLING
    return generation, [name for name, value in rest.items() if name not in idle and value != _WITHOUT_EFFECT.get(name)]


@contextmanager
def changed_by(task: Any, protocol: Protocol, changes: Mapping[str, Any]) -> Iterator[None]:
    """Lend the task the protocol's templates and other `changes` of its settings, for shots and question alike."""
    changes = dict(changes)
    if protocol.prompt:
        if getattr(task, "multiple_input", 0):
            raise InputError(f"The choices of {task.task_name!r} are its prompts, so a template cannot set `prompt`.")
        changes["doc_to_text"] = partial(render, protocol.prompt)  # lm-eval's own Jinja is no sandbox
    if protocol.preamble:
        changes["description"] = ""
    holders = [task.config, task.config.fewshot_config]
    before = [(one, name, getattr(one, name)) for one in holders for name in changes if hasattr(one, name)]
    try:
        for holder, name, _ in before:
            setattr(holder, name, changes[name])
        yield
    finally:
        for holder, name, value in before:
            setattr(holder, name, value)


def build_requests(task: Any, document: Any, position: int, shots: int, protocol: Protocol | None = None) -> list[Any]:
    """Return lm-eval's requests for a document. In a chat, each context is its conversation as JSON."""
    is_chat = bool(protocol and protocol.chat)
    chat = {"apply_chat_template": is_chat, "chat_template": _as_json if is_chat else None}
    texts = [render(template, document) for template in (protocol.system, protocol.preamble)] if protocol else ["", ""]
    random.seed(DEFAULT_RANDOM_SEED)
    context = task.fewshot_context(
        document,
        num_fewshot=shots,
        system_instruction=maybe_delimit(*texts, task.config.fewshot_delimiter) or None,
        fewshot_as_multiturn=True,
        gen_prefix=task.doc_to_prefix(document),
        **chat,
    )
    metadata = task.task_name, position, task.config.repeats
    requests = task.construct_requests(doc=document, ctx=context, metadata=metadata, **chat)
    requests = sorted(requests, key=lambda request: request.idx) if isinstance(requests, list) else [requests]
    kinds = [request.request_type for request in requests]
    if "generate_until" in kinds and len(kinds) > 1:
        raise InputError(f"The task {task.task_name!r} makes other requests beside generation. Run it with lm-eval.")
    return requests


def as_prompt(task: Any, document: Any, requests: Sequence[Any], protocol: Protocol, item: Item) -> Prompt:
    """Return the requests as a prompt. None of its options is marked as right yet."""
    contexts = [request.args[0] for request in requests]
    # Only the requests that mutual information adds come without the context that the first one has.
    alone = [not context and bool(contexts[0]) for context in contexts]
    framed = [context for context, is_alone in zip(contexts, alone, strict=True) if not is_alone]
    frame, questions = _conversation(task, framed) if protocol.chat else _plain_text(task, document, framed)
    prompt = partial(Prompt, item=item, question=questions[0], **frame)
    if requests[0].request_type == "generate_until":
        generation = decoding(requests[0].args[1])[0]
        if protocol.task and protocol.task.exact_prompts:  # lm-eval grades a model's thinking with its reply
            generation = generation.model_copy(update={"thinking": ()})
        return prompt(protocol=protocol.model_copy(update={"scoring": generation}), repeats=requests[0].repeats or 1)
    continuations = [request.args[1] for request in requests]
    delimiter = task.config.target_delimiter
    delimiter = delimiter if all(text.startswith(delimiter) for text in continuations) else ""
    remaining, options = iter(questions), []
    for text, is_alone in zip((text.removeprefix(delimiter) for text in continuations), alone, strict=True):
        context = "" if is_alone else next(remaining)
        options.append(Option(context if len(set(questions)) > 1 else text, context, text, False, is_alone))
    return prompt(protocol=protocol.model_copy(update={"delimiter": delimiter}), options=tuple(options))


def _plain_text(task: Any, document: Any, contexts: Sequence[str]) -> tuple[dict[str, Any], list[str]]:
    """Split the contexts where the document's own text starts, since other documents share what stands before it."""
    own = task.doc_to_choice(document)[0] if getattr(task, "multiple_input", 0) else task.doc_to_text(document)
    preamble = commonprefix([contexts[0].rpartition(own)[0] if own else contexts[0], *contexts])  # noqa: RUF071
    return {"system": "", "preamble": preamble, "shots": ()}, [text.removeprefix(preamble) for text in contexts]


def _conversation(task: Any, contexts: Sequence[str]) -> tuple[dict[str, Any], list[str]]:
    refusal = f"The task {task.task_name!r} does not build a conversation of turns. Leave out --chat."
    questions = []
    for context in contexts:
        try:
            messages = json.loads(context)["messages"]
        except ValueError, TypeError, KeyError:
            raise InputError(refusal) from None
        system = messages.pop(0)["content"] if messages[0]["role"] == "system" else ""
        reply_start = messages.pop()["content"] if messages[-1]["role"] == "assistant" else ""
        if [message["role"] for message in messages] != ["user", "assistant"] * (len(messages) // 2) + ["user"]:
            raise InputError(refusal)
        *turns, question = (message["content"] for message in messages)
        questions.append(question)
    shots = tuple(zip(turns[::2], turns[1::2], strict=True))
    return {"system": system, "preamble": "", "shots": shots, "reply_start": reply_start}, questions


def _as_json(messages: Sequence[Mapping[str, str]], **_: Any) -> str:
    """Stand in for a chat template, since each checkpoint has its own."""
    return json.dumps({"messages": messages})
