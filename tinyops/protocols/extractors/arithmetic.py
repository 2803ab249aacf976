"""A parser finds the arithmetic expressions in plain text and works out their exact values."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from math import isqrt

from tinyops.protocols.extractors.notation import rewritten


class _Unknown:
    """This value stands for whatever is no rational number, and spreads through an expression as NaN does."""

    def _spread(self, _: object = None) -> _Unknown:
        return self

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = __neg__ = _spread


Value = Fraction | _Unknown
_UNKNOWN = _Unknown()
_MAX_BITS = 4096
"""A power whose value would be longer than this is not worked out."""
_MAX_DEPTH = 20
"""Brackets and exponents that nest deeper than this are not parsed."""
_SCALES = {"hundred": 10**2, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_SCALES |= {"万": 10**4, "亿": 10**8}
_SPELLINGS = (
    (r"[€£¥₹]|\^ ?\{?\\circ\}?", ""),
    (r"\\(?:times|cdot)(?![a-z])|[×·⋅]|(?<=\d) ?x ?(?=\d)", "*"),
    (r"\\div(?![a-z])|÷", "/"),
    (r"\\approx(?![a-z])|≈", "="),
    (r"\\[dtc]?frac ?(\d) ?(\d)", r"\\frac{\1}{\2}"),
    (r"\\[dtc]frac", r"\\frac"),
    (r"√|(?<![\\\w])sqrt", r"\\sqrt"),
    (r"(?i)\b(?:negative|minus) (?=\d)", "-"),
    (r"(?<=[A-Za-z])[\^_](?:\{-?\d+\}|-?\d+)", ""),  # the 2 of m^2 is no answer
    (r"\b([A-Z]{1,2})\d(?![.,]?\d)", r"\1"),  # nor is that of CO2
)
_NUMERAL = re.compile(
    r"""(?: (?:\d{1,3}(?:,\d\d){0,9}(?:,\d{3})+ | \d{1,3}(?:\ \d{3})+ | \d{1,3}(?:'\d{3})+) (?!/?\d) | \d+ )
        (?:\.\d+)? (?:[eE][-+]?\d{1,3}(?!\d))? | \.\d+""",
    re.VERBOSE,
)
_TOKEN = re.compile(
    rf"""(?P<numeral> (?:(?=\d)|(?<![\w.])) (?:{_NUMERAL.pattern}) (?P<tail>(?:[,.:]\d+)*) )
    | (?P<symbol> \\(?:pi|log|ln|exp|sin|cos|tan|binom|over(?:line)?|pm|infty|[lg]eq?|neq?)(?![a-z]) | [π∞±≤≥≠] )
    | (?P<variable> (?<![A-Za-z])[xyzn]\b )
    | \\?[A-Za-z]+ | \S | \n""",
    re.VERBOSE,
)
_RANGE = re.compile(r"[\d.,]+-[\d.,]+")
_CLOSING = {"(": ")", "{": "}"}


@dataclass(frozen=True, slots=True)
class Expression:
    """An expression has a value unless it is no rational number, as a root, a range or a time of day is not."""

    value: Fraction | None
    before: str
    after: str


def expressions(text: str) -> Iterator[Expression]:
    """Yield each longest stretch of arithmetic that has a digit or a constant in it. The text must be short."""
    text = rewritten(text, _SPELLINGS)
    parser = _Parser(list(_TOKEN.finditer(text)))
    while (first := parser.at) < len(parser.tokens):
        if (value := parser.expression()) is None:
            parser.at = first + 1
            continue
        start, end = parser.tokens[first].start(), parser.tokens[parser.at - 1].end()
        if re.search(r"[\dπ∞]|\\pi|\\infty", text[start:end]):
            value = _UNKNOWN if _RANGE.fullmatch(text, start, end) else value
            yield Expression(value if isinstance(value, Fraction) else None, text[:start], text[end:])


class _Parser:
    """This parser works by recursive descent. A rule that finds nothing returns None, and its caller backtracks."""

    def __init__(self, tokens: list[re.Match[str]]) -> None:
        self.tokens, self.at, self._depth = tokens, 0, 0

    def expression(self) -> Value | None:
        """Parse an expression that starts here. A hyphen that hangs on a word or starts a bullet is no sign."""
        token = self.tokens[self.at]
        before, after = token.string[: token.start()][-1:], token.string[token.end() :][:1]
        if token[0] == "-" and (re.match(r"[A-Za-z)\]%-]", before) or (after == " " and before)):
            return None
        return self._sum()

    def _sum(self) -> Value | None:
        value = self._product()
        while value is not None and (sign := self._peek()) in ("+", "-"):
            back, self.at = self.at, self.at + 1
            if (term := self._product()) is None:
                self.at = back
                break
            value = value + term if sign == "+" else value - term
        return value

    def _product(self) -> Value | None:
        value = self._signed()
        while value is not None:
            back, operator = self.at, self._peek()
            if operator in _SCALES:
                value, self.at = value * _SCALES[operator], back + 1
                continue
            if operator in ("*", "/"):
                self.at += 1
            elif not self._is_implied_product():
                break
            if (factor := self._signed()) is None:
                self.at = back
                break
            value = (value / factor if factor else _UNKNOWN) if operator == "/" else value * factor
        return value

    def _is_implied_product(self) -> bool:
        """Return whether a factor follows without a sign, as in 2(3), 2π or log 2. "18 (9 eggs)" has none."""
        if not (following := self._peek()) or following == "\n":
            return False
        last, token = self.tokens[self.at - 1], self.tokens[self.at]
        if last["symbol"] or token["symbol"] or following in ("\\sqrt", "\\frac"):
            return True
        return following in _CLOSING and last.end() == token.start()

    def _signed(self) -> Value | None:
        if (sign := self._peek()) in ("+", "-"):
            self.at += 1
        if (value := self._atom()) is None:
            return None
        if self._peek() == "^":
            back, self.at = self.at, self.at + 1
            if (exponent := self._nested(self._signed)) is None:
                self.at = back
            else:
                value = _power(value, exponent)
        return -value if sign == "-" else value

    def _atom(self) -> Value | None:
        if not (text := self._peek()):
            return None
        token, self.at = self.tokens[self.at], self.at + 1
        if token["numeral"]:
            return self._with_fraction(_numeral(token))
        if token["symbol"] or token["variable"]:
            return _UNKNOWN
        if text in _CLOSING:
            value = self._nested(self._sum)
            closed, self.at = self._peek() == _CLOSING[text], self.at + 1
            return value if closed else None
        if text == "\\frac":
            top, bottom = self._argument(), self._argument()
            return top / bottom if bottom else _UNKNOWN
        return _power(self._argument(), Fraction(1, 2)) if text == "\\sqrt" else None

    def _argument(self) -> Value:
        """Parse a command's argument. One that is no arithmetic is passed over whole, so that no part of it counts."""
        start, depth = self.at, 0
        if (value := self._nested(self._atom)) is not None:
            return value
        self.at = start
        while text := self._peek():
            depth, self.at = depth + (text in "{[(") - (text in "}])"), self.at + 1
            if depth <= 0:
                break
        return _UNKNOWN

    def _with_fraction(self, whole: Value) -> Value:
        """Add the fraction that makes a mixed number of the numeral just read, as in 2 1/2."""
        ahead = " ".join(token[0] for token in self.tokens[self.at : self.at + 7])
        mixed = re.match(r"(?:(\d{1,9}) / (\d{1,9})|\\frac \{ (\d{1,9}) \} \{ (\d{1,9}) \})(?!\S)", ahead)
        if not mixed or not self.tokens[self.at - 1][0].isdigit():
            return whole
        top, bottom = map(int, filter(None, mixed.groups()))
        self.at += len(mixed[0].split())
        return whole + Fraction(top, bottom) if top < bottom else _UNKNOWN

    def _nested(self, rule: Callable[[], Value | None]) -> Value | None:
        if self._depth >= _MAX_DEPTH:
            return None
        self._depth += 1
        value = rule()
        self._depth -= 1
        return value

    def _peek(self) -> str:
        return self.tokens[self.at][0] if self.at < len(self.tokens) else ""


def _numeral(token: re.Match[str]) -> Value:
    """Return a numeral's value. Digits after another mark make it a list, a time or a date, or a decimal comma."""
    if token["tail"]:
        return Fraction(token[0].replace(",", ".")) if re.fullmatch(r"\d{1,30},\d\d?", token[0]) else _UNKNOWN
    return Fraction(Decimal(re.sub("[, ']", "", token[0])))


def _power(base: Value, exponent: Value) -> Value:
    if not (isinstance(base, Fraction) and isinstance(exponent, Fraction)):
        return _UNKNOWN
    if exponent.denominator == 2 and base >= 0:
        root = Fraction(isqrt(base.numerator), isqrt(base.denominator))
        base, exponent = (root, exponent * 2) if root**2 == base else (base, exponent)
    bits = max(base.numerator.bit_length(), base.denominator.bit_length()) * abs(exponent)
    if exponent.denominator > 1 or bits > _MAX_BITS or (not base and exponent <= 0):
        return _UNKNOWN
    return base**exponent.numerator
