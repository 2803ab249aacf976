"""The extractor of `compare: letter` finds the one choice that an output settles on."""

import re
from collections import deque
from collections.abc import Iterator, Sequence
from string import ascii_uppercase

from tinyops.protocols.extractors.claims import ADVERBS, MAX_CLAIMS, OR, WINDOW, Claim, claims, first_sentence, standing
from tinyops.protocols.extractors.notation import in_bold, plain

Letters = frozenset[str]
"""The choices that a piece of text names. Several make a hedge, which is no answer."""

# A label is one letter, perhaps after "option" and in brackets or quotes. It may yet be a word or a variable.
_LABEL = r"""(?P<word>(?i:option|choice|letter)[ :]{1,2} | 选项\ ?)? (?P<open>[(\[{<"']{1,3}\ ?)?
    (?P<letter>[A-Za-z]) (?![A-Za-zÀ-ɏ\d]|['.-][A-Za-z\d]) (?P<close>\ ?[)\]}>]{1,2}|["'])?"""
_LEADING_LABEL = re.compile(rf"(?x) (?:[-*>#]{{1,4}}\ |[^\w\s(\[{{<\"'-]\ ?|the\ |la\ )? {_LABEL}")
_ANY_LABEL = re.compile(rf"(?x) (?<![A-Za-zÀ-ɏ\d'\\/^_°]) {_LABEL}")
_FORMULA = re.compile(r" ?(?:[=≈+*^_]|<(?!/)|\\(?:approx|cdot|times|propto|[lg]eq?|sim)\b)|\(\w\)")
_CONNECTIVE = r"(?:because|since|as|which|but|given|due|based|with)\b"
_AFTER_LABEL = re.compile(rf",? (?:{_CONNECTIVE}|(?:is|and|or|not)\b|I think)")
_CLAUSE_END = re.compile(rf"[.!](?!\S)|[\n;]|\b(?:{_CONNECTIVE}|(?:not|rather|unlike|while|whereas)\b)")
_LISTED = re.compile(r"(?:[ ,/|]|\band\b|\bor\b){1,6}")
_ALTERNATIVE = re.compile(f"(?x){OR}")
_THEREFORE = ("so", "thus", "hence", "therefore")
_CONCLUSION = re.compile(rf"(?i)(?:[:→]|\b(?:it's|it is|{'|'.join(_THEREFORE)}),?) ?$")
_IS_CORRECT = re.compile(
    rf"(?x) \ is\ {ADVERBS} (?:the\ {ADVERBS})? (?:correct|right|best|answer)\b (?!\ (?:only|if|in)\b)"
)
_DOUBT = re.compile(
    r"""(?ix) \? | n't\b | \b(?: not | no | none | nor | neither | never | cannot | if | whether | maybe | wrong | false
    | incorrect | except | eliminat\w+ | exclud\w+ | reject\w* | discard\w* | rul\w+\ out
    | anything\ but | other\ than | consider | check | look )\b"""
)


def letter(text: str, choices: Sequence[str] = (), cues: Sequence[str] = ()) -> str | None:
    """Return the letter of the choice that the text settles on, or None if it names none or several.

    The first of these that names a choice decides: the last statement or boxed letter, a box that holds a choice's
    text, the last "C is correct", a first or last line that is a choice, and a marked letter in the last sentence.
    """
    reader, denied = _Reader(choices), set[str]()
    for named, is_denial in reader.candidates(text, cues):
        if is_denial:
            denied |= named
        elif named:
            return min(named) if len(named) == 1 and named <= reader.letters - denied else None
    return None


