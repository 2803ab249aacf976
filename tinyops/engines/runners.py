"""A runner puts requests through a transformers model: many in a pass, or one by one where it cannot read trees."""

import copy
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from cachetools import LRUCache
from transformers import GenerationConfig

from tinyops.engines.decoding import Decoder
from tinyops.engines.devices import room_for_tokens
from tinyops.engines.engine import ScoreRequest, Tokens
from tinyops.engines.outputs import Outputs
from tinyops.engines.slot_attention import UnknownAttentionError
from tinyops.engines.tree import KVCache, TokenTree

CACHED_PREFIX_TOKENS = 16384
_NO_NODES = np.empty(0, dtype=int)


class TreeRunner:
    """This runner computes each common prefix once, and keeps the KV caches of few-shot prefixes between calls."""

    def __init__(self, model: Any) -> None:
        self._model = model
        # Masked tokens are still multiplied, so on a CPU more of them at once cost more than larger matrices save.
        self._chunk = 512 if model.device.type == "cpu" else 2048
        self._prefixes: LRUCache[Tokens, tuple[int, KVCache]] = LRUCache(CACHED_PREFIX_TOKENS, lambda kept: kept[0])

    def log_likelihoods(self, requests: Sequence[ScoreRequest]) -> list[float]:
        totals = np.zeros(len(requests))
        for members, cache in self._by_prefix(requests):
            group = [requests[index] for index in members]
            tree = TokenTree([request.tokens[request.shared : -1] for request in group])
            # One entry per scored token: the node that predicts it, the token, and the request that it counts for.
            nodes = np.concatenate([path[-r.scored :] for path, r in zip(tree.paths, group, strict=True)])
            targets = np.concatenate([request.tokens[-request.scored :] for request in group])
            owners = np.repeat(members, [request.scored for request in group])
            for found, logits in cache.read_tree(tree, nodes, self._chunk):
                here = np.isin(nodes, found, kind="table")
                picked = logits.log_softmax(-1, dtype=torch.float32)[np.searchsorted(found, nodes[here]), targets[here]]
                np.add.at(totals, owners[here], picked.cpu().numpy())
        return totals.tolist()

    def generate(self, outputs: Outputs) -> Iterator[np.ndarray]:
        """Generate the outputs, and yield the numbers of those that have just finished."""
        try:
            yield from Decoder(self._model, outputs, room_for_tokens(self._model)).run()
        except UnknownAttentionError:  # which the first pass shows
            yield from PlainRunner(self._model).generate(outputs)

    def _by_prefix(self, requests: Sequence[ScoreRequest]) -> Iterator[tuple[list[int], KVCache]]:
        groups: dict[Tokens, list[int]] = {}
        for index, request in enumerate(requests):
            groups.setdefault(request.tokens[: request.shared], []).append(index)
        for prefix, members in groups.items():
            yield members, self._cache_of(prefix).branch()

    def _cache_of(self, prefix: Tokens) -> KVCache:
        if prefix in self._prefixes:
            return self._prefixes[prefix][1]
        cache = KVCache(self._model)
        if prefix:
            list(cache.read_tree(TokenTree([prefix]), _NO_NODES, self._chunk))
            if len(prefix) <= CACHED_PREFIX_TOKENS:
                self._prefixes[prefix] = len(prefix), cache
        return cache


class PlainRunner:
    """This runner passes one request at a time, which works with any architecture."""

    def __init__(self, model: Any) -> None:
        self._model = copy.copy(model)  # with the same weights
        self._model.generation_config = GenerationConfig()  # the model's own may sample, or penalise repeats

    def log_likelihoods(self, requests: Sequence[ScoreRequest]) -> list[float]:
        totals = []
        for request in requests:
            tokens = torch.tensor(request.tokens, device=self._model.device)
            logits = self._model(tokens[None, :-1], use_cache=False).logits[0, -request.scored :]
            picked = logits.log_softmax(-1, dtype=torch.float32).gather(1, tokens[-request.scored :, None])
            totals.append(float(picked.sum()))
        return totals

    def generate(self, outputs: Outputs) -> Iterator[np.ndarray]:
        """Generate the outputs, and yield each one's number once it has finished."""
        for number in np.arange(len(outputs.requests))[:, None]:
            self._generate_one(outputs, number)
            yield number

    def _generate_one(self, outputs: Outputs, number: np.ndarray) -> None:
        def force_our_choice(_: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
            if not outputs.finished(number):
                logits[0, outputs.extend(number, logits)] = torch.inf
            return logits

        request = outputs.requests[number.item()]
        tokens = torch.tensor([request.tokens], device=self._model.device)
        self._model.generate(
            tokens,
            attention_mask=torch.ones_like(tokens),
            max_new_tokens=request.max_tokens,
            logits_processor=[force_our_choice],
            stopping_criteria=[lambda *_, **__: torch.tensor(outputs.finished(number), device=tokens.device)],
        )
