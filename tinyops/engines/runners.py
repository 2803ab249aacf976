"""A runner puts requests through a transformers model: as a token tree, or one by one where it cannot read trees."""

import copy
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from cachetools import LRUCache
from transformers import GenerationConfig

from tinyops.engines.drafts import Draft
from tinyops.engines.engine import Request, ScoreRequest, Tokens
from tinyops.engines.tree import KVCache, TokenTree

CACHED_PREFIX_TOKENS = 16384
_NO_NODES = np.empty(0, dtype=int)


class TreeRunner:
    """This runner computes each common prefix once, and keeps the KV caches of few-shot prefixes between calls."""

    def __init__(self, model: Any) -> None:
        self._model = model
        # Masked tokens are still multiplied, so on a CPU more of them at once cost more than larger matrices save.
        self._chunk, self._drafts_at_once = (512, 40) if model.device.type == "cpu" else (2048, 256)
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
            for found, logits in cache.read_tree(tree, nodes, self._chunk, forget=True):
                here = np.isin(nodes, found, kind="table")
                picked = logits.log_softmax(-1, dtype=torch.float32)[np.searchsorted(found, nodes[here]), targets[here]]
                np.add.at(totals, owners[here], picked.cpu().numpy())
        return totals.tolist()

    def generate(self, drafts: Sequence[Draft]) -> None:
        for members, cache in self._by_prefix([draft.request for draft in drafts]):
            for part in np.array_split(members, -(-len(members) // self._drafts_at_once)):
                self._generate_group([drafts[index] for index in part], cache.branch())

    def _generate_group(self, drafts: list[Draft], cache: KVCache) -> None:
        tree = TokenTree([draft.request.tokens[draft.request.shared :] for draft in drafts])
        lasts = np.array([path[-1] for path in tree.paths])
        logits = torch.cat([logits for _, logits in cache.read_tree(tree, lasts, self._chunk, forget=False)])
        logits = logits[np.unique(lasts, return_inverse=True)[1]]
        depths = tree.depths[lasts]
        nodes = np.arange(len(tree.tokens))
        visible = (nodes <= lasts[:, None]) & (lasts[:, None] < tree.ends)
        while True:
            for draft, row in zip(drafts, logits, strict=True):
                draft.extend(row)
            going = np.array([not draft.finished for draft in drafts])
            if not going.any():
                return
            drafts = [draft for draft in drafts if not draft.finished]
            visible, depths = visible[going], depths[going] + 1
            if (needed := visible.any(axis=0)).mean() < 0.9:
                cache.keep(needed)
                visible = visible[:, needed]
            visible = np.hstack([visible, np.eye(len(drafts), dtype=bool)])
            tokens = np.array([draft.tokens[-1] for draft in drafts])
            logits = cache.read(tokens, depths, visible, np.arange(len(drafts)))

    def _by_prefix(self, requests: Sequence[Request]) -> Iterator[tuple[list[int], KVCache]]:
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
            list(cache.read_tree(TokenTree([prefix]), _NO_NODES, self._chunk, forget=False))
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

    def generate(self, drafts: Sequence[Draft]) -> None:
        for draft in drafts:
            self._generate_one(draft)

    def _generate_one(self, draft: Draft) -> None:
        def force_the_drafts_choice(_: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
            if not draft.finished:
                draft.extend(logits[0])
            logits[0, draft.tokens[-1:]] = torch.inf
            return logits

        tokens = torch.tensor([draft.request.tokens], device=self._model.device)
        self._model.generate(
            tokens,
            attention_mask=torch.ones_like(tokens),
            max_new_tokens=draft.request.max_tokens,
            logits_processor=[force_the_drafts_choice],
            stopping_criteria=[lambda *_, **__: torch.tensor([draft.finished], device=tokens.device)],
        )
