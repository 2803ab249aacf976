"""This package holds the demo, and the items and training that it shares with the starter bank."""
