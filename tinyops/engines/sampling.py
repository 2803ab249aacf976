"""Tokens are sampled for many outputs at once, each by noise that depends only on its seed and its length so far.

A draw is a race of exponential clocks, whose winner rounding hardly ever changes. It is run among blocks of the
vocabulary and then within the winning block, which is the same distribution from the square root of the noise.
"""

import math

import numpy as np
import torch

_FIRST_CANDIDATES = 64
"""How many of the likeliest tokens are first searched for the nucleus. To sort a whole vocabulary is slow."""


def sample(
    logits: torch.Tensor, temperatures: np.ndarray, top_ps: np.ndarray, seeds: np.ndarray, lengths: np.ndarray
) -> torch.Tensor:
    """Return a token for each row of the [outputs, vocabulary] `logits`. The arrays have an entry for each row."""
    device, side = logits.device, math.isqrt(logits.shape[1] - 1) + 1
    chances = (logits.float() / torch.tensor(temperatures, dtype=torch.float32, device=device)[:, None]).softmax(-1)
    if rows := np.flatnonzero(top_ps < 1).tolist():
        chances[rows] = _nucleus(chances[rows], torch.tensor(top_ps[rows], dtype=torch.float32, device=device))
    blocks = torch.nn.functional.pad(chances, (0, side**2 - logits.shape[1])).view(-1, side, side)
    clocks = torch.tensor(_exponentials(seeds, lengths, 2 * side), dtype=torch.float32, device=device)
    block = (blocks.sum(-1) / clocks[:, :side]).argmax(-1)
    return block * side + (blocks[torch.arange(len(block), device=device), block] / clocks[:, side:]).argmax(-1)


def _nucleus(chances: torch.Tensor, top_ps: torch.Tensor, candidates: int = _FIRST_CANDIDATES) -> torch.Tensor:
    """Return the chances with zeros outside the fewest likeliest tokens that reach each row's `top_p`."""
    top = chances.topk(min(candidates, chances.shape[1])).values
    is_short = top.cumsum(-1) < top_ps[:, None]
    least = top.gather(1, is_short.sum(-1, keepdim=True).clamp(max=top.shape[1] - 1))
    kept = chances * (chances >= least)
    if candidates < chances.shape[1] and (wider := is_short[:, -1]).any():
        kept[wider] = _nucleus(chances[wider], top_ps[wider], candidates**2)
    return kept


def _exponentials(seeds: np.ndarray, lengths: np.ndarray, count: int) -> np.ndarray:
    """Return [outputs, count] draws. They come from SplitMix64, which can jump to any place in a seed's stream."""
    places = (lengths[:, None] * count + np.arange(count)).astype(np.uint64)
    bits = _mixed(_mixed(seeds.astype(np.uint64))[:, None] + (places + 1) * np.uint64(0x9E3779B97F4A7C15))
    return -np.log(((bits >> 12) + 0.5) / 2**52)


def _mixed(bits: np.ndarray) -> np.ndarray:
    bits = (bits ^ bits >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> 27) * np.uint64(0x94D049BB133111EB)
    return bits ^ bits >> 31
