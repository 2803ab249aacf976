"""Many sequences in one pass of a transformers model, with every common beginning computed once.

The sequences form a tree of tokens. Its nodes are laid out depth first as one long input, each at its own depth
as its position, under a mask that shows a node its ancestors only. There is no padding, and no copy of a prefix.
"""

import copy
import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from transformers import AttentionInterface, DynamicCache

from tinyops.engines.engine import Tokens, common_length

_GROUPED = "tinyops_grouped"


class TokenTree:
    """A token tree holds each distinct prefix of some sequences once, with its nodes in depth-first order."""

    def __init__(self, sequences: Sequence[Tokens]) -> None:
        tokens: list[int] = []
        depths: list[int] = []
        self.paths = [np.empty(0, dtype=int)] * len(sequences)
        """The nodes of each sequence."""
        ends = np.zeros(sum(map(len, sequences)), dtype=int)
        previous: Tokens = ()
        path = np.empty(0, dtype=int)
        for index in sorted(range(len(sequences)), key=sequences.__getitem__):
            sequence = sequences[index]
            fork = common_length(previous, sequence)
            path = np.concatenate([path[:fork], len(tokens) + np.arange(len(sequence) - fork)])
            tokens += sequence[fork:]
            depths += range(fork, len(sequence))
            ends[path] = len(tokens)
            self.paths[index], previous = path, sequence
        self.tokens, self.depths = np.array(tokens, dtype=int), np.array(depths, dtype=int)
        self.ends = ends[: len(tokens)]
        """Node j is an ancestor of node i, or i itself, where j <= i < ends[j]."""


def reads_trees(model: Any) -> bool:
    """Say whether the mask and positions alone decide what a token sees: not so with ALiBi or recurrent layers."""
    config = model.config.get_text_config()
    return (
        model.is_backend_compatible()
        and attention_of(model) in ("sdpa", "eager", _GROUPED)
        and not getattr(model, "_is_stateful", False)  # how a model with its own code says that it is recurrent
        and set(getattr(config, "layer_types", None) or ()) <= {"full_attention", "sliding_attention"}
        and "longrope" not in str(getattr(config, "rope_parameters", ""))  # its angles depend on the longest input
        and {"position_ids", "logits_to_keep"} <= inspect.signature(model.forward).parameters.keys()
    )


def share_grouped_heads(model: Any) -> None:
    """Switch a model that reads trees to attention in which grouped query heads share their keys and values.

    Under a mask, transformers copies them for each query head, which is slow.
    """
    if reads_trees(model) and attention_of(model) == "sdpa" and model.config.get_text_config() is model.config:
        AttentionInterface.register(_GROUPED, _grouped_attention)
        model.set_attn_implementation(_GROUPED)


def attention_of(model: Any) -> str:
    """Return the name of the attention in the model's text side. transformers has no public way to read it."""
    return model.config.get_text_config()._attn_implementation


@contextmanager
def attention_set_to(model: Any, name: str) -> Iterator[None]:
    """Switch the model's text side to other attention for a moment. The public way visits every module."""
    config, before = model.config.get_text_config(), attention_of(model)
    config._attn_implementation = name
    try:
        yield
    finally:
        config._attn_implementation = before


def _grouped_attention(
    module: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, attention_mask: Any, **options: Any
) -> tuple[torch.Tensor, None]:
    """Compute attention with the query heads that share a key head stacked as more rows of one head."""
    batch, heads, rows, _ = query.shape
    group = heads // key.shape[1]
    if group == 1 or attention_mask.shape[1] > 1 or options.get("position_bias") is not None:
        return AttentionInterface()["sdpa"](module, query, key, value, attention_mask, **options)
    stacked, mask = query.reshape(batch, key.shape[1], group * rows, -1), attention_mask.repeat(1, 1, group, 1)
    output = torch.nn.functional.scaled_dot_product_attention(stacked, key, value, mask, scale=options.get("scaling"))
    return output.reshape(batch, heads, rows, -1).transpose(1, 2).contiguous(), None


