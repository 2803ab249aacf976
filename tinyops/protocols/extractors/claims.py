"""A claim is a place where an output says what its answer is: a statement such as "the answer is", or a box.

This module finds the claims and ranks them. Whether one holds an answer of the right kind is for an extractor to say.
"""

import re
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from tinyops.protocols.extractors.notation import plain

WINDOW = 400
"""How many characters beside a cue are read. The bound keeps the time linear in the output's length."""
MAX_CLAIMS = 50
"""How many of the last statements and boxes are read. An output with more that say nothing is repeating itself."""

# A cue is a noun for the answer, perhaps some adverbs, and a verb or a sign. These patterns are its parts.
ADVERBS = r"""(?: (?: (?!unlikely|hardly|rarely)[a-z]{2,15}ly | indeed | therefore | thus | hence | then | still | also
    | now | again | just | most | about | around | of\ course | in\ fact ) ,?\ ){0,3}"""
OR = r"\b(?:or|and/or)\ (?:maybe\ |perhaps\ |else\ )?" + ADVERBS

_NOUN = r"""(?<![a-z])answer (?: \ (?:to|for|among|from)\ th\w+(?:\ \w+){1,2}? | \ (?:choice|option|letter|here) )?
    | \b(?:correct|right|best|final|my|closest|appropriate)\ (?:choice|option|letter|statement|response|result|one)
    | \b(?:respuesta|resposta|risposta|réponse|antwort|ответ) (?:\ (?:cor+e\w+|final\w?))?
    | 答案 | 正确选项 | 答え | 정답"""
_VERB = rf"""(?: is | (?:must|should|would|will|(?:has|seems|appears)\ to)\ {ADVERBS} be | remains | equals
    | es | est | ist | lautet | é | è ) \b | [是为為选は은] | 's\b"""
_SIGN = r"(?: [:=→⇒—\n] | [-=]> | -(?=\ ) )"
_CORRECTION = r"\b(?:wait|actually|no|correction|on\ second\ thoughts?)"
_ALONE = r"(?:\(?[A-Z]\)? | -?[\d,.]*\d) (?:\ is\ (?:correct|right))? (?:[.!](?!\S)|\n|\Z)"
_CUE = rf"""(?:{_NOUN}) ["']?,?\ ? {ADVERBS} (?: (?P<verb>{_VERB}) | {_SIGN} )
    | <answer> | 故选 | \bI(?:'d|'ll|\ would|\ will)?\ (?:choose|pick|select|go\ with)\b
    | {_CORRECTION} ,?\ it(?:'s|\ is|\ (?:should|must)\ be)\b
    | (?: {_CORRECTION}[,:] | \bbut\ it(?:'s|\ is) | (?m:^)(?:final\ )?answer ) \ (?={_ALONE})"""
_GAP = re.compile(rf"(?ix) (?:[\s,]|{_SIGN}){{0,6}} {ADVERBS} (?P<denial>not\ )? (?:equal\ to\ |going\ to\ be\ )?")
# Words before a cue that make it somebody else's answer, or a supposition.
_NOT_ASSERTED = re.compile(
    r"""(?ix) \b(?: if | whether | unless | suppose | assume | I\ (?:\w+\ )?thought | doubt
                  | (?:might|may|could)\ (?:think|say|guess)
                  | (?:not|\w+n't|cannot)\ (?:think|believe|sure|say|mean) ) \ (?:\w+\ ){0,4}$
    | \b(?: wrong | incorrect | tempting | common | naive | previous | earlier | next | second | least | another )
        [ -] (?:best\ |likely\ |possible\ )? $"""
)
_CONDITION = re.compile(r"(?i)\b(?:if|had|were|otherwise|without)\b")
_REFUSAL = re.compile(r"(?i)(?:none|neither|unknown|unclear|undetermined|impossible)\b")
_RETRACTION = re.compile(
    r"""(?ix) \b(?:wait|no|oops|hmm|actually|sorry)[,.!—-]\ ?
        (?: no[,.!] | wait\b | th(?:at|is)(?:'s|\ is|\ was)\ (?:wrong|incorrect|off|not\ (?:right|correct))\b )
    | \bI\ (?:was\ wrong|made\ an?\ (?:mistake|error))\b | \bscratch\ that\b"""
)
_BOX = re.compile(r"\\(?:boxed|fbox|framebox)(?: ?\{| (?P<bare>[\w.-]{0,30}\w))")
_BETWEEN_BOXES = re.compile(r"{0}(?:,|/|,? ?or|,? ?and){0}".format(r"(?:[ $}]|\\[(),]|\\quad|\\text\{){0,12}"))


