"""One pass of a transformers model over tokens of many sequences, whose keys and values lie in `Slots`.

The tokens go through the model as one input with no padding. Only attention tells them apart: a token attends to
its own slot and to the slot of its prefix, and the two results are merged by their shares of the softmax. So a prefix
is stored once, and is multiplied with all of its sequences' queries at once (Juravsky et al., "Hydragen", 2024).
"""

import math
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
from transformers import AttentionInterface

from tinyops.engines.slots import Slots
from tinyops.engines.tree import attention_of, attention_set_to

_NAME = "tinyops_slots"
MOST_SCORES = 2**21
"""The most pairs of a query and a key that one head handles at once, which bounds the memory for long prompts."""
SLOTS_PER_CPU_TILE = 16
"""A CPU pays for padding, so there neighbours are padded only to each other's length. A GPU pays for more calls."""
_running: ContextVar[Pass] = ContextVar("running")


class UnknownAttentionError(Exception):
    """The model's attention does something that slots cannot."""


@dataclass(frozen=True)
class Sight:
    """This says what each token of a pass sees of one store. The arrays are (tokens,)."""

    store: Slots
    slots: np.ndarray
    """The token's slot, or -1 if it has none there."""
    last: np.ndarray
    """The index of the last key that it sees."""
    distance: np.ndarray
    """How many positions that key lies before the token."""


