"""Summaries, charts and pages."""
