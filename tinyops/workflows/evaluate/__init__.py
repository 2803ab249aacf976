"""Evaluations all take one line: a model answers (`score`), then `summarise`, then `publish`."""
