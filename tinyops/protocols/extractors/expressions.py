"""The extractor of `compare: math` finds the expression that an output settles on, and leaves it to math-verify."""

import re
from collections.abc import Iterator, Sequence

from tinyops.protocols.extractors.claims import OR, WINDOW, claims, standing
from tinyops.protocols.extractors.notation import rewritten, tidy

_CLOSING_CHARACTERS = 2000
"""How far from its end an output without a claim is searched for a formula."""
_LONGEST_ABBREVIATION = 4
_DELIMITER = re.compile(r"(?<!\\)\$|\\[()\[\]]")
_MATHS_OR_PROSE = re.compile(
    r"""(?sx) \$\$.+?\$\$ | \$[^$\n]+\$(?!\d) | \\\(.+?\\\) | \\\[.+?\\\] | \\(?:[A-Za-z]+(?:\{[A-Za-z .]+\})?|.)
    | \b(?:sin|cos|tan|log|ln|sqrt|pi|or|and)\b
    | (?P<word> \b(?: [A-Za-z']{3,} | (?i:a[nst]|i[fnst]|[bhmw]e|[bm]y|[dnst]o|o[fn]) )\b )
    | (?P<stop> [.?](?!\S) | :\s | \n | </?[a-z]{2,}> )"""
)
_LOOSE_ENDS = re.compile(r"\A(?:[\s,;]|(?:or|and)\b)+|(?:[\s,;(.]|\b(?:or|and))+\Z")
_UNIT = re.compile(r"[\d}](?:\\[ ,;]|[ ~])*\\(?:text|mbox|mathrm) ?\{([A-Za-z. ]+)\}[^A-Za-z]*\Z")
_PERCENT = re.compile(r"(?<=\d) ?(?:\\?%)?\}\Z")
_TIME = re.compile(r"\{0?(\d\d?:[0-5]\d)\D*\Z")
_SPELLINGS = (
    (r"×", r"\\times "),
    (r"[·⋅]", r"\\cdot "),
    (r"π", r"\\pi "),
    (r"∞", r"\\infty "),
    (r"°", r"^\\circ "),
    (r"(?:√|\\?sqrt) ?\(([^()]*)\)", r"\\sqrt{\1}"),
    (r"√ ?(\d+|\w)", r"\\sqrt{\1}"),
    (r"(?<=\d)[eE]([-+]?\d+)$", r"\\times 10^{\1}"),
    (r"(?<=\d)(?:\\[ ,;]| )(?=\d{3}(?!\d))", ""),
    # math-verify takes upright letters for a unit, and drops them with all that follows.
    (r"(\\[a-z]+)?\\(?:mathrm|text|operatorname) ?\{ ?([ei]) ?\}", lambda m: f"{m[1]} {m[2]}" if m[1] else m[2]),
    (r"\\text\{ ?([mb])illion ?\}", lambda m: f"\\times 10^{6 if m[1] == 'm' else 9}"),
)


def final_expression(text: str, cues: Sequence[str] = ()) -> str | None:
    """Return the expression that the text settles on, as a box, or None if it has none.

    The last box or statement that holds a formula decides, and without one the last formula in the text does.
    """
    text = re.sub(f"(?x){OR}", "or ", standing(tidy(text)))
    found = claims(text, cues)
    has_box = any(claim.boxed for claim in found)
    for claim in found:
        if claim.boxed:
            return claim.text and as_box(claim.text)
        if claim.refuses or (claim.denied and not has_box):
            return None
        formula, has_remark = next(_formulas(claim.text or ""))
        # Words after a formula may be its unit, but may also change its sense, so that it does not overrule a box.
        if re.search(r"[\w\\]", formula) and not claim.denied and not (has_remark and (has_box or claim.heading)):
            return as_box(formula)
    closing = text if len(text) <= _CLOSING_CHARACTERS else text[-_CLOSING_CHARACTERS:].partition(" ")[2]
    formulas = [one for one, _ in _formulas(closing) if re.search(r"[\d\\π]", one) or one == _bare(closing)]
    return as_box(formulas[-1]) if formulas and formulas[-1] else None


def as_box(latex: str) -> str:
    """Return the expression in a box, spelt so that math-verify reads the whole of it."""
    return f"\\boxed{{{rewritten(tidy(latex), _SPELLINGS).strip()}}}"


def clash(first: str, second: str) -> bool:
    """Return whether two boxes differ in what math-verify overlooks: it drops units, and takes a time for a ratio."""
    if len({time[1] for one in (first, second) if (time := _TIME.search(one))}) > 1:
        return True
    units = [re.sub("[. ]", "", unit[1]).lower() for one in (first, second) if (unit := _UNIT.search(one[-WINDOW:]))]
    if len(units) < 2:
        return False
    short, long = sorted(units, key=len)
    abbreviates = len(long) > _LONGEST_ABBREVIATION and re.match(".*?".join(short[:_LONGEST_ABBREVIATION]), long)
    return not (abbreviates or long in (short, f"{short}s"))


def with_percent_of(given: str, target: str) -> str:
    """Return the target's box with a closing percent sign if the given box has one, and else without."""
    return _PERCENT.sub(r"\\%}" if given.endswith("%}") else "}", target)


def _formulas(text: str) -> Iterator[tuple[str, bool]]:
    """Yield each stretch of text between words and full stops, and whether a word follows it."""
    start = 0
    for prose in _MATHS_OR_PROSE.finditer(text):
        if prose["word"] or prose["stop"]:
            yield _bare(text[start : prose.start()]), bool(prose["word"])
            start = prose.end()
    yield _bare(text[start:]), False


def _bare(formula: str) -> str:
    return _LOOSE_ENDS.sub("", _DELIMITER.sub("", formula))
