"""This package finds checkpoints, checks that they are whole, and fingerprints them."""
