"""This package has a training loop's model scored, through a callback or a `Scorer`."""
