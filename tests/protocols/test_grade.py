"""Trying a protocol on a string."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

import tinyops
from tests.protocols.outputs import generating, grade
from tinyops.errors import InputError
from tinyops.protocols.thinking import USUAL_TAGS

QUIZ = {"choices": ["Paris", "Oslo", "Rome", "Lima"], "answer": 2}


def test_a_protocol_grades_without_shots_or_a_model():
    protocol = tinyops.load_protocol("gsm8k")
    assert [protocol.grade({"answer": 9}, f"#### {number}\nQuestion: more?\n#### 9") for number in (9, 8)] == [1, 0]


@pytest.mark.parametrize(
    ("name", "fields", "message"),
    [("mmlu", QUIZ, "a model's likelihoods"), ("gsm8k", {}, "does not suit"), ("gsm8k", {"answer": "x"}, "its target")],
)
def test_what_cannot_be_graded_from_text_is_refused(name, fields, message):
    with pytest.raises(InputError, match=message):
        tinyops.load_protocol(name).grade(fields, "C")


@settings(derandomize=True, max_examples=100, deadline=None)
@given(
    st.lists(st.sampled_from(["<think>", "</think>", "The answer is ", "\\boxed{2}", "2 ", "C", "\n", "STOP"])),
    st.sampled_from(["text", "words", "f1", "number", "letter"]),
    st.sampled_from(["", "<think>"]),
)
def test_the_grade_is_that_of_an_evaluation(pieces, compare, prompt):
    protocol, output = generating(compare=compare, stop=["STOP"]), "".join(pieces)
    assert protocol.grade(QUIZ, output, prompt) == grade(protocol, output, prompt=prompt, **QUIZ).score


@pytest.mark.parametrize(("opening", "closing"), USUAL_TAGS)
def test_thinking_is_not_graded_also_under_a_stored_protocol(opening, closing):
    stored = tinyops.load_protocol("gsm8k_chat")
    stored = stored.model_validate(stored.model_dump(mode="json"))
    thought = f"{opening}\\boxed{{7}}"
    assert [stored.grade({"answer": answer}, f"{thought}{closing}It is 9.") for answer in (7, 9)] == [0, 1]
    assert stored.grade({"answer": 7}, thought) == 0


@pytest.mark.parametrize(("compare", "answer"), [("letter", "C"), ("number", "18"), ("math", "18")])
def test_cues_reach_each_extractor_and_the_digest(compare, answer):
    output = f"Vastaus: {answer}\nTarkistin 2 kertaa."
    usual, own = generating(compare=compare), generating(compare=compare, cues=["Vastaus"])
    assert [protocol.grade({"answer": answer}, output) for protocol in (usual, own)] == [0, 1]
    assert usual.digest != own.digest


def test_cues_that_nothing_would_read_are_refused():
    with pytest.raises(ValidationError, match="cues need compare"):
        generating(cues=["Vastaus"])


@pytest.mark.parametrize(
    ("output", "letter"),
    [
        ("The answer is (C). No, the answer is (B).", "C"),
        ("The answer is **B**, not C.", "B"),
        ("Answer: B\nSo the answer is D", "D"),
        ("Answer: A or rather answer: B\nAnswer: C", "B"),
        ("A is too small.\nThe correct answer is \\(\\boxed{\\text{C}}\\).", "C"),
        ("The answer is Dublin.", "D"),
        ("It is \\boxed{B}.\nQuestion: The answer is (C).", "B"),
        ("Cannot tell.", None),
    ],
)
def test_mmlu_pro_follows_its_authors_three_steps(output, letter):
    protocol = tinyops.load_protocol("mmlu_pro")
    assert [one for one in "ABCDEFGHIJ" if protocol.grade({"answer": one}, output)] == list(letter or "")


def test_the_mmlu_pro_bank_grades_by_that_rule_too():
    (protocol,) = tinyops.load_bank("mmlu_pro").protocols.values()
    assert protocol.grade(QUIZ, "So it is \\boxed{C}.") == 1
