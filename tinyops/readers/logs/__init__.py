"""The logs of other evaluation tools."""
