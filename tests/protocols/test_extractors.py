import re
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tinyops.protocols.extractors import last_box, last_number, letter, sole_number, token_f1, words
from tinyops.protocols.thinking import USUAL_TAGS, without_thinking

NUMBERS = {
    "It costs 8,000 dollars": "8000",
    "So she makes 18.": "18",
    "$5": "5",
    "**\\$1,234.50**": "1234.5",
    "from 4 to -7": "-7",
    "a loss of -$5": "-5",
    "a loss of $-5": "-5",
    "x = −3": "-3",
    "16-3": "3",
    "(2+2)-3": "3",
    "COVID-19": "19",
    "Answer:\n- 12": "12",
    "1,2,3": "3",
    "1,2345": "2345",
    "12, 345": "345",
    "1,00,000 rupees": "100000",
    "about .5": "1/2",
    "Done...5": "5",
    "18.00": "18",
    "2.5e3": "2500",
    "25%": "25",
    "3/4 of it": "3/4",
    "2 1/2 cups": "5/2",
    "$-\\dfrac{3}{4}$": "-3/4",
    "1\\frac{1}{2}": "3/2",
    "8{,}000": "8000",
    "8,\\!000": "8000",
    "8\u202f000": "8000",
    "18 m^2": "18",
    "18 \\text{ cm}^{2}": "18",
    "18 m²": "18",
    "答案是18。": "18",
    "\\boxed{18} dollars for 9 eggs": "18",
    "\\boxed{17}, no: \\boxed{\\text{\\$}18}": "18",
    "18, which I put in \\boxed{}": "18",
    "12345678901234567891": "12345678901234567891",
    "1 000 000": "1000000",
    "\\boxed{- 1 200 \\text{ dollars in 2 years}}": "-1200",
    "x=-\\frac12": "-1/2",
    "no idea": None,
    "1/0": None,
}
LETTERS = {
    " B\n\nThe following": "B",
    "b": "B",
    "(C)": "C",
    "C. Rome": "C",
    "C) Rome is right": "C",
    "**Answer:** D": "D",
    "ANSWER:D": "D",
    "The answer is **(B)**.": "B",
    "The answer is: (b) Oslo": "B",
    "The final answer is\n\n$\\boxed{\\text{C}}$": "C",
    '{"answer": "C"}': "C",
    "<answer>C</answer>": "C",
    "The correct option is B": "B",
    "The answer is option B, I think.": "B",
    "The answer is A because it is": "A",
    "A first guess: the answer is A. No, the answer is (D).": "D",
    "The answer is B. This answer is a good one.": "B",
    "A capital lies on a river.\nSo:\nD": "D",
    "The answer is Oslo.": "B",
    "a city": "D",
    "The answer to this question is therefore C.": "C",
    "Hence option C is correct, and D is not.": "C",
    "I choose (C).": "C",
    "### Final Answer\nC. Rome\nHope this helps": "C",
    "The answer is (C) and (A) is wrong": "C",
    "A. Paris is not.\nB. Oslo is not.\nC is right.": "C",
    "C\nA. Paris is not.\nB. Oslo is not.": "C",
    "A. Paris is large.\nB. Oslo is": None,
    "A dog barks": None,
    "Answer: I think so": None,
    "The answer is Berlin": None,
    "The answer is A or B": None,
    "Answer: A, B, C, D": None,
    "The answer is (X)": None,
    "": None,
}


@pytest.mark.parametrize(("text", "number"), NUMBERS.items())
def test_last_number(text, number):
    assert last_number(text) == (number and Fraction(number))


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.decimals(-(10**12), 10**12, places=2), st.sampled_from(["", ","]), st.sampled_from(["", ".", " kg.", "**"]))
def test_a_formatted_number_reads_back(number, grouping, ending):
    assert last_number(f"Step 2 gives {number:{grouping}f}{ending}") == Fraction(number)


@pytest.mark.parametrize(
    ("target", "number"),
    [("$1,000", 1000), ("5 km/h", 5), ("2 + 2\n#### 4", 4), ("3 or 4", None), ("\\sqrt{3}", None), ("2\\pi", None)],
)
def test_a_target_must_be_one_number(target, number):
    assert sole_number(target) == number


@pytest.mark.parametrize(("text", "expected"), LETTERS.items())
def test_letter(text, expected):
    assert letter(text, ["Paris", "Oslo", "Rome", "A city"]) == expected


def test_a_choice_that_is_itself_a_letter_does_not_shadow_the_label():
    assert letter("The answer is B", ["B", "A", "O"]) == "B"


def test_a_box_keeps_its_braces():
    assert last_box("\\boxed{1} or \\boxed{\\frac{1}{2} \\}} or \\boxed{3") == "\\frac{1}{2} \\}"


def test_words_ignore_style_but_not_meaning():
    assert words("**The** Eiffel  Tower!") == words("eiffel tower")
    assert words("A") == ("a",)
    assert words("1,000") == words("1000")
    assert len({words(text) for text in ("3.5", "35", "-35", "3/5", "C", "C++")}) == 6


def test_token_f1_counts_repeats():
    # 2 words shared: precision 2/4, recall 2/3.
    assert token_f1(words("red red red fox"), words("the red fox ran")) == pytest.approx(4 / 7)
    assert token_f1(words("北京市"), words("北京")) == pytest.approx(0.8)


@pytest.mark.parametrize(
    ("prompt", "output", "rest"),
    [
        ("", "<think>7</think>\n\n5", "5"),
        ("", "5 <think>7</think> and <think>8</think>6", "5  and 6"),
        ("", "<think>it is 7", ""),
        ("", "it is 7</think>5", "5"),
        ("assistant\n<think>\n", "it is 7</think>5", "5"),
        ("assistant\n<think>\n", "it is 7", ""),
        ("assistant\n<think>\n\n</think>\n\n", "5", "5"),
        ("Think after <think>.\nassistant\n", "5", "5"),
        ("", "[THINK]7[/THINK]5", "5"),
        ("", "<|channel|>analysis<|message|>7<|end|><|start|>assistant<|channel|>final<|message|>5", "5"),
    ],
)
def test_thinking_is_removed(prompt, output, rest):
    assert without_thinking(output, USUAL_TAGS, prompt) == rest


@pytest.mark.timeout(60)
@pytest.mark.parametrize("unit", ["9", "1,", ",000", "11,", "1.", "\\boxed{", "<think>", "answer is ", " ", "A or "])
def test_a_model_that_repeats_itself_stalls_no_extractor(unit):
    text = unit * (60_000 // len(unit))
    assert (last_number(text) is None) == (not re.search(r"\d", text))
    assert letter(text) is None
    assert without_thinking(text, USUAL_TAGS) in (text, "")
