"""Workflows do the work of the commands, from what a user names to what is logged."""
