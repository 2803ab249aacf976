"""This package connects to Ray, and runs engines in workers on it."""