class _Tile:
    """A tile is some tokens' queries, padded to [slots, queries], with the part of their store that they see."""

    def __init__(self, sight: Sight, tokens: np.ndarray, ranks: np.ndarray, device: torch.device) -> None:
        slots = sight.slots[tokens]
        self._store, self._slots = sight.store, slice(slots.min(), slots.max() + 1)
        self._width = int(sight.last[tokens].max()) + 1
        grid = np.full((np.ptp(slots) + 1, ranks.max() + 1), tokens[0])
        grid[slots - slots.min(), ranks] = tokens
        self.tokens, self._grid, self._rows, self._ranks, self._last, self._distance = (
            torch.as_tensor(array, device=device)
            for array in (tokens, grid, slots - slots.min(), ranks, sight.last[grid], sight.distance[grid])
        )
        self._masks: dict[float, torch.Tensor] = {}

    def attend(
        self, layer: int, query: torch.Tensor, window: float, scale: float, cap: float | None
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the tokens' outputs as [tokens, heads, size], and the logarithms of their softmax's divisors."""
        keys, values = (held[self._slots, :, : self._width] for held in self._store.read(layer))
        if window not in self._masks:
            behind = (self._last[..., None] - torch.arange(self._width, device=query.device))[:, None]
            hidden = (behind < 0) | (behind + self._distance[:, None, :, None] >= window)
            if query.is_cpu and (hidden == hidden[:, :, :1]).all():  # as with a prefix
                hidden = hidden[:, :, :1]
            self._masks[window] = query.new_zeros(hidden.shape).masked_fill_(hidden, torch.finfo(query.dtype).min)
        is_fused = query.is_cpu and not cap and keys.shape == values.shape
        output, divisors = (fused_attention if is_fused else plain_attention)(
            query[self._grid].transpose(1, 2), keys, values, self._masks[window], scale, cap
        )
        return output[self._rows, :, self._ranks].float(), divisors[self._rows, :, self._ranks]


def plain_attention(
    query: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, mask: torch.Tensor, scale: float, cap: float | None
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return attention's output as [slots, heads, queries, size], with the log-sum-exp of each query's scores."""
    slots, heads, queries, size = query.shape
    # Some models' scores run into the thousands, where 16 bits cannot tell them apart.
    scores = query.reshape(slots, keys.shape[1], -1, size).float().mul(scale) @ keys.float().mT
    scores = scores.view(slots, heads, queries, -1)
    scores = (scores.div_(cap).tanh_().mul_(cap) if cap else scores).add_(mask)
    weights = scores.softmax(-1)
    output = weights.to(values.dtype).view(slots, keys.shape[1], -1, keys.shape[2]) @ values
    return output.view(slots, heads, queries, -1), scores.amax(-1) - weights.amax(-1).log()


def fused_attention(
    query: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, mask: torch.Tensor, scale: float, cap: float | None
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the same from the CPU's fused kernel, whose public form withholds the log-sum-exp. It has no `cap`."""
    slots, heads, queries, size = query.shape
    if mask.shape[2] == 1:  # the heads that share keys then read them once
        query = query.reshape(slots, keys.shape[1], -1, size)
    output, divisors = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(
        query, keys, values, attn_mask=mask, scale=scale
    )
    return output.reshape(slots, heads, queries, size), divisors.reshape(slots, heads, queries)


def _tiles(sight: Sight, device: torch.device) -> list[_Tile]:
    tokens = np.flatnonzero(sight.slots >= 0)
    tokens = tokens[np.argsort(sight.slots[tokens], stable=True)]
    groups = sight.slots[tokens] // SLOTS_PER_CPU_TILE * (device.type == "cpu")
    tiles = []
    for own in (tokens[groups == group] for group in np.unique(groups)):
        slots = sight.slots[own]
        ranks = np.arange(len(slots)) - slots.searchsorted(slots)
        most = max(1, MOST_SCORES // int((slots[-1] - slots[0] + 1) * (sight.last[own].max() + 1)))
        parts = ranks // most
        tiles += [_Tile(sight, own[parts == part], ranks[parts == part] % most, device) for part in np.unique(parts)]
    return tiles


class Pass:
    """A pass writes its tokens' keys and values where `own` says, and also lets them see a `prefix`."""

    def __init__(self, model: Any, own: Sight, prefix: Sight | None = None) -> None:
        self._model, self._store, self._layer = model, own.store, 0
        sights = [own, prefix] if prefix else [own]
        # A model may be spread over several devices.
        self._places = cache(lambda device: torch.as_tensor(np.stack([own.slots, own.last]), device=device))
        self._tiles = cache(lambda device: [_tiles(sight, device) for sight in sights])
        self._is_eager = attention_of(model) == "eager"

    def run(self, tokens: np.ndarray, positions: np.ndarray, wanted: np.ndarray) -> torch.Tensor:
        """Run the model, and return the logits of the `wanted` tokens as [wanted, vocabulary]."""
        model, device = self._model, self._model.device
        with attention_set_to(model, _NAME), _running.set(self):
            logits = model(
                input_ids=torch.as_tensor(tokens, device=device)[None],
                position_ids=torch.as_tensor(positions, device=device)[None],
                logits_to_keep=torch.as_tensor(wanted, device=device),
                use_cache=False,
            ).logits[0]
        if not self._layer:
            raise UnknownAttentionError
        return logits

    def attend(self, query: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, **options: Any) -> torch.Tensor:
        """Compute the next layer's attention. All tensors are [tokens, heads, size]."""
        layer, self._layer = self._layer, self._layer + 1
        self._store.write(layer, self._places(query.device), keys, values)
        # Only eager attention caps its scores, and outputs must agree with the model's log-likelihoods.
        cap = options.get("softcap") if self._is_eager else None
        how = self._window(layer), options.get("scaling") or query.shape[-1] ** -0.5, cap
        output = query.new_empty(*query.shape[:2], values.shape[2], dtype=torch.float32)
        divisors = output.new_empty(query.shape[:2])
        own, *prefix = self._tiles(query.device)
        for tile in own:
            output[tile.tokens], divisors[tile.tokens] = tile.attend(layer, query, *how)
        for tile in prefix[0] if prefix else ():
            (more, theirs), ours = tile.attend(layer, query, *how), divisors[tile.tokens]
            output[tile.tokens] = output[tile.tokens].lerp_(more, (theirs - ours).sigmoid_()[..., None])
            divisors[tile.tokens] = ours.logaddexp(theirs)
        if (sinks := options.get("s_aux")) is not None:  # a learned score that takes a share and adds no value
            output *= (divisors - sinks).sigmoid_()[..., None]
        return output.to(query.dtype)

    def _window(self, layer: int) -> float:
        config = self._model.config.get_text_config()
        kinds = getattr(config, "layer_types", None)
        slides = not kinds or kinds[layer] == "sliding_attention"
        return (slides and getattr(config, "sliding_window", None)) or math.inf


def _attention(
    module: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, attention_mask: Any, **options: Any
) -> tuple[torch.Tensor, None]:
    # transformers makes no mask for attention of this name, so one that arrives is the model's own invention.
    if attention_mask is not None or options.get("position_bias") is not None:
        raise UnknownAttentionError
    return _running.get().attend(*(x[0].transpose(0, 1) for x in (query, key, value)), **options)[None], None


AttentionInterface.register(_NAME, _attention)
