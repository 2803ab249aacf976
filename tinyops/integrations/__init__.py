"""Callbacks that have a training loop's checkpoints scored."""
