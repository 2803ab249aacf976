"""MMLU-Pro's authors read a letter in three steps, by which the built-in bank's reference models were graded.

The source is `extract_answer` in TIGER-AI-Lab/MMLU-Pro's `evaluate_from_api.py`. Its faults are kept, so that scores
can be compared. The authors' totals also guess for an output without a letter, which is left unparsed here.
"""

import re

PATTERN = r"answer is \(?([A-J])\b"
"""As a protocol's `pattern`, this stands for the whole rule. Stored banks hold it, and their digests rest on it."""


def authors_letter(text: str) -> str | None:
    """Return the letter after the first "answer is", else after "Answer:", else the last that stands alone."""
    text = text.replace("**", "")
    if stated := re.search(r"answer is \(?([A-J])", text):
        return stated[1]
    # The authors' patterns take quadratic time. They pick the last "Answer:" of the first line that has one.
    if headed := list(re.finditer(r"[aA]nswer:(?=\s*([A-J]))", text)):
        line_end = (text + "\n").index("\n", headed[0].start())
        return [match[1] for match in headed if match.start() < line_end][-1]
    return next(reversed(re.findall(r"\b[A-J]\b", text)), None)