class KVCache:
    """This cache holds the keys and values of a prefix, which every later token sees, and of the tokens read since."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._cache = DynamicCache()
        self._cache_argument = "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"
        self._positions = np.empty(0, dtype=int)
        self._prefix = 0

    def branch(self) -> KVCache:
        """Return a cache whose prefix is all of this one. Tensors are shared, as no step changes one in place."""
        branch = copy.copy(self)
        branch._cache = copy.copy(self._cache)
        branch._cache.layers = [copy.copy(layer) for layer in self._cache.layers]
        branch._prefix = len(self._positions)
        return branch

    def read(self, tokens: np.ndarray, depths: np.ndarray, visible: np.ndarray, wanted: np.ndarray) -> torch.Tensor:
        """Run the model on more tokens, and return the logits of the `wanted` ones, as [wanted, vocabulary].

        `visible` is the attention mask, as [tokens, tokens held after the prefix + tokens].
        """
        device, positions = self._model.device, self._prefix + depths
        self._positions = np.concatenate([self._positions, positions])
        visible = np.pad(visible, ((0, 0), (self._prefix, 0)), constant_values=True)
        return self._model(
            input_ids=torch.as_tensor(tokens, device=device)[None],
            position_ids=torch.as_tensor(positions, device=device)[None],
            attention_mask=self._masks(visible, positions),
            logits_to_keep=torch.as_tensor(wanted, device=device),
            use_cache=True,
            **{self._cache_argument: self._cache},
        ).logits[0]

    def read_tree(self, tree: TokenTree, wanted: np.ndarray, chunk: int) -> Iterator[tuple[np.ndarray, torch.Tensor]]:
        """Yield some of the `wanted` nodes, in order, with their logits. Finished branches are dropped."""
        held, wanted = np.empty(0, dtype=int), np.unique(wanted)
        for nodes in np.array_split(np.arange(len(tree.tokens)), -(-len(tree.tokens) // chunk)):
            held = np.concatenate([held, nodes])
            visible = (held <= nodes[:, None]) & (nodes[:, None] < tree.ends[held])
            found = wanted[(nodes[0] <= wanted) & (wanted <= nodes[-1])]
            yield found, self.read(tree.tokens[nodes], tree.depths[nodes], visible, found - nodes[0])
            if nodes[-1] + 1 < len(tree.tokens):
                needed = tree.ends[held] > nodes[-1] + 1
                self.keep(needed)
                held = held[needed]

    def keep(self, needed: np.ndarray) -> None:
        """Drop the tokens after the prefix that are not `needed`."""
        rows = np.flatnonzero(np.pad(needed, (self._prefix, 0), constant_values=True))
        self._positions = self._positions[rows]
        for layer in self._cache.layers:
            index = torch.as_tensor(rows, device=layer.keys.device)
            layer.keys, layer.values = layer.keys.index_select(2, index), layer.values.index_select(2, index)

    def _masks(self, visible: np.ndarray, positions: np.ndarray) -> torch.Tensor | dict[str, torch.Tensor]:
        config = self._model.config.get_text_config()
        kinds = set(getattr(config, "layer_types", None) or ())
        window = getattr(config, "sliding_window", None)
        if not window or kinds == {"full_attention"}:
            return self._additive(visible)
        near = self._additive(visible & (positions[:, None] - self._positions < window))
        return {"full_attention": self._additive(visible), "sliding_attention": near} if kinds else near

    def _additive(self, visible: np.ndarray) -> torch.Tensor:
        mask = torch.zeros(visible.shape, dtype=self._model.dtype, device=self._model.device)
        hidden = torch.as_tensor(~visible, device=mask.device)
        return mask.masked_fill_(hidden, torch.finfo(mask.dtype).min)[None, None]
