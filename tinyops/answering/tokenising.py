"""This module turns texts into token ids, with as little tokenising as gives the same ids."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from cachetools import LRUCache

from tinyops.engines.engine import Tokens, common_length
from tinyops.errors import CheckpointError

CACHED_TOKENS = 4_000_000
_TAIL_CHARACTERS = 120
_AGREEING_TOKENS = 8
_SHARED_CHARACTERS = 1000
"""Contexts that begin alike for so long, as behind the same shots, have that part tokenised once."""


class CachedTokenizer:
    """This wrapper of a tokenizer returns a text's token ids, without special tokens, and remembers them."""

    def __init__(self, tokenizer: Any, vocabulary_size: int) -> None:
        self._tokenizer, self._vocabulary_size = tokenizer, vocabulary_size
        self._cache: LRUCache[str, Tokens] = LRUCache(CACHED_TOKENS, lambda tokens: min(len(tokens), 10**6) + 20)

    def __call__(self, text: str) -> Tokens:
        self._tokenise([text])
        return self._cache[text]

    def prepare(self, pairs: Iterable[tuple[str, str]]) -> None:
        """Tokenise, in one batch, what `joined` will need for these contexts and continuations."""
        pairs = list(pairs)
        self._join_behind_shots({context for context, _ in pairs if context not in self._cache})
        self._tokenise_parts(pairs)

    def _join_behind_shots(self, contexts: Iterable[str]) -> None:
        groups = defaultdict(list)
        for context in (context for context in contexts if len(context) > _SHARED_CHARACTERS):
            groups[context[:_SHARED_CHARACTERS]].append(context)
        for group in (group for group in groups.values() if len(group) > 1):
            start = group[0][: common_length(tuple(map(ord, min(group))), tuple(map(ord, max(group))))]
            self._tokenise_parts((start, context.removeprefix(start)) for context in group)
            for context in group:
                self._cache[context] = self.joined(start, context.removeprefix(start))

    def _tokenise_parts(self, pairs: Iterable[tuple[str, str]]) -> None:
        tails = ((context, context[-_TAIL_CHARACTERS:], rest) for context, rest in pairs)
        self._tokenise([text for context, tail, rest in tails for text in (context, tail, tail + rest)])

    def joined(self, context: str, continuation: str) -> Tokens:
        """Return the tokens of the two as one text. Of a long context, only the end is tokenised again."""
        tail = context[-_TAIL_CHARACTERS:]
        before, alone, continued = self(context), self(tail), self(tail + continuation)
        kept = common_length(alone, continued)
        changed = len(alone) - kept
        if kept >= _AGREEING_TOKENS and before[-changed - _AGREEING_TOKENS :] == alone[kept - _AGREEING_TOKENS :]:
            return before[: len(before) - changed] + continued[kept:]
        return self(context + continuation)

    def _tokenise(self, texts: Sequence[str]) -> None:
        if new := list(dict.fromkeys(text for text in texts if text not in self._cache)):
            batch = self._tokenizer(new, add_special_tokens=False, return_attention_mask=False, verbose=False)
            for text, tokens in zip(new, batch["input_ids"], strict=True):
                if max(tokens, default=0) >= self._vocabulary_size:
                    raise CheckpointError("The tokenizer has tokens that the model lacks. Give the model's own.")
                self._cache[text] = tuple(tokens)