@dataclass(frozen=True, slots=True)
class Claim:
    """An output names its answer here, or seems to."""

    start: int
    text: str | None
    """A box's content or what follows a cue. It is None for a box that the output's end cuts off."""
    boxed: bool = False
    heading: bool = False
    """Whether the cue is a bare "Answer:", which may also head the working."""
    denied: bool = False
    """Whether it says what the answer is not."""
    tentative: bool = False
    """Whether it says what the answer would be under a condition."""

    @property
    def refuses(self) -> bool:
        """Return whether the claim takes the place of earlier claims without giving an answer."""
        return self.text is None or bool(_REFUSAL.match(self.text))


def standing(text: str) -> str:
    """Return the part of the text after the last words that take back what came before."""
    return text[max((match.end() for match in _RETRACTION.finditer(text)), default=0) :].strip()


def claims(text: str, cues: Sequence[str] = ()) -> list[Claim]:
    """Return the claims of a tidied text in order of precedence: the last one first, and tentative ones at the end."""
    found = [*_boxes(text)[-MAX_CLAIMS:], *_statements(text, tuple(cues))]
    return sorted(found, key=lambda claim: (claim.tentative, -claim.start))


def last_box(text: str) -> str | None:
    """Return what the last box holds, passing over those that are empty or never closed."""
    return next((box.text for box in reversed(_boxes(text)) if box.text), None)


def first_sentence(text: str) -> str:
    """Return the text up to its first full stop or line break."""
    return re.split(r"[.!?](?!\S)|\n", text, maxsplit=1)[0]


@lru_cache(maxsize=64)
def _cue_pattern(cues: tuple[str, ...]) -> re.Pattern[str]:
    own = sorted((re.escape(plain(cue)) for cue in cues), key=len, reverse=True)
    return re.compile("|".join([*filter(None, own), _CUE]), re.IGNORECASE | re.VERBOSE)


def _statements(text: str, cues: tuple[str, ...]) -> Iterator[Claim]:
    for cue in deque(_cue_pattern(cues).finditer(text), MAX_CLAIMS):
        gap = _GAP.match(text, cue.end())
        assert gap
        before = re.split(r"[.!?]\s|\n", text[max(0, cue.start() - WINDOW) : cue.start()])[-1]
        after = _BOX.split(text[gap.end() : gap.end() + WINDOW])[0]  # a box is a claim of its own
        sentence = first_sentence(after)
        if _NOT_ASSERTED.search(before):
            continue
        yield Claim(
            cue.start(),
            after,
            heading=cue[0].lower().startswith("answer") and not (cue["verb"] or re.search(r"(?i)final.$", before)),
            denied=bool(gap["denial"]),
            tentative=after[len(sentence) :].startswith("?")
            or ("would" in cue[0] and bool(_CONDITION.search(f"{before} {sentence}"))),
        )


def _boxes(text: str) -> list[Claim]:
    """Return the boxes that are not empty. Those that stand in a list count as one, which holds that list."""
    openings, boxes, end = list(_BOX.finditer(text)), list[Claim](), 0
    for opening, limit in zip(openings, [*(one.start() for one in openings[1:]), len(text)], strict=False):
        closing = opening.end() if opening["bare"] else _closing_brace(text, opening.end(), limit)
        if closing is None:
            if limit == len(text):
                boxes.append(Claim(opening.start(), None, boxed=True))
        elif content := opening["bare"] or text[opening.end() : closing - 1].strip():
            joint = boxes and _BETWEEN_BOXES.fullmatch(text, end, opening.start())
            if not joint or boxes[-1].text == content:
                boxes.append(Claim(opening.start(), content, boxed=True))
            elif len(boxes[-1].text or "") < WINDOW:
                boxes[-1] = replace(boxes[-1], text=f"{boxes[-1].text} , {content}")
            end = closing
    return boxes


def _closing_brace(text: str, start: int, limit: int) -> int | None:
    depth = 1
    for brace in re.compile(r"\\.|[{}]").finditer(text, start, limit):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if not depth:
            return brace.end()
    return None
