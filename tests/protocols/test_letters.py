"""Model-written outputs, each with the letter that a reader would take from it."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tinyops.protocols.extractors import letter

CHOICES = ["Paris", "Oslo", "Rome", "A city", "Lima", "Bern", "Kyiv", "Doha", "Riga", "Apia"]
STATED = [
    "**Answer:** C",
    "ANSWER:C",
    "ANSWER: $C$",
    "The answer is **(C)**.",
    "The answer is: (c) Rome",
    "The answer is [C]",
    "The answer is `C`",
    "The answer is *C*.",
    "The answer is indeed (C)",
    "The answer is most likely C.",
    "The answer, therefore, is C.",
    "The answer must be C",
    "So the answer is letter C.",
    "The answer to this question is therefore C.",
    "The correct answer among the options is (C).",
    "The correct option is C",
    "The correct answer is:\n\nC) Rome",
    "Correct option: C",
    "Final choice: **C**",
    "The answer is option C, I think.",
    "The answer is Rome.",
    "The answer is Rome (C).",
    "The answer is Rome, which is option C.",
    "I choose (C).",
    "I'll go with C.",
    "### Final Answer\nC. Rome\nHope this helps",
    '```json\n{\n  "reasoning": "A is too far north",\n  "answer": "C"\n}\n```',
    '{"final_answer": "C"}',
    "<answer>C</answer>",
    "<answer>\n(C)\n</answer>",
    "The answer is (C).<|im_end|>",
    "答案：C",
    "故选C。",
    "正确选项是C",
    "**Final answer** C",
    "So the answer's C",
    "La respuesta es C.",
    "Réponse : C",
]
BOXED = [
    "The final answer is\n\n$\\boxed{\\text{C}}$",
    "\\[\n\\boxed{\\textbf{C}}\n\\]",
    "\\boxed{(C)}",
    "\\boxed{\\text{Option C}}",
    "\\boxed{\\text{Answer: C}}",
    "\\boxed{\\text{The answer is (C)}}",
    "\\boxed{C \\text{ (Rome)}}",
    "\\boxed{\\text{Rome}}",
    "<|begin_of_box|>C<|end_of_box|>",
    "\\boxed{F = ma}\nThe answer is (C).",
    "The answer is (C).\nIt follows from \\boxed{F = ma}.",
    "The answer is (C), by \\boxed{F = ma}.",
    "The answer is (C).\n\\boxed{A \\cup B}",
    "\\boxed{B}\nThat forgets the river. The answer is (C).",
]
TALKING_ON = [
    "The answer is (C), since neither A nor B is correct",
    "The answer is (C) and (A) is wrong",
    "The answer is C, not B.",
    "The answer is C rather than A.",
    "The answer is C. This answer is a good one.",
    "The answer is (C). The answer is not (B).",
    "The answer is (C). Answer A is wrong, and answer B is too.",
    "The answer is (C). If it were France, the answer would be (A).",
    "The answer is (C). Some might think the answer is (B).",
    "The answer is (C).\n\nExplanation:\nA. Paris is in France.\nB. Oslo is in Norway.",
    "The answer is (C).\n\nIncorrect answers:\n(A) Paris\n(B) Oslo",
    "The answer is (C).\nWhy the other answer choices fail: (A) is in France.",
    "The answer is (C). Note that B is correct only for Norway.",
    'I must end with "The answer is (X)". The answer is (C).',
    'The answer is (C). I was told to end with "The answer is (X)".',
    "Is the answer A? No. The answer is C.",
    "A first guess: the answer is A. No, the answer is (C).",
    "The answer is (A). Wait, that's wrong. It is (C).",
    "Answer: A\nActually, it's C.",
    "Answer: A\nCorrection: C",
    "The answer is (A)... no, (C).",
    "The answer is (A). Actually, (C) is correct.",
    "The answer is A. Hmm, on second thought, C.",
    "The answer is (C). No, A is wrong.",
    "I first thought the answer is (A), but it is (C).",
    "The answer is (C).\nThe next best option is (B).",
    "The answer is (C).\nAnother possible answer is (B).",
]
WEAKER = [
    "c",
    "(C)",
    "C.",
    " C\n\nThe following",
    "C. Rome",
    "C) Rome is right",
    "**C. Rome**\n\nIt lies on the Tiber.",
    "Option C",
    "Rome",
    "A capital lies on a river.\nSo:\nC",
    "Hence option C is correct, and D is not.",
    "C is the correct answer.",
    "A. Paris is not.\nB. Oslo is not.\nC is right.",
    "C\nA. Paris is not.\nB. Oslo is not.",
    "The capital on the Tiber is Rome, which matches option (C).",
    "That leaves **C**.",
    "Rome lies on the Tiber. Therefore, C.",
]
NO_ANSWER = [
    "",
    "A B C D",
    "ABCD",
    "A, B, C, D",
    "A\nB\nC\nD",
    "(A) (B) (C) (D)",
    "A. Paris\nB. Oslo\nC. Rome\nD. A city",
    "A. Paris is large.\nB. Oslo is",
    "A dog barks",
    "A. Einstein never went there, and I cannot tell.",
    "I, for one, cannot tell",
    "I don't know.",
    "I'm not sure.",
    "E.g. the river might matter.",
    "Answer: I think so",
    "Answer: A lot depends on the year.",
    "The answer is a matter of taste.",
    "The answer is Berlin",
    "The answer is (X)",
    "The answer is (K).",
    "The answer is (",
    "The answer is A or B",
    "The answer is either (A) or (C).",
    "The answer is A/C",
    "The answer is (A|B|C|D)",
    "The answer is anything but (A).",
    "The answer is (A) and (C).",
    "The answer is C, or possibly D.",
    "The answer is (A), (B) or (C).",
    "The answer is not (C).",
    "The answer isn't C.",
    "The answer is definitely not C.",
    "I don't think the answer is (C).",
    "I cannot tell whether the answer is (C).",
    "Answer: N/A",
    "Answer: A, B, C, D",
    "Answer: A B C D",
    "\\boxed{A, C}",
    "\\boxed{A} or \\boxed{C}",
    "\\boxed{F = ma}",
    "Both A and C are correct.",
    "A is correct. B is correct. C is correct.",
    "Neither A nor B is correct.",
    "Option C is incorrect.",
    "We can rule out (C).",
    "Let us look at option (C)",
    "The water boils at 100 °C.",
    "Oranges hold vitamin C.",
    "The answer is (C). Wait, that's wrong. Let me",
    "The answer is (C). No, the answer is not (C).",
    "The answer is (A). On reflection the answer is none of these.",
]


@pytest.mark.parametrize("text", STATED + BOXED + TALKING_ON)
@pytest.mark.parametrize("working", ["", "Option A is in France, and B is too cold. I rule both out.\n\n"])
def test_the_stated_letter_is_read(working, text):
    assert letter(working + text, CHOICES) == "C"


@pytest.mark.parametrize("text", WEAKER)
def test_weaker_signs_count_where_nothing_is_stated(text):
    assert letter(text, CHOICES) == "C"


@pytest.mark.parametrize("text", NO_ANSWER)
def test_a_hedge_a_denial_or_a_word_is_no_answer(text):
    assert letter(text, CHOICES) is None


@pytest.mark.parametrize(
    ("text", "choices", "expected"),
    [
        ("The answer is A because it is", CHOICES, "A"),
        ("The answer is I.", CHOICES, "I"),
        ("a city", CHOICES, "D"),
        ("The answer is B", ["B", "A", "O"], "B"),
        ("The answer is B cells.", ["T cells", "NK cells", "B cells"], "C"),
        ("The answer is (C) A and B.", ["x", "y", "A and B"], "C"),
        ("The answer is (B) I and II only", [*"x", "I and II only", *"12345678"], "B"),
        ("The answer is (B) 2 A.", ["1 A", "2 A"], "B"),
        ("The answer is 0.5.", ["5", "0.5"], "B"),
    ],
)
def test_a_label_is_told_from_the_text_of_a_choice(text, choices, expected):
    assert letter(text, choices) == expected


def test_a_protocols_own_cues_state_an_answer():
    text = "Oslo on kylmä. Vastaus on C, ei B."
    assert (letter(text, CHOICES), letter(text, CHOICES, ["vastaus on"])) == (None, "C")


@settings(derandomize=True, max_examples=200, deadline=None)
@given(
    st.lists(st.sampled_from(STATED + BOXED + TALKING_ON + WEAKER + NO_ANSWER), max_size=4),
    st.sampled_from("ABCDEFGHIJ"),
    st.sampled_from(["({})", "**{}**", "{}.", "$\\boxed{{{}}}$"]),
)
def test_a_closing_statement_overrules_whatever_came_before(earlier, name, form):
    assert letter(".\n\n".join([*earlier, f"So the final answer is {form.format(name)}"]), CHOICES) == name
