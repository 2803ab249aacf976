"""One output while it is being written, token by token."""

from typing import Any

import torch
from transformers import TopPLogitsWarper

from tinyops.engines.engine import Completion, GenerationRequest, decode_output


class Draft:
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
        return decode_output(self._tokenizer, self.request, self.tokens, cut_off=not self._stopped)

    def _choose(self, logits: torch.Tensor) -> int:
        if not self.request.temperature:
            return int(logits.argmax())
        scaled = logits.float().cpu()[None] / self.request.temperature
        if self.request.top_p < 1:
            scaled = TopPLogitsWarper(self.request.top_p)(None, scaled)
        return int(torch.multinomial(scaled.softmax(-1), 1, generator=self._random))
