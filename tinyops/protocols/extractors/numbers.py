"""The extractor of `compare: number` finds the one number that an output settles on."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction

from tinyops.protocols.extractors.arithmetic import Expression, expressions
from tinyops.protocols.extractors.claims import OR, WINDOW, Claim, claims, first_sentence, standing
from tinyops.protocols.extractors.notation import in_bold, plain

_MAX_UNIT_WORDS = 4
"""More words than this after "Answer: 16" make it the start of the working, if other numbers follow."""
_NEARBY = 30
"""How many characters apart two numbers may be, and still belong to one phrase."""
_UNIT = re.compile(r"(?:[\s%°./]|[^\W\d])*")
_OPENING = re.compile(r"""[\s"'(\[{<*_]*(?:\w{1,20} ?= ?)?(?:[A-Z]{2,3}|Rs\.?)? ?""")
_ALTERNATIVE = re.compile(rf"(?ix) %? (?:\ [a-z]+){{0,2}} ,?\ \(? {OR} | \ to\ | ,\ ?")
_QUALIFIER = re.compile(r"(?i)\(|\b(?:in|per|for|after|at|over|on|each|every|of|from|with|by)\b")
_NOT_EXACT = re.compile(r"(?i)(?:\bnot|n't|\b(?:more|less|fewer|greater) than|\bbetween \S+ and) $")
_REMARK = re.compile(r"(?<=[\w%.]) \((?!or )[^()]*\)(?! ?[-+*/=×])")
_MORE_FORMULA = re.compile(r"!|(?![ghlms])[a-z]\b| [xyznie]\b| ?[-+*^] ?\w")  # 3k has a variable, and 3m a unit
_EXPLANATION = re.compile(r"(?i)\W*(?:explanation|reasoning|solution)\b")
_SOLUTION_MARK = re.compile(r"(?m)^#### ?(?=-?[\d,.]*\d(?: [a-z]+)?\.?$)")


def last_number(text: str, cues: Sequence[str] = ()) -> Fraction | None:
    """Return the number that the text settles on, or None if it has none, offers several or gives no rational one.

    The first of these that holds a number decides: the last statement or box, the one number in bold on the last line
    that has a number, and that line's last number outside a remark in brackets.
    """
    denied = set[Fraction | None]()
    for found, is_denial in _candidates(text, cues):
        if not is_denial:
            return None if found.value in denied else found.value
        denied.add(found.value)
    return None


def sole_number(text: str) -> Fraction | None:
    """Return the number that the text is, units aside. A worked solution gives it after `####`."""
    found = next(expressions(plain(text.rpartition("####")[2])[:WINDOW]), None)
    return found.value if found and not found.before and _UNIT.fullmatch(found.after) else None


def _candidates(output: str, cues: Sequence[str]) -> Iterator[tuple[Expression, bool]]:
    """Yield each number that the output offers as its answer, and whether it denies it, strongest first."""
    text = standing(_SOLUTION_MARK.sub("Final answer: ", plain(output)))
    for claim in claims(text, cues):
        if claim.refuses:
            return
        if found := _boxed(claim.text or "") if claim.boxed else _stated(claim):
            yield found, claim.denied
        elif claim.boxed and not re.fullmatch(r"(?i)\W*(?:final )?(?:answer|number)?\W*", claim.text or ""):
            return  # it holds another kind of answer, and is no placeholder from the prompt
    if found := _on_last_line(text, output):
        yield found, False


def _boxed(content: str) -> Expression | None:
    """Return the box's result. What follows it must be a unit or a remark, such as "eggs in 2 days"."""
    content = re.sub(r"(?<=\d), (?=\d{3}(?!\d))", ",", content[:WINDOW].replace("\n", " "))
    if not (found := list(expressions(content))):
        return None
    results = [one for one in found if re.search(r"[=:] ?$", one.before) and "(" not in one.before[-_NEARBY:]]
    if len({one.before.rstrip("=: ")[-1:] for one in results}) > 1 and re.search(r",|\b(?:or|and)\b ", content):
        results = results[:1]  # several equations are several answers
    result = results[-1] if results else found[0]
    other = next(expressions(result.after), None)
    in_formula = re.search(r"[-+*/^<>(\[] ?$", result.before) or _MORE_FORMULA.match(result.after)
    if in_formula or (other and not _QUALIFIER.search(other.before)) or _is_hedged(result):
        return replace(result, value=None)
    return result


def _stated(claim: Claim) -> Expression | None:
    """Return the number right after a cue, or the result of the equation that stands there."""
    text = claim.text or ""
    sentence = first_sentence(text)
    found = list(expressions(sentence))
    if not found or re.match(r"1[.)] .*\n(?s:.*)^2[.)] ", text, re.MULTILINE):  # numbered steps
        return None
    result, rest = found[0], text[len(sentence) :]
    if not _OPENING.fullmatch(result.before):
        return None
    for one in found[1:]:
        if one.before.rstrip().endswith("=") and not re.search(r"[(,;:]|because|since", one.before):
            result = one
    is_working = result is not found[0] or len(result.after.split()) > _MAX_UNIT_WORDS
    if claim.heading and is_working and re.search(r"\d", rest) and not _EXPLANATION.match(rest):
        return None
    return replace(result, value=None) if _is_hedged(result) else result


def _on_last_line(text: str, output: str) -> Expression | None:
    """Return the number that the last line with a digit stresses, or else ends on."""
    line = _last_line_with_digit(text)
    if not (found := list(expressions(_REMARK.sub("", line))) or list(expressions(line))):
        return None
    bold = [one for span in in_bold(_last_line_with_digit(output)) for one in expressions(span)]
    stressed = {one.value for one in bold if not one.before and not one.after.startswith((".", ":", ")"))}
    matching = [one for one in found if {one.value} == stressed and "=" not in one.after]
    result = (matching or found)[-1]
    nearby = (one for one in found if len(one.after) - len(result.after) < _NEARBY)
    offered = _NOT_EXACT.search(result.before) or any(_has_alternative(one, lists=False) for one in nearby)
    is_operand = re.match(r" ?[-+*/=] ?$", result.after)
    return replace(result, value=None) if offered or is_operand else result


def _last_line_with_digit(text: str) -> str:
    line = next((line for line in reversed(text.split("\n")) if any(map(str.isnumeric, line))), "")
    end = max((at for at, character in enumerate(line) if character.isnumeric()), default=0) + WINDOW // 4
    return re.sub(r"^- ", "", line[:end] if end <= WINDOW else line[end - WINDOW : end].partition(" ")[2])


def _is_hedged(found: Expression) -> bool:
    """Return whether the number is denied, is a bound, or is one of several."""
    return bool(_NOT_EXACT.search(found.before)) or _has_alternative(found, lists=True)


def _has_alternative(found: Expression, lists: bool) -> bool:
    """Return whether another number is offered next, after "or", and with `lists` also after a comma or "to"."""
    other = next(expressions(found.after[: 2 * _NEARBY]), None)
    if other and other.value != found.value and _ALTERNATIVE.fullmatch(other.before):
        is_restated = "%" in other.before + other.after[:1]
        is_listed = other.before.strip() in (",", "to")
        return not is_restated and (not is_listed or (lists and len(other.after.split()) < 2))
    return False
