from time import process_time

import pytest

from tinyops.protocols.extractors import final_expression, last_box, last_number, letter, token_f1, words
from tinyops.protocols.mmlu_pro import authors_letter
from tinyops.protocols.thinking import USUAL_TAGS, without_thinking

LOOPS = ["9", "1,", ",000", "1.", "1+", "(", "(1", "2^", " ", "\n", "*", "$", "\\(", "A or ", "(A) ", "A is correct "]
LOOPS += ["answer is ", "Answer: 1 ", "\\boxed{", "\\boxed{1}, \\boxed{2}, ", "\\frac{", "\\text{", "<think>", "sqrt("]


def test_a_box_keeps_its_braces():
    assert last_box("\\boxed{1} then \\boxed{\\frac{1}{2} \\}} then \\boxed{3") == "\\frac{1}{2} \\}"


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
        ("", "<|channel>thought\n7<channel|>5", "5"),
        ("", "<|channel>thought\nit is 7", ""),
        ("<|turn>model\n<|channel>thought\n", "it is 7", ""),
        ("<|turn>model\n<|channel>thought\n<channel|>", "5", "5"),
        ("", "<seed:think>7<seed:cot_budget_reflect>9 left</seed:cot_budget_reflect></seed:think>5", "5"),
        ("", "<thought>7</thought>5", "5"),
        ("", "<|channel|>final<|message|>5<|return|>", "5"),
        ("", "<|channel|>analysis<|message|>it is 7", ""),
        ("", "<|channel|>analysis<|message|>7<|end|><|start|>assistant<|channel|>final<|message|>5", "5"),
    ],
)
def test_thinking_is_removed(prompt, output, rest):
    assert without_thinking(output, USUAL_TAGS, prompt) == rest


@pytest.mark.parametrize("loop", LOOPS)
def test_a_model_that_repeats_itself_stalls_no_extractor(loop):
    text, start = loop * (100_000 // len(loop)), process_time()
    for opening in ("", "\\boxed{"):
        for extractor in (last_number, letter, final_expression, authors_letter):
            extractor(opening + text + "}")
    without_thinking(text, USUAL_TAGS)
    assert process_time() - start < 10  # a quadratic pass would take minutes
