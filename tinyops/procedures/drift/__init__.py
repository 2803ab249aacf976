"""Drift is detected in a sequence of results, and mended by a refit."""
