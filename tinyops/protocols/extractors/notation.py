"""An output is normalised before it is read, so that no extractor needs to know about markup."""

import re
import unicodedata
from collections.abc import Callable, Sequence

_SIGNS = str.maketrans("−–‐‑⁄“”„‘’「」【】。٫٬", '----/"""\'\'""[]..,')
_RAISED = re.compile("[⁺⁻]?[⁰¹²³⁴-⁹]+")
_VULGAR_FRACTION = re.compile("[¼-¾⅐-⅞]")
_FOREIGN_DIGIT = re.compile(r"[^\D0-9]")
_BOLD = re.compile(r"\*\*([^*\n]{1,80})\*\*|__([^_\n]{1,80})__|\\(?:textbf|mathbf)\{([^{}\n]{1,80})\}")
_MARKUP = (
    (r"(?<=\d)\*\*(?=\d)", "^"),
    (r"\*\*+|__+|`|[\u200b-\u200f\ufe0f\r]|</?(?:b|i|u|em|strong)>", ""),
    (r"<\|begin_of_box\|>", r"\\boxed{"),
    (r"<\|end_of_box\|>", "}"),
    (r"<\|\w{1,30}\|>|</s>", " "),
    (r"[^\S\n]+", " "),
    (r" ?\n\s*", "\n"),
)
_FONT = r"\\(?:text(?:bf|it|rm|sf|tt|normal)?|math(?:bf|it|rm|sf|tt)|mbox|boldsymbol|bm|underline|emph) ?\{([^{}]*)\}"
_LATEX = (
    (
        r"\\!|\\(?:left|right|displaystyle|bf|rm|it|[lL]arge|[bB]igg?[lr]?)\b|\\?\$|\\[()\[\]]|\\(?:begin|end)\{\w+\*?\}",
        "",
    ),
    (r"\\[ ,;:]|\\q?quad\b|[~&]", " "),
    (r"\{,\}", ","),
    (r"\\%", "%"),
    *[(_FONT, r"\1")] * 3,  # fonts nest
    (r"(?<![\w*)])[*_]([^\s*_][^*_\n]{0,40})(?<! )[*_](?!\w)", r"\1"),  # italics, unlike a product or an index
    (r" +", " "),
    (r" ?\n\s*", "\n"),
)


def tidy(text: str) -> str:
    """Return the text without Markdown, blank lines or look-alike characters. Its LaTeX stays."""
    # These two go first, since NFKC would make 102 of 10² and 21/2 of 2½.
    text = _VULGAR_FRACTION.sub(r" \g<0>", _RAISED.sub(r"^{\g<0>}", text))
    text = unicodedata.normalize("NFKC", text).translate(_SIGNS)
    return rewritten(_FOREIGN_DIGIT.sub(lambda digit: str(int(digit[0])), text), _MARKUP).strip()


def plain(text: str) -> str:
    """Return the tidied text without LaTeX's fonts, spacing and delimiters, or dollar signs. Its boxes stay."""
    return rewritten(tidy(text), _LATEX).strip()


def in_bold(line: str) -> list[str]:
    """Return what a line of raw output sets in bold, as plain text."""
    return [plain("".join(groups)) for groups in _BOLD.findall(line)]


def rewritten(text: str, rules: Sequence[tuple[str, str | Callable[[re.Match[str]], str]]]) -> str:
    """Return the text after each rule's pattern has been replaced, in order."""
    for pattern, replacement in rules:
        text = re.sub(pattern, replacement, text)
    return text
