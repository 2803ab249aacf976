"""This module chooses the tokens of one output from a model's logits, and tells when the output has ended."""

from typing import Any

import torch
from transformers import TopPLogitsWarper

from tinyops.engines.engine import Completion, GenerationRequest, decode_output


class Draft:
    """A draft is one request's output while it is being generated, token by token."""

    def __init__(self, request: GenerationRequest, tokenizer: Any) -> None:
        self.request = request
        self.tokens: list[int] = []
        self._tokenizer = tokenizer
        self._random = torch.Generator().manual_seed(request.seed)
        self._stopped = False

    @property
    def finished(self) -> bool:
        return self._stopped or len(self.tokens) >= self.request.max_tokens

    def extend(self, logits: torch.Tensor) -> None:
        """Choose the next token from its logits, and stop at an end token or a stop string."""
        token = self._choose(logits)
        if token in self.request.end_tokens:
            self._stopped = True
            return
        self.tokens.append(token)
        if stop := self.request.stop:
            # A token holds at least one byte, so a stop string that has just appeared lies within these.
            tail = self._tokenizer.decode(self.tokens[-max(len(string.encode()) for string in stop) - 1 :])
            self._stopped = any(string in tail for string in stop)

    def completion(self) -> Completion:
        """Return the finished output as text."""
        return decode_output(self._tokenizer, self.request, self.tokens, cut_off=not self._stopped)

    def _choose(self, logits: torch.Tensor) -> int:
        if not self.request.temperature:
            return int(logits.argmax())
        scaled = logits.float().cpu()[None] / self.request.temperature
        if self.request.top_p < 1:
            scaled = TopPLogitsWarper(self.request.top_p)(None, scaled)
        return int(torch.multinomial(scaled.softmax(-1), 1, generator=self._random))
