"""Model-written outputs, each with the number that a reader would take from it."""

from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tinyops.protocols.extractors import last_number, sole_number

NOTATION = {
    "It costs 8,000 dollars": "8000",
    "So she makes 18.": "18",
    "$5": "5",
    "**\\$1,234.50**": "1234.5",
    "from 4 to -7": "-7",
    "a loss of -$5": "-5",
    "a loss of $-5": "-5",
    "x = −3": "-3",
    "COVID-19": "19",
    "Answer:\n- 12": "12",
    "12, 345": "345",
    "1,00,000 rupees": "100000",
    "about .5": "1/2",
    "Done...5": "5",
    "18.00": "18",
    "2.5e3": "2500",
    "25%": "25",
    "3/4 of it": "3/4",
    "2 1/2 cups": "5/2",
    "¾ of a cup": "3/4",
    "$-\\dfrac{3}{4}$": "-3/4",
    "1\\frac{1}{2}": "3/2",
    "x=-\\frac12": "-1/2",
    "8{,}000": "8000",
    "8,\\!000": "8000",
    "8\u202f000": "8000",
    "1 000 000": "1000000",
    "$18,000/year": "18000",
    "18 m^2": "18",
    "18 \\text{ cm}^{2}": "18",
    "18 m²": "18",
    "It gives off 18 kg of CO2.": "18",
    "It gives off 18 kg of CO₂.": "18",
    "答案是18。": "18",
    "１８": "18",
    "الجواب ١٨": "18",
    "It is 1.6×10⁻¹⁹ C": "1.6e-19",
    "She earns $1.5 million.": "1500000",
    "12345678901234567891": "12345678901234567891",
}
BOXES = {
    "\\boxed{3 \\times 10^{4}}": "30000",
    "\\boxed{3\\cdot10^4}": "30000",
    "\\boxed{2^{10}}": "1024",
    "\\boxed{\\sqrt{16}}": "4",
    "\\boxed{\\frac{7.5}{3}}": "2.5",
    "\\boxed{6\\ 500}": "6500",
    "\\boxed{6~500}": "6500",
    "\\boxed{9 \\times 2 = 18}": "18",
    "\\boxed{\\text{Total} = 18 \\text{ dollars}}": "18",
    "\\boxed{\\text{She makes 18 dollars}}": "18",
    "\\boxed{18\\%}": "18",
    "\\boxed{18 \\text{ m/s}}": "18",
    "\\boxed{18\\,\\text{m}\\,\\text{s}^{-1}}": "18",
    "\\boxed{- 1 200 \\text{ dollars in 2 years}}": "-1200",
    "\\boxed{18} dollars for 9 eggs": "18",
    "\\boxed{17}, no: \\boxed{\\text{\\$}18}": "18",
    "\\boxed{\\boxed{18}}": "18",
    "18, which I put in \\boxed{}": "18",
    "\\boxed{18}\nCheck: 18 / 2 = 9, so the answer is right.": "18",
    "The answer is 9 eggs at $2, or \\boxed{18}.": "18",
}
STATEMENTS = {
    "Answer: 18 dollars per day at the market\n\nExplanation: she has 9 eggs": "18",
    "The answer is 16... no, 18.": "18",
    "####18\nChecked in 2 ways.": "18",
    "**Answer: 18**\n\nShe sells 9 eggs.": "18",
    "**Answer: 18** … 9 eggs": "18",
    "**Answer:** $18 per day (9 eggs at $2 each)": "18",
    "The answer is 18 because she sells 9 eggs.": "18",
    "The answer is 18, not 20.": "18",
    "The answer is 9 * 2 = 18.": "18",
    "The answer is approximately 18 dollars for 9 eggs.": "18",
    "The answer is 16. Wait, no. The answer is 18.": "18",
    "The answer is 18. If she ate none, the answer would be 32.": "18",
    "Final Answer: The final answer is $18$. I hope it is correct.": "18",
    "**Final Answer:** Janet makes **$18** from 9 eggs.": "18",
    "Answer: 16 eggs are laid each day by the ducks.\n16 - 7 = 9\n9 * 2 = 18": "18",
    "Answer:\n1. She has 9 eggs.\n2. They bring 18 dollars.": "18",
    "To find the answer: 16 - 7 = 9 eggs are left.\nThey bring 9 * 2 = 18 dollars.": "18",
    '{"answer": 18, "confidence": 0.9}': "18",
    "9 * 2 = <<9*2=18>>18\n#### 18": "18",
    "#### 1. Eggs\nThere are 9.\n#### 2. Money\nThey bring $18.": "18",
}
WEAKER = {
    "It is 5 more than 20, so 20+5 = 25": "25",
    "She makes **$18** from 9 eggs.": "18",
    "She makes $18 (9 eggs at $2).": "18",
    "**Step 3:** she makes 18": "18",
    "16 - 7 = 9\n9 × 2 = 18\nI hope this helps!": "18",
    "Of the **9** eggs she makes 9 * 2 = 18": "18",
}
NO_ANSWER = [
    "no idea",
    "1/0",
    "1,2,3",
    "\\boxed{2\\sqrt{3}}",
    "\\boxed{\\sqrt[3]{7}}",
    "\\boxed{\\frac{\\pi}{4}}",
    "\\boxed{\\log_2 7}",
    "\\boxed{5!}",
    "\\boxed{3x}",
    "\\boxed{2a + 3}",
    "\\boxed{3k}",
    "\\boxed{x > 3}",
    "\\boxed{x \\le 3}",
    "\\boxed{\\pm 3}",
    "\\boxed{0.\\overline{3}}",
    "\\boxed{(3, 4)}",
    "\\boxed{3, 4}",
    "\\boxed{[1,2]}",
    "\\boxed{36 \\over 2}",
    "\\boxed{3:45}",
    "\\boxed{10-12}",
    "\\boxed{3} or \\boxed{4}",
    "\\boxed{9^{9^{9^{9}}}}",
    "There are 9 eggs. \\boxed{\\text{cannot be determined}}",
    "It is 9, so \\boxed{1",
    "The answer is 12 or 15.",
    "The answer is either 12 or 15.",
    "The answer is between 12 and 15.",
    "The answer is 12 to 15.",
    "The answer is not 18.",
    "The answer is more than 18.",
    "The answer is 2√3.",
    "It takes 10-12 days.",
    "She has 9 eggs, so 9 * 2 =",
    "The answer is 18. Wait, that's wrong. Let me",
]


