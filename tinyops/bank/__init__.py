"""The bank and its file format."""
