import numpy as np
import pandas as pd
import pytest

import tinyops
from tinyops.procedures.fit.fit_bank import bank_without_reference
from tinyops.procedures.measure.choices import choices_of
from tinyops.protocols.prompts import Prompter

ITEMS = pd.DataFrame(
    {
        "item_id": f"q{n}",
        "scenario": "quiz",
        "question": "Is _ so?",
        "choices": ["a", "bbb", "cc"][: 2 + n % 2],
        "answer": n % 3 % 2,
    }
    for n in range(40)
)


@pytest.mark.parametrize("name", ["arc_challenge", "mmlu", "winogrande"])
def test_a_positive_margin_is_a_right_answer(name):
    bank = bank_without_reference(ITEMS, protocol=name, shots=0)
    protocol, values = bank.protocols["quiz"], -np.random.default_rng(0).exponential(size=(40, 3))
    options = [Prompter(protocol)(item).options for item in bank.items]
    scores = [protocol.scoring.score(own, row[: len(own)]) for own, row in zip(options, values, strict=True)]
    assert list(choices_of(bank, "quiz", np.arange(40)).margins(values) > 0) == scores


@pytest.mark.parametrize(("bank", "scenario"), [("starter", "arithmetic"), ("arc_challenge", "arc_challenge")])
def test_generated_answers_and_items_without_text_have_no_choices(bank, scenario):
    assert choices_of(tinyops.load_bank(bank), scenario, np.arange(5)) is None
