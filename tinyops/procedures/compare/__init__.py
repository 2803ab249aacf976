"""Checkpoints are compared on the same items, to find which is better."""