class _Reader:
    """A reader knows the ways in which a text can name one item's choices."""

    def __init__(self, choices: Sequence[str]) -> None:
        self.letters = set(ascii_uppercase[: len(choices) or None])
        self._texts = {name: _bare(plain(one)) for name, one in zip(ascii_uppercase, choices, strict=False)}

    def candidates(self, output: str, cues: Sequence[str]) -> Iterator[tuple[Letters, bool]]:
        """Yield the letters that each place in the output names, and whether it denies them, strongest first."""
        text = standing(plain(output))
        found = claims(text, cues)
        for claim in found:
            yield (named := self._claimed(claim)), claim.denied
            if claim.refuses and not named and not self._spelt_out(claim.text or ""):
                return
        yield from ((self._spelt_out(claim.text), False) for claim in found if claim.boxed and claim.text)
        yield self._called_correct(text), False
        yield self._on_a_line(text.split("\n")), False
        yield self._in_closing(text, output), False

    def _claimed(self, claim: Claim) -> Letters:
        text = claim.text or ""
        if claim.boxed:
            return self._as_option(text.replace("\n", " ")[:WINDOW]) & self.letters
        if _lists_choices(text.split("\n")) and text.lstrip("(").startswith("A"):
            return Letters()
        named = self._spelt_out(text) or self._leading(text) or self._marked(first_sentence(text))
        return named - ({"X"} - self.letters)  # prompts ask for "The answer is (X)", and models repeat that

    def _spelt_out(self, text: str) -> Letters:
        """Return the choice whose own text makes up the first clause. A lone letter is a label before it is a text."""
        line = text.partition("\n")[0][:WINDOW]
        for part in map(_bare, (line, first_sentence(line), _CLAUSE_END.split(line)[0])):
            if part and part.upper() not in self.letters and part in self._texts.values():
                return Letters(name for name, own in self._texts.items() if own == part)
        return Letters()

    def _leading(self, text: str) -> Letters:
        """Return the label that starts the text, with any that are offered beside it."""
        if not (label := _LEADING_LABEL.match(text)):
            return Letters()
        name, rest = label["letter"].upper(), self._after(label)
        if rest == text[label.end() :] and not _is_label(label):
            return Letters()
        clause = _CLAUSE_END.split(rest, maxsplit=1)[0]
        starts = [match.end() for match in (_LISTED.match(clause), *_ALTERNATIVE.finditer(clause)) if match]
        rivals = [
            other
            for start in starts
            if (other := _LEADING_LABEL.match(clause, start)) and _is_second_answer(label, other)
        ]
        return Letters({name} | ({other["letter"].upper() for other in rivals} & self.letters))

    def _after(self, label: re.Match[str]) -> str:
        """Return what follows a label and the text of its choice, in which letters name no other choices."""
        rest, own = label.string[label.end() :], self._texts.get(label["letter"].upper())
        quoted = own and re.match(rf"(?i)[ .:,(-]{{0,3}}{re.escape(own)}(?!\w)\)?", rest)
        return rest[quoted.end() :] if quoted else rest

    def _as_option(self, line: str) -> Letters:
        """Return the label of a line that looks like an entry of the list of choices, as "C", "(C)" or "C. Rome"."""
        if label := _LEADING_LABEL.match(line):
            rest, named = self._after(label), self._leading(line)
            if len(named) > 1 or not rest.strip(" .!") or label["close"] or re.match(r"[.:]| [-—] ", rest):
                return named
        return Letters()

    def _marked(self, sentence: str) -> Letters:
        """Return the labels that brackets or a word such as "option" mark, unless the sentence doubts them."""
        labels = [] if _DOUBT.search(sentence) else _ANY_LABEL.finditer(sentence)
        marked = (one["letter"] for one in labels if one["word"] or (one["open"] == "(" and one["close"]))
        return Letters(self.letters.intersection(marked))

    def _called_correct(self, text: str) -> Letters:
        """Return the labels of which the text says that they are correct."""
        named = set[str]()
        for said in deque(_IS_CORRECT.finditer(text), MAX_CLAIMS):
            clause = re.split(r"[.!?,;:] |\n|\bbut\b", text[max(0, said.start() - WINDOW // 4) : said.start()])[-1]
            labels = [one for one in _ANY_LABEL.finditer(clause) if one["letter"] in self.letters]
            # A word right before a bare letter makes it a name, as in "Statement I" or "vitamin C".
            if labels and not _DOUBT.search(clause) and not self._after(labels[-1]):
                lead = clause[: labels[0].start()].lower().split()[-1:]
                if labels[0]["word"] or labels[0]["open"] or {*lead} <= {*_THEREFORE, "that"}:
                    named |= {one["letter"] for one in labels}
        return Letters(named)

    def _on_a_line(self, lines: Sequence[str]) -> Letters:
        """Return the choices that the first and the last line are. In a list of choices only a lone label counts."""
        listed, named = _lists_choices(lines), set[str]()
        for line in (lines[0][:WINDOW], lines[-1][:WINDOW]):
            label = _LEADING_LABEL.match(line)
            if (label and not line[label.end() :].strip(".")) or not listed:
                own = self._spelt_out(line) if _bare(line) in self._texts.values() else Letters()
                named |= own or (Letters() if _DOUBT.search(first_sentence(line[3:])) else self._as_option(line))
        return Letters(named & self.letters)

    def _in_closing(self, text: str, output: str) -> Letters:
        """Return the labels of a last sentence that ends in one which brackets, bold type, a colon or "so" marks."""
        lines = text.split("\n")
        sentence = re.split(r"(?<![A-Z])[.!?] ", lines[-1][-WINDOW:])[-1]
        labels = [one for one in _ANY_LABEL.finditer(sentence) if one["letter"] in self.letters and _is_label(one)]
        if not labels or _DOUBT.search(sentence) or self._after(labels[-1]).strip(" .!"):
            return Letters()
        before, last = sentence[: labels[-1].start()], labels[-1]
        if not before.strip("-* ") or re.search(r"(?i)\b(?:options|choices|unit)\b", before):  # it ends a list
            return Letters()
        bold = any(map(self._as_option, in_bold(output.rstrip()[-WINDOW:].rpartition("\n")[2])))
        marked = bold or last["word"] or last["open"] == "(" or _CONCLUSION.search(before)
        return Letters(one["letter"] for one in labels if marked)


def _is_label(label: re.Match[str]) -> bool:
    """Return whether a letter is a label, not a variable, the article "a" or the pronoun "I", by what follows."""
    rest = label.string[label.end() :]
    if label["close"] or (label["word"] and label["letter"].isupper()):
        return True
    if label["letter"].islower():
        return bool(re.match(r"[.:](?!\S)|\n|</|$", rest))
    if label["letter"] in "AI" and re.match(r",? [a-z]", rest):
        return bool(_AFTER_LABEL.match(rest))
    return not _FORMULA.match(rest)


def _is_second_answer(label: re.Match[str], other: re.Match[str]) -> bool:
    """Return whether `other` is a second answer, and not the subject of a clause as in "(C), and (A) is wrong"."""
    alike = bool(label["close"]) <= bool(other["close"]) or other["letter"] != "I"
    return alike and _is_label(other) and not re.match(r" (?:is|was|does|would|has)\b", other.string[other.end() :])


def _lists_choices(lines: Sequence[str]) -> bool:
    labels = (_LEADING_LABEL.match(line) for line in lines)
    return {"A", "B"} <= {label["letter"].upper() for label in labels if label and _is_label(label)}


def _bare(text: str) -> str:
    return text.strip(" .,!\"'").casefold()
