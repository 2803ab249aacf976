"""Texts are compared by their words."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

_SIGN_OR_POINT = re.compile(r"((?<!\w)-(?=\d)|(?<=\d)[./:](?=\d))")
_UNSPACED_SCRIPT = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]")


def words(text: str) -> tuple[str, ...]:
    """Return the words without case, punctuation or English articles, as in SQuAD. Numbers keep sign and point."""
    parts = _SIGN_OR_POINT.split(unicodedata.normalize("NFKC", text).casefold())
    parts[::2] = [
        "".join(c for c in part if unicodedata.category(c)[0] != "P" and c not in "`$") for part in parts[::2]
    ]
    found = _UNSPACED_SCRIPT.sub(r" \g<0> ", "".join(parts)).split()
    return tuple([word for word in found if word not in ("a", "an", "the")] or found)


def token_f1(given: Sequence[str], target: Sequence[str]) -> float:
    """Return the harmonic mean of the precision and the recall of the given words."""
    return 2 * (Counter(given) & Counter(target)).total() / (len(given) + len(target))
