"""This package holds the bank, its reference and its file format."""
