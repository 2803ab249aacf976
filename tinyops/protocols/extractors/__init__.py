"""The extractors read a letter, a number, an expression or words out of a model's output."""

from tinyops.protocols.extractors.claims import last_box
from tinyops.protocols.extractors.expressions import final_expression
from tinyops.protocols.extractors.letters import letter
from tinyops.protocols.extractors.numbers import last_number, sole_number
from tinyops.protocols.extractors.overlap import token_f1, words

__all__ = ["VERSION", "final_expression", "last_box", "last_number", "letter", "sole_number", "token_f1", "words"]

VERSION = 2
"""Raise this when any output may get another grade under the same protocol. Runs record it, and no digest holds it."""
