"""This module keeps the outputs of many requests while they are generated, and tells when each has ended."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from tinyops.engines.engine import Completion, GenerationRequest, Tokens, decode_output
from tinyops.engines.sampling import sample


class Outputs:
    """These are the outputs of some requests. Methods take the requests' numbers, and work on all of them at once."""

    def __init__(self, requests: Sequence[GenerationRequest], tokenizer: Any) -> None:
        self.requests, self._tokenizer = requests, tokenizer
        self._limits, self._temperatures, self._top_ps, self._seeds = (
            np.array([getattr(request, name) for request in requests])
            for name in ("max_tokens", "temperature", "top_p", "seed")
        )
        self._tokens = np.zeros((len(requests), self._limits.max()), np.int32)
        self._lengths = np.zeros(len(requests), int)
        self._stopped = np.zeros(len(requests), bool)
        self._end_tokens = {token for request in requests for token in request.end_tokens}
        last = {string[-1] for request in requests for string in request.stop if string}
        # A token that holds only some of a character's bytes is decoded as U+FFFD.
        self._last_characters = last if all(map(str.isascii, last)) else last | {"\ufffd"}
        self._seen = self._may_end = np.zeros(0, bool)

    def extend(self, numbers: np.ndarray, logits: torch.Tensor) -> np.ndarray:
        """Choose each output's next token from its row of `logits`, and return the tokens."""
        lengths, chosen = self._lengths[numbers], logits.max(-1).indices
        if rows := np.flatnonzero(self._temperatures[numbers]).tolist():
            how = (array[numbers[rows]] for array in (self._temperatures, self._top_ps, self._seeds, self._lengths))
            chosen[rows] = sample(logits[rows], *how)
        self._tokens[numbers, lengths] = tokens = chosen.cpu().numpy()
        self._lengths[numbers] += 1
        for number in numbers[self._could_end(tokens, logits.shape[1])]:
            self._stopped[number] = self._has_stopped(number)
        return tokens

    def finished(self, numbers: np.ndarray) -> np.ndarray:
        """Return a mask of the outputs that have ended."""
        return self._stopped[numbers] | (self._lengths[numbers] >= self._limits[numbers])

    def written(self, number: int) -> Tokens:
        """Return an output's tokens so far."""
        return tuple(self._tokens[number, : self._lengths[number]].tolist())

    def completion(self, number: int) -> Completion:
        """Return a finished output as text."""
        return decode_output(self._tokenizer, self.requests[number], self.written(number), not self._stopped[number])

    def _could_end(self, tokens: np.ndarray, vocabulary: int) -> np.ndarray:
        """Return a mask of the tokens that end an output or could complete a stop string. Few need a closer look."""
        if not len(self._seen):
            self._seen, self._may_end = np.zeros((2, vocabulary), bool)
        for token in set(tokens[~self._seen[tokens]].tolist()):
            text = self._tokenizer.decode([token, token])  # some tokenizers drop the space of a first token
            self._may_end[token] = token in self._end_tokens or not self._last_characters.isdisjoint(text)
        self._seen[tokens] = True
        return self._may_end[tokens]

    def _has_stopped(self, number: int) -> bool:
        request, tokens = self.requests[number], self._tokens[number, : self._lengths[number]]
        if tokens[-1] in request.end_tokens:
            return True
        # A token holds at least one byte, so a stop string that has just appeared lies within these.
        reach = max((len(string.encode()) for string in request.stop), default=0) + 1
        tail = self._tokenizer.decode(tokens[-reach:].tolist())
        return any(string in tail for string in request.stop)
