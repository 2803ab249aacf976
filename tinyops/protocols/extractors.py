"""Reading a number, a letter or words out of an output. None means that it holds none."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from decimal import Decimal
from fractions import Fraction
from string import ascii_uppercase

_NUMBER = re.compile(
    r"""(?P<minus>(?<![\w)\]%-])-)? (?:\\?[$€£¥₹])?
    (?: (?:(?P<whole>\d{1,9})\ )? (?P<top>\d{1,30})/(?P<bottom>\d{1,30})(?![.,]?\d)
      | (?P<decimal> (?:\d{1,3}(?:,\d\d){0,9}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)? | (?<![\w.])\.\d+ )
        (?P<exponent>[eE][-+]?\d{1,3}(?!\d))? )""",
    re.VERBOSE | re.ASCII,
)
_PLAIN_NOTATION = (
    (r"[−–]", "-"),
    (r"(?<=\d)(?:\{,\}|,\\!|\\,|[\u00a0\u2009\u202f])(?=\d{3})", ","),
    (r"(?<=\d) (?=0\d\d(?!\d))", ","),
    (r"(?<=\d)(?=\\[dt]?frac)", " "),
    (r"\\[dt]?frac(\d)(\d)", r"\1/\2"),
    (r"\\[dt]?frac\{(-?\d+)\}\{(\d+)\}", r"\1/\2"),
    (r"(?<=[A-Za-z}])[\^_]\{?-?\d+\}?", ""),  # the 2 of m^2 is no answer
)
_UNIT = r"(?:[\s%°./]|[^\W\d])*"

_MARKUP = re.compile(r"\\(?:text|math)\w*|[*_`${}]|\\[()\[\]]")
_STATEMENT = re.compile(
    r"""(?i: (?:\banswer(?:\ to\ th\w+\ \w+)? | \b(?:correct|right|best)\ (?:choice|option))
             (?:\ is|\ (?:would|should|must)\ be|"?\s?[-:：=\n]) (?:\ (?:therefore|thus|clearly))?
           | <answer> | \bI\ (?:choose|pick|select)\b | 答案[是为：:] ) [\s:"]*
    | \(?\b(?=[A-Z]\)?\ is\ (?:the\ )?(?:correct|right|best)\b)""",
    re.VERBOSE,
)
_LETTER = re.compile(
    r"""(?i:(?:option|choice|letter)\ )? [(\[]?
    (?: (?![AI](?:['’]|\ (?!because|since|as\b|is\b)[a-z]))  # "A dog" and "I think" name no choice
        ([A-Z]) (?![\w-]|\.\w|\)?(?:\ or\ |\ and\ |,\ ?|/)\(?[A-Z]\b(?!['’]|\)?\ (?!or\b|and\b)[a-z]))
      | ([a-z]) (?=[)\]]|\.?$) )""",
    re.VERBOSE | re.MULTILINE,
)
_SIGN_OR_POINT = re.compile(r"((?<!\w)-(?=\d)|(?<=\d)[./:](?=\d))")
_UNSPACED_SCRIPT = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]")


def last_box(text: str) -> str | None:
    """What the last \\boxed{} holds. One that is empty or never closed holds nothing."""
    starts = [match.end() for match in re.finditer(r"\\(?:boxed|fbox)\s*\{", text)]
    for start, end in reversed(list(zip(starts, [*starts[1:], len(text)], strict=False))):
        depth = 1
        for brace in re.finditer(r"\\.|[{}]", text[start:end]):
            depth += {"{": 1, "}": -1}.get(brace[0], 0)
            if not depth:
                if content := text[start : start + brace.start()].strip():
                    return content
                break
    return None


def last_number(text: str) -> Fraction | None:
    """The last number in the last box, or in the whole text if there is no box."""
    if box := last_box(text):  # where spaces mean nothing, and words after a number are its unit
        text = re.sub(r"(?<=-) +|(?<=\d) (?=\d{3})|(?<=\d)\s*\\text\{[^{}]*\}$", "", box)
    matches = list(_NUMBER.finditer(_plain_notation(text)))
    return _value(matches[-1]) if matches else None


def sole_number(text: str) -> Fraction | None:
    """The number that the text is, units aside. A worked solution gives it after `####`."""
    text = _plain_notation(text.rpartition("####")[2]).strip()
    match = _NUMBER.match(text)
    return _value(match) if match and re.fullmatch(_UNIT, text[match.end() :]) else None


def letter(text: str, choices: Sequence[str] = ()) -> str | None:
    """The choice named in the last box, else by the last "answer is", else on the first or the last line."""
    plain = _MARKUP.sub("", text).strip()
    stated = [plain[match.end() : match.end() + 500] for match in _STATEMENT.finditer(plain)]
    lists_choices = re.search(r"(?m)^\(?A[.)] ", plain) and re.search(r"(?m)^\(?B[.)] ", plain)
    lines = plain.split("\n")
    ends = [line for line in (lines[0], lines[-1]) if not lists_choices or len(line) <= len("(A).")]
    places = [_MARKUP.sub("", last_box(text) or ""), *reversed(stated), *ends]
    letters = ascii_uppercase[: len(choices) or None]
    by_text = {_bare(choice): name for name, choice in zip(letters, choices, strict=False)}
    for place in places:
        line = place.strip().partition("\n")[0]
        spelt_out, match = by_text.get(_bare(line)) if line else None, _LETTER.match(line)
        named = match and (match[1] or match[2]).upper()
        if named and named in letters and not (spelt_out and len(_bare(line)) > 1):
            return named
        if spelt_out:
            return spelt_out
    return None


def words(text: str) -> tuple[str, ...]:
    """Without case, punctuation or English articles, as in SQuAD, but a number keeps its sign and point."""
    parts = _SIGN_OR_POINT.split(unicodedata.normalize("NFKC", text).casefold())
    parts[::2] = [
        "".join(c for c in part if unicodedata.category(c)[0] != "P" and c not in "`$") for part in parts[::2]
    ]
    found = _UNSPACED_SCRIPT.sub(r" \g<0> ", "".join(parts)).split()
    return tuple([word for word in found if word not in ("a", "an", "the")] or found)


def token_f1(given: Sequence[str], target: Sequence[str]) -> float:
    return 2 * (Counter(given) & Counter(target)).total() / (len(given) + len(target))


def _bare(text: str) -> str:
    return _MARKUP.sub("", text).strip(' ."').casefold()


def _plain_notation(text: str) -> str:
    for pattern, replacement in _PLAIN_NOTATION:
        text = re.sub(pattern, replacement, text)
    return text


def _value(match: re.Match[str]) -> Fraction | None:
    if match["decimal"]:
        value = Fraction(Decimal(match["decimal"].replace(",", "") + (match["exponent"] or "")))
    elif int(match["bottom"]):
        value = int(match["whole"] or 0) + Fraction(int(match["top"]), int(match["bottom"]))
    else:
        return None
    return -value if match["minus"] else value
