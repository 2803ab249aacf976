"""IFEval's grader, on lm-eval's real checkers."""

import random

import pandas as pd
import pytest

from tests.protocols.outputs import item
from tinyops.errors import InputError, TinyopsError
from tinyops.protocols.catalog import assign_protocols, load_protocol
from tinyops.protocols.prompts import Prompter
from tinyops.workflows.banks.prepare import BankOptions

pytestmark = pytest.mark.usefixtures("sentence_data")


def fields(**instructions):
    names = [name.replace("__", ":") for name in instructions]
    return {"question": "Write.", "instruction_id_list": names, "kwargs": list(instructions.values())}


@pytest.mark.parametrize(
    ("output", "score"),
    [
        ("it rains here today. we stay at home and read.", 1),
        ("<think>Well, then.</think>it rains here today. we stay at home and read.", 1),
        ("it rains here today, so. we stay at home and read.", 0),
        ("It rains here today. We stay at home and read.", 0),
        ("it rains here today and we stay at home and read.", 0),
        ("Sure, here:\nit rains here today. we stay at home and read.", 0),  # loose accuracy would drop the first line
        ("", 0),
    ],
)
def test_a_reply_must_follow_every_instruction(output, score):
    asked = fields(
        punctuation__no_comma={},
        change_case__english_lowercase={},
        length_constraints__number_sentences={"relation": "at least", "num_sentences": 2},
    )
    assert load_protocol("ifeval_chat").grade(asked, output) == score


def test_a_checker_that_draws_at_random_grades_alike_each_time_and_leaves_the_generator_alone():
    asked = fields(keywords__letter_frequency={"letter": "#", "let_relation": "at least", "let_frequency": 1})
    protocol, state = load_protocol("ifeval"), random.getstate()
    assert len({protocol.grade(asked, "abcdefghijklm") for _ in range(20)}) == 1
    assert random.getstate() == state


def test_an_item_without_instructions_is_refused():
    with pytest.raises(InputError, match="'instruction_id_list' is undefined"):
        assign_protocols([item()], "ifeval")
    assert Prompter(load_protocol("ifeval"))(item(**fields(punctuation__no_comma={}))).question == "Write."


@pytest.mark.parametrize(
    ("target", "absent", "remedy"),
    [
        ("tinyops.extras.find_spec", lambda name: name != "lm_eval", r"lm_eval, which is .*tinyops\[lm-eval\]"),
        ("nltk.data.path", [], "nltk.downloader punkt_tab"),
    ],
)
def test_what_the_checkers_lack_is_named_before_a_model_loads(services, monkeypatch, target, absent, remedy):
    monkeypatch.setattr(target, absent)
    items = pd.DataFrame([{"item_id": "a", "scenario": "ifeval", **fields(punctuation__no_comma={})}])
    with pytest.raises(TinyopsError, match=remedy):
        BankOptions(items=items).open(services)
