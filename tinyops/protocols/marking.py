"""A reply is marked here by comparison or by a user's grader. Judges need a server, and are not asked here."""

import traceback
from collections.abc import Sequence
from functools import cache
from numbers import Real
from pathlib import PurePath

import numpy as np

from tinyops.errors import GradingError
from tinyops.protocols.equivalence import Equivalence
from tinyops.protocols.extractors import token_f1
from tinyops.protocols.generation import Generation
from tinyops.protocols.graders import Grader
from tinyops.protocols.stops import before_stop
from tinyops.protocols.thinking import without_thinking
from tinyops.records import Item

Mark = float | str | None
"""A mark is a score, a category, or None where the text holds no answer."""


def graded_text(scoring: Generation, output: str, prompt: str) -> tuple[str | None, bool]:
    """Return the part of an output that is marked, if there is one, and whether the reply reached a stop string."""
    outside = without_thinking(output, scoring.thinking_tags, prompt)
    # An engine is given no stop strings for a model that thinks, so they apply here.
    reply = before_stop(outside, scoring.stop)
    return scoring.narrow(reply), reply != outside


def score_of(mark: Mark, scoring: Generation) -> float:
    """Return the score that a mark is worth. An output without an answer scores 0."""
    return scoring.categories[mark] if isinstance(mark, str) else float(mark or 0)


class Marker:
    """A marker grades replies. It keeps the graders that it has found, and the process that compares mathematics."""

    def __init__(self, equivalence: Equivalence | None = None) -> None:
        self.function = cache(Grader.function)
        self._equivalent = equivalence or Equivalence()

    def mark(self, scoring: Generation, item: Item, expected: Sequence[str], text: str) -> Mark:
        """Mark the text that the protocol's pattern has picked out of a reply."""
        if scoring.grader:
            return self._by_grader(item, scoring, scoring.grader, text)
        if scoring.compare == "math":
            return self._equivalent(text, expected, scoring.cues)
        if (given := scoring.read(text, item.fields)) is None:
            return None
        targets = [scoring.read_target(target) for target in expected]
        return max(token_f1(given, target) for target in targets) if scoring.compare == "f1" else given in targets

    def _by_grader(self, item: Item, scoring: Generation, grader: Grader, text: str) -> float | str:
        try:
            grade = self.function(grader)(item, text)
        except (Exception, SystemExit) as error:  # its message may quote a private item
            place = traceback.extract_tb(error.__traceback__)[-1]
            where = f"line {place.lineno} of {PurePath(place.filename).name}"
            raise GradingError(f"the grader {grader.name!r} raised {type(error).__name__} in {where}") from error
        if isinstance(grade, str) and grade in scoring.categories:
            return grade
        if isinstance(grade, Real | np.bool_) and 0 <= float(grade) <= 1:
            return float(grade)
        raise GradingError(f"the grader {grader.name!r} returned neither a score from 0 to 1 nor a listed category")
