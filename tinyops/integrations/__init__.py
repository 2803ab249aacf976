"""This package has a training loop's checkpoints scored, through a callback or a `Scorer`."""
