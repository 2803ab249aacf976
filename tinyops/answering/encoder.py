"""This module turns prompts into an engine's requests, in one model's token ids."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from random import Random
from typing import Any

from tinyops.answering.chat import Turn, chat_text, read_turn
from tinyops.answering.task_replies import TaskReading, special_tokens
from tinyops.answering.tokenising import CachedTokenizer
from tinyops.engines.engine import GenerationRequest, Request, ScoreRequest, Tokens, common_length, sampling_seed
from tinyops.errors import InputError
from tinyops.protocols.generation import Generation
from tinyops.protocols.prompts import Prompt
from tinyops.protocols.protocol import Protocol
from tinyops.protocols.thinking import USUAL_TAGS, left_open

_QUESTION_MARKER = "\x00"
type TokenIds = int | Sequence[int] | None
"""Any of the forms in which transformers gives an `eos_token_id`."""


@dataclass(frozen=True, slots=True)
class EncodedPrompt:
    """An encoded prompt has one request for each choice, or a single one for generation."""

    prompt: Prompt
    text: str
    requests: tuple[Request, ...]
    truncated: bool
    reading: TaskReading | None = None
    """How to read the replies, if the prompt is a task's. It may then have further requests."""


class Encoder:
    """An encoder turns prompts into requests for any model with this tokenizer and configuration.

    Args:
        tokenizer: A transformers tokenizer, with a chat template if a protocol needs one.
        config: The model's transformers configuration.
        max_length: The most tokens in a request, if the model's context holds so many.
        end_tokens: The `eos_token_id` of the model's generation config. Those of `tokenizer` and `config` count too.
        vocabulary_size: The number of embeddings, where an adapter has changed it from that in `config`.
    """

    def __init__(
        self, tokenizer: Any, config: Any, max_length: int, end_tokens: TokenIds, vocabulary_size: int | None = None
    ) -> None:
        config = config.get_text_config()
        self.tokenizer = tokenizer
        self.context_length = min(getattr(config, "max_position_embeddings", None) or 2**31, max_length)
        self.tokens = CachedTokenizer(tokenizer, vocabulary_size or config.vocab_size)
        self._end_tokens = as_tokens(tokenizer.eos_token_id, getattr(config, "eos_token_id", None), end_tokens)
        self._adds_bos = tokenizer("a")["input_ids"][:1] == [tokenizer.bos_token_id]
        self._own_markup = " ".join([str(tokenizer.chat_template), *tokenizer.get_added_vocab()])
        self._turns: dict[str, Turn] = {}
        self._special_tokens = cache(partial(special_tokens, tokenizer))

    def encode(self, prompts: Sequence[Prompt], seed: int = 0) -> list[EncodedPrompt]:
        """Return each prompt with its requests. `seed` and its trial decide the samples of a protocol that samples."""
        pairs = [self._pairs(prompt) for prompt in prompts]
        self.tokens.prepare(pair for item in pairs for pair in item)
        encoded = [
            self._for_generation(prompt, prompt.protocol.scoring, item[0][0], seed)
            if isinstance(prompt.protocol.scoring, Generation)
            else self._for_scoring(prompt, item)
            for prompt, item in zip(prompts, pairs, strict=True)
        ]
        return [
            self._for_task(one, item) if one.prompt.protocol.task else one
            for one, item in zip(encoded, pairs, strict=True)
        ]

    def _pairs(self, prompt: Prompt) -> list[tuple[str, str]]:
        """Return the context and continuation of each option. Generation has one context, and nothing after it."""
        if not prompt.options:
            return [(self._text(prompt, prompt.question), "")]
        pairs = []
        for option in prompt.options:
            context = "" if option.alone else self._text(prompt, option.context)
            if prompt.protocol.chat and not prompt.protocol.task:  # lm-eval splits a chat as it does plain text
                pairs.append((context, option.continuation))
            else:  # a token takes the space before it along, so the context must not end in one
                kept = context.rstrip()
                pairs.append((kept, context[len(kept) :] + prompt.protocol.delimiter + option.continuation))
        return pairs

    def _for_scoring(self, prompt: Prompt, pairs: list[tuple[str, str]]) -> EncodedPrompt:
        requests, truncated = [], False
        for context_text, continuation_text in pairs:
            context, whole = self.tokens(context_text), self.tokens.joined(context_text, continuation_text)
            if len(whole) <= len(context):  # one token spans the boundary and swallows the continuation
                context = whole[: common_length(context, whole)]
            continuation = whole[len(context) :]
            room = self.context_length - 1 - len(continuation)
            if not continuation or room < 2:
                raise InputError(f"A choice of item {prompt.item.item_id!r} is empty, or too long for the model.")
            context, shared, cut = self._fit(prompt, context, room)
            requests.append(ScoreRequest(context + continuation, len(continuation), shared))
            truncated |= cut
        return EncodedPrompt(prompt, self._text(prompt, prompt.question), tuple(requests), truncated)

    def _for_generation(self, prompt: Prompt, scoring: Generation, text: str, seed: int) -> EncodedPrompt:
        room = max(self.context_length - scoring.max_tokens, self.context_length // 2)
        tokens, shared, truncated = self._fit(prompt, self.tokens(text), room)
        turn = self._turn(prompt.protocol)
        stop = () if self._may_think(prompt, scoring, text) else scoring.stop  # a thought may hold a stop string
        request = GenerationRequest(
            tokens,
            min(scoring.max_tokens, self.context_length - len(tokens)),
            as_tokens(self._end_tokens, turn.end_tokens),
            stop + turn.stop,
            scoring.temperature,
            scoring.top_p,
            sampling_seed(seed, prompt.trial, prompt.item.item_id) if scoring.temperature else 0,
            shared,
        )
        return EncodedPrompt(prompt, text, (request,), truncated)

    def _for_task(self, encoded: EncodedPrompt, pairs: list[tuple[str, str]]) -> EncodedPrompt:
        """Add the requests that a task makes beyond the usual ones, and say how its replies are read."""
        prompt, first = encoded.prompt, encoded.requests[0]
        if isinstance(scoring := prompt.protocol.scoring, Generation):
            assert isinstance(first, GenerationRequest)
            seeds = Random(first.seed).sample(range(2**32), prompt.repeats - 1)
            further = [replace(first, seed=seed if first.temperature else 0) for seed in seeds]
            reading = TaskReading(hidden=self._special_tokens(scoring.thinking_tags))
            return replace(encoded, requests=(first, *further), reading=reading)
        # No engine says whether a choice is the greedy one, so the model generates as many tokens as it has.
        scored = [one for one in encoded.requests if isinstance(one, ScoreRequest) and prompt.needs_greedy]
        further = [GenerationRequest(one.tokens[: -one.scored], one.scored, shared=one.shared) for one in scored]
        texts = tuple(
            {self.tokenizer.decode(one.tokens[-one.scored :]), text}
            for one, (_, text) in zip(scored, pairs, strict=False)
        )
        return replace(encoded, requests=(*encoded.requests, *further), reading=TaskReading(greedy_texts=texts))

    def _fit(self, prompt: Prompt, context: Tokens, room: int) -> tuple[Tokens, int, bool]:
        """Return the context with its BOS, cut from the left to `room`, its shared length and whether it was cut."""
        start = self._start(prompt, context)
        context = context[len(start) :] if context[: len(start)] == start else context
        if len(start) + len(context) > room:
            return start + context[len(start) - room :], 0, True
        opening = self.tokens(self._text(prompt, _QUESTION_MARKER).partition(_QUESTION_MARKER)[0])
        opening = opening[len(start) :] if opening[: len(start)] == start else opening
        # The opening's last token may merge with some questions and not with others.
        shared = common_length(opening[:-1], context[:-1])
        return start + context, shared and len(start) + shared, False

    def _start(self, prompt: Prompt, context: Tokens) -> Tokens:
        """Return the BOS token if the input is to begin with one, and otherwise no tokens."""
        bos, wanted = self.tokenizer.bos_token_id, prompt.protocol.bos
        if not context:  # the first token needs something to be predicted from
            return (self.tokenizer.eos_token_id if bos is None else bos,)
        if wanted is None:
            wanted = context[0] == bos if prompt.protocol.chat else self._adds_bos
        return (bos,) if wanted and bos is not None else ()

    def _text(self, prompt: Prompt, question: str) -> str:
        if not prompt.protocol.chat:
            return prompt.text(question)
        text = chat_text(self.tokenizer, prompt, question)
        if not (prompt.options or prompt.reply_start):
            return text
        if opened := left_open(text, USUAL_TAGS):  # a choice is an answer, not a thought
            return f"{text}\n{opened[1]}\n\n{prompt.reply_start}"
        return text + self._turn(prompt.protocol).opening + prompt.reply_start

    def _turn(self, protocol: Protocol) -> Turn:
        if not protocol.chat:
            return Turn()
        if (key := repr((protocol.chat_template, protocol.chat_options))) not in self._turns:
            self._turns[key] = read_turn(self.tokenizer, protocol)
        return self._turns[key]

    def _may_think(self, prompt: Prompt, scoring: Generation, text: str) -> bool:
        signs = text + (self._own_markup if prompt.protocol.chat else "")
        return any(opening in signs for opening, _ in scoring.thinking_tags)


def as_tokens(*entries: TokenIds) -> Tokens:
    """Return the distinct token ids in all the entries, in ascending order."""
    listed = ([entry] if isinstance(entry, int) else entry or () for entry in entries)
    return tuple(sorted({token for tokens in listed for token in tokens}))
