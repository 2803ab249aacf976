"""Slots hold the keys and values of the sequences that are being decoded, and are written in place."""

import numpy as np
import torch


class Slots:
    """This store has a slot for each sequence: in every layer, keys and values as [slots, heads, width, size]."""

    def __init__(self) -> None:
        self.count = self.width = 0
        self._layers: list[list[torch.Tensor]] = []

    def resize(self, count: int, width: int) -> None:
        """Make room for `count` sequences of `width` tokens, and keep what fits. It takes one layer's spare memory."""
        for layer in self._layers:
            for side, old in enumerate(layer):
                layer[side] = old.new_zeros(count, old.shape[1], width, old.shape[3])
                layer[side][: self.count, :, : self.width] = old[:count, :, :width]
        self.count, self.width = count, width

    def write(self, layer: int, places: torch.Tensor, keys: torch.Tensor, values: torch.Tensor) -> None:
        """Store keys and values, as [tokens, heads, size], at the (slot, index) `places`."""
        if layer == len(self._layers):
            self._layers.append([x.new_zeros(self.count, x.shape[1], self.width, x.shape[2]) for x in (keys, values)])
        for held, new in zip(self._layers[layer], (keys, values), strict=True):
            held[places[0], :, places[1]] = new

    def read(self, layer: int) -> list[torch.Tensor]:
        """Return a layer's keys and values."""
        return self._layers[layer]

    def pack(self, kept: np.ndarray) -> np.ndarray:
        """Move the last of the `kept` slots into the gaps among them, and return where each now in use came from."""
        order = np.arange(kept.sum())
        gaps = np.flatnonzero(~kept[order])
        order[gaps] = np.flatnonzero(kept)[len(order) - len(gaps) :]
        targets, sources = gaps.tolist(), order[gaps].tolist()
        for layer in self._layers if targets else ():
            for held in layer:
                held[targets] = held[sources]
        return order
