"""This package reads the shards that `torch.distributed.checkpoint` saves, and gathers them into a plain model."""
