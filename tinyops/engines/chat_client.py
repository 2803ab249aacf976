"""This module asks a hosted model through an OpenAI-compatible chat completions endpoint, in text and not in tokens."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from tinyops.endpoint import FilteredError
from tinyops.engines.engine import Completion
from tinyops.engines.served_engine import NEUTRAL_SAMPLING, served_endpoint
from tinyops.errors import EndpointError, EngineError
from tinyops.protocols.generation import Generation
from tinyops.protocols.protocol import Protocol
from tinyops.protocols.thinking import Tags
from tinyops.settings import Settings

_GREETING = {"messages": [{"role": "user", "content": "Say OK."}], "max_tokens": 64}
_NEWER_LIMIT = "max_completion_tokens"
_TAKE_NEUTRAL_SAMPLING = ("vllm", "sglang")
"""These servers fill in sampling options from the checkpoint. Others refuse options that they do not know."""
_CUT_OFF = ("length", "model_length", "max_tokens")
_BROKEN_OFF = ("content_filter", "error", "abort", "insufficient_system_resource")
_SEEDS = 2**31
"""Some servers read a seed as a signed 32-bit number."""


class ChatClient:
    """This client asks one model at `served_url`, from any thread.

    Making it costs one short request, which checks the key and the name, and shows which model the name stands for.
    """

    def __init__(self, settings: Settings, name: str) -> None:
        self._server, self._name, self._options = served_endpoint(settings), name, settings.served_options
        self.host = self._server.host
        listed = self._listed_models()
        # A server of one model may answer to any name. One of many may know names that it does not list.
        if len(listed) == 1 and name not in listed:
            raise EngineError(f"{self.host} has no model {name!r}. It serves: {', '.join(listed)}.")
        self._defaults = {"top_p": 1, **NEUTRAL_SAMPLING} if listed.get(name) in _TAKE_NEUTRAL_SAMPLING else {}
        # The older name goes first: a server that wants the newer says so, while one that lacks it may ignore it.
        self._limit = "max_tokens"
        try:
            greeted = self._greet()
        except EndpointError as error:
            if _NEWER_LIMIT not in str(error):
                raise
            self._limit = _NEWER_LIMIT
            greeted = self._greet()
        self.model = greeted.model or name
        """What the server calls the model, which for an alias is often a dated version."""

    def request(self, protocol: Protocol, messages: Sequence[Mapping[str, str]], seed: int) -> dict[str, Any]:
        """Return the body of a request under a generation protocol.

        It has no stop strings, which the grading applies. Servers limit their number, refuse them for reasoning
        models, or find them within a thought.
        """
        scoring = protocol.scoring
        assert isinstance(scoring, Generation)
        body = {"messages": messages, "max_tokens": scoring.max_tokens, "temperature": scoring.temperature}
        # What changes nothing is left out, since each option is one that some server refuses.
        return self._body(
            body
            | ({"seed": seed % _SEEDS} if scoring.temperature else {})
            | ({"top_p": scoring.top_p} if scoring.temperature and scoring.top_p < 1 else {})
            | ({"chat_template_kwargs": protocol.chat_options} if protocol.chat_options else {})
        )

    def complete(self, body: Mapping[str, Any], thinking: Tags) -> Completion | None:
        """Return the model's reply with its reasoning in the first of the tags, or None if the server withheld it."""
        try:
            reply = self._send(body)
        except FilteredError:
            return None
        if reply.finish in _BROKEN_OFF:
            return None
        if reply.model not in (None, self._name, self.model):
            raise EngineError(
                f"{self.host} answered for {self._name} first as {self.model} and then as {reply.model}. "
                "Name one version of the model."
            )
        thought = reply.reasoning.join(thinking[0]) if reply.reasoning and thinking else ""
        return Completion(thought + reply.text, reply.finish in _CUT_OFF, reply.tokens)

    def _listed_models(self) -> dict[str, str | None]:
        """Return the owner of each model that the server lists. Not every server has a list."""
        with suppress(EndpointError, LookupError, TypeError):
            return {model["id"]: model.get("owned_by") for model in self._server.json("/models")["data"]}
        return {}

    def _greet(self) -> _Reply:
        if (reply := self._send(self._body(_GREETING))).finish in _BROKEN_OFF:
            raise EndpointError(f"{self.host} took a request for {self._name}, and broke off its reply. Try again.")
        return reply

    def _body(self, wanted: Mapping[str, Any]) -> dict[str, Any]:
        named = {self._limit if name == "max_tokens" else name: value for name, value in wanted.items()}
        body = {"model": self._name} | self._defaults | named | self._options
        return {name: value for name, value in body.items() if value is not None}

    def _send(self, body: Mapping[str, Any]) -> _Reply:
        try:
            return _read(self._server.json("/chat/completions", body))
        except EndpointError as error:
            if refused := [name for name in body if name not in ("model", "messages") and name in str(error)]:
                remedy = "change the protocol, or leave it out by setting it to null in served_options"
                if refused[0] == self._limit:
                    remedy = "lower the protocol's max_tokens"
                raise type(error)(f"{error} If it refuses {refused[0]}, {remedy}.") from None
            raise
        except LookupError, TypeError, AttributeError:
            raise EndpointError(f"The reply of {self.host} is no chat completion. Check the address.") from None


@dataclass(frozen=True)
class _Reply:
    finish: str | None
    model: str | None = None
    text: str = ""
    reasoning: str = ""
    tokens: int | None = None


def _read(reply: Any) -> _Reply:
    """Return the parts of a chat completion, wherever its server puts them."""
    if reply.get("error"):  # a router has sent its status by the time that its provider fails
        return _Reply("error")
    choice = reply["choices"][0]
    if (finish := choice.get("finish_reason")) in _BROKEN_OFF:
        return _Reply(finish)
    message = choice.get("message") or {} if finish in _CUT_OFF else choice["message"]
    text = _text_of(message.get("content")) or _text_of(message.get("refusal"))
    reasoning = _text_of(message.get("reasoning") or message.get("reasoning_content"))
    return _Reply(
        finish, reply.get("model") or None, text, reasoning, (reply.get("usage") or {}).get("completion_tokens")
    )


def _text_of(content: Any) -> str:
    """Return the text of a field, which may be missing, or a list of parts of which some are thoughts."""
    if isinstance(content, list):
        content = "".join(part["text"] for part in content if part["type"] == "text")
    # A reply that is cut within an emoji can end in half of a surrogate pair, which no file can hold.
    return (content or "").encode("utf-16", "surrogatepass").decode("utf-16", "replace")
