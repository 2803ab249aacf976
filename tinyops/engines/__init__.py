"""Engines run a model: token ids in, log-probabilities or text out."""