@pytest.mark.parametrize(("text", "number"), (NOTATION | BOXES | STATEMENTS | WEAKER).items())
def test_the_number_is_read(text, number):
    assert last_number(text) == Fraction(number)


@pytest.mark.parametrize("text", NO_ANSWER)
def test_a_hedge_or_a_part_of_a_formula_is_no_answer(text):
    assert last_number(text) is None


def test_a_protocols_own_cues_state_an_answer():
    text = "Vastaus on 18, koska munia on 9."
    assert (last_number(text), last_number(text, ["vastaus on"])) == (9, 18)


@pytest.mark.parametrize(
    ("target", "number"),
    [("$1,000", 1000), ("5 km/h", 5), ("2 + 2\n#### 4", 4), ("3 or 4", None), ("\\sqrt{3}", None), ("2\\pi", None)],
)
def test_a_target_must_be_one_number(target, number):
    assert sole_number(target) == number


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    st.decimals(-(10**12), 10**12, places=2),
    st.sampled_from(["", ",", " ", "{,}", "\\,"]),
    st.sampled_from(["Step 2 gives {}", "Step 2 gives {} kg.", "**Answer: {}** after 3 steps", "\\boxed{{{}}} in 3"]),
)
def test_a_formatted_number_reads_back(number, grouping, form):
    assert last_number(form.format(f"{number:,f}".replace(",", grouping))) == Fraction(number)


def _combined(parts):
    forms = {
        "({} + {})": lambda a, b: a + b,
        "({} - {})": lambda a, b: a - b,
        "{} \\times {}": lambda a, b: a * b,
        "(\\frac{{{}}}{{({})^2 + 1}})": lambda a, b: a / (b**2 + 1),
    }
    return st.builds(
        lambda f, a, b: (f.format(a[0], b[0]), forms[f](a[1], b[1])), st.sampled_from([*forms]), *[parts] * 2
    )


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.recursive(st.integers(0, 99).map(lambda n: (str(n), Fraction(n))), _combined, max_leaves=6))
def test_boxed_arithmetic_has_the_value_that_python_gives(expression):
    latex, value = expression
    assert last_number(f"\\boxed{{{latex}}}") == value


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.sampled_from([*"019.,:-+/*^(){}= \n²½πx", "\\frac", "\\sqrt", "e9", "\\boxed{", "Answer: "])))
def test_any_text_gives_a_fraction_or_nothing(pieces):
    assert isinstance(last_number("".join(pieces)), Fraction | None)
