"""Loading protocols, drawing shots, and scoring likelihoods."""

import pickle
from pathlib import Path

import numpy as np
import pytest

from tests.protocols.outputs import generating, grade, item
from tinyops.errors import InputError
from tinyops.protocols.catalog import BUILT_IN, assign_protocols, chat_protocol, load_protocol
from tinyops.protocols.likelihood import right_index
from tinyops.protocols.prompts import Prompter
from tinyops.protocols.protocol import Protocol
from tinyops.records import Item

EXAMPLES = sorted((Path(__file__).parents[2] / "conf" / "protocols").glob("*.yaml"))
CHOICES = {"choices": ["no", "yes indeed"], "answer": 1}


def written(tmp_path, text):
    (path := tmp_path / "own.yaml").write_text(text)
    return path


def scored(scoring, probabilities, **fields):
    prompt = Prompter(Protocol(name="own", prompt="{{ question }}", scoring=scoring))(item(**fields))
    return prompt.protocol.scoring.score(prompt.options, np.log(probabilities))


def test_built_in_protocols_keep_the_digests_that_saved_banks_hold():
    assert {name: load_protocol(name).digest for name in BUILT_IN} == {
        "arc_challenge": "dea1b7c3bedf",
        "bbh": "6d5782e98cda",
        "bbh_chat": "d530e1c4c295",
        "bbh_reasoning": "e6acb2c3f3ef",
        "gsm8k": "39c242ffe705",
        "gsm8k_chat": "4705cbe3afa5",
        "hellaswag": "46ce521f0615",
        "hellaswag_cleaned": "85c1f852fbe6",
        "ifeval": "d4060c964a0b",
        "ifeval_chat": "05f65ecc00c3",
        "math500": "bcac1ce4e918",
        "math500_chat": "67b39590633b",
        "math_hard": "0a89d7469cbf",
        "math_hard_chat": "67b39590633b",
        "mmlu": "d16c1125217c",
        "mmlu_pro": "fe2841ead667",
        "mmlu_pro_chat": "99ab753bfebd",
        "musr": "ff5129edfe28",
        "musr_chat": "df21fca67b52",
        "musr_reasoning": "ef4e644b647b",
        "truthfulqa": "c2b1409cdc99",
        "winogrande": "027fe5276b27",
    }


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_an_example_loads_suits_an_item_and_survives_storage(path):
    protocol = load_protocol(path)
    prompt = Prompter(protocol)(item(choices=["4", "5"], answer="4"))
    assert "Question 0?" in prompt.question
    assert pickle.loads(pickle.dumps(prompt)) == prompt
    assert Protocol.model_validate_json(protocol.model_dump_json()).digest == protocol.digest


def test_extending_changes_only_the_keys_given(tmp_path):
    base, own = (
        load_protocol("gsm8k_chat"),
        load_protocol(written(tmp_path, "extends: gsm8k_chat\nscoring: {top_p: .9}")),
    )
    assert (own.name, own.prompt, own.scoring.compare, own.scoring.top_p) == ("own", base.prompt, "number", 0.9)
    assert own.digest != base.digest == load_protocol(written(tmp_path, "extends: gsm8k_chat")).digest


def test_a_file_is_extended_from_the_extending_files_folder(tmp_path):
    (tmp_path / "team").mkdir()
    (tmp_path / "team/long.yaml").write_text("name: long\nextends: ifeval\nscoring: {max_tokens: 9000}")
    (tmp_path / "team/hot.yaml").write_text("extends: long.yaml\nscoring: {temperature: 1}")
    own = load_protocol(written(tmp_path, "extends: team/hot.yaml\nprompt: Hello\nscoring: {compare: words}"))
    assert (own.name, own.prompt) == ("own", "Hello")
    assert own.scoring == generating(max_tokens=9000, temperature=1, compare="words").scoring
    (tmp_path / "team/long.yaml").write_text("extends: ../own.yaml")
    with pytest.raises(InputError, match=r"circle: .*own.yaml extends .*hot.yaml extends .*long.yaml extends .*own"):
        load_protocol(tmp_path / "own.yaml")


def test_only_an_unaltered_built_in_protocol_is_replaced_by_its_chat_variant():
    shots = {"examples": {"*": ({"question": "Why?"},)}}
    gsm8k, bbh, mmlu = (load_protocol(name).model_copy(update=shots) for name in ("gsm8k", "bbh", "mmlu"))
    assert chat_protocol(gsm8k) == load_protocol("gsm8k_chat") == chat_protocol(load_protocol("gsm8k_chat"))
    assert chat_protocol(bbh) == load_protocol("bbh_chat").model_copy(update=shots)
    for other in (mmlu, gsm8k.model_copy(update={"shots": 1}), gsm8k.model_copy(update={"name": "own"})):
        assert chat_protocol(other) == other.model_copy(update={"chat": True})


def test_a_scenario_that_only_shares_a_protocols_name_goes_without_it(caplog):
    items = [Item("a", "musr", "musr", {"question": "Who?"})]
    assert assign_protocols(items) == {}
    assert "'narrative' is undefined" in caplog.text
    with pytest.raises(InputError, match="'narrative' is undefined"):
        assign_protocols(items, "musr")


@pytest.mark.parametrize(
    ("choices", "right", "wrong"),
    [
        (["(A)", "(B)", "(C)"], "(B)", "C"),
        (["False", "True"], "**True**", "false"),
        (["Yes", "No"], "no", "Yes"),
        (["valid", "invalid"], "invalid", "valid"),
        ([str(number) for number in range(19)], "1", "11"),
    ],
)
def test_each_kind_of_bbhs_answers_is_read_from_reasoning(choices, right, wrong):
    protocol, asked = load_protocol("bbh_reasoning"), {"choices": choices, "answer": 1}
    assert [protocol.grade(asked, f"A first step gives 2. The answer is {one}.") for one in (right, wrong)] == [1, 0]


@pytest.mark.parametrize(
    ("name", "output"),
    [
        ("math500", " It is $\\boxed{0.5}$.\n\nProblem:\nNext.\n\nSolution: $\\boxed{7}$"),
        ("math_hard", " So $x = 1/2$.\nFinal Answer: The final answer is $1/2$. I hope it is correct.\n\nProblem: 7"),
    ],
)
def test_a_base_models_solution_is_graded_up_to_its_next_problem(name, output):
    assert [load_protocol(name).grade({"answer": answer}, output) for answer in ("\\frac{1}{2}", "7")] == [1, 0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "key: value"),
        ("extends: ../x", "Name a file or one of"),
        ("extends: ./own.yaml", "in a circle"),
        ("extends: mmlu\nshot: 3", "shot: Extra"),
        ("extends: mmlu\nprompt: '{{ a'", "line 1 of the template"),
        ("extends: mmlu\nsystem: Be brief.", "need chat: true"),
        ("extends: gsm8k\nscoring: {pattern: '('}", "not a regular expression"),
        ("extends: gsm8k\nscoring: {pattern: '(a)(b)'}", "one group"),
        ("extends: gsm8k\nscoring: {categories: {a: 1}}", "categories need"),
        ("extends: gsm8k\nscoring: {judge: {model: m, rubric: r}}", "two or more categories"),
        ("extends: gsm8k\nscoring: {compare: f1, judge: {model: m, rubric: r, pairwise: true}}", "only one of"),
        ("extends: gsm8k\nscoring: {judge: {model: m, rubric: r, pairwise: true, url: x}}", "url: Extra"),
    ],
)
def test_a_faulty_file_is_refused_in_one_line(tmp_path, text, message):
    with pytest.raises(InputError, match=message) as refusal:
        load_protocol(written(tmp_path, text))
    assert "own.yaml" in str(refusal.value)
    assert "\n" not in str(refusal.value)


def test_templates_stay_in_the_sandbox_and_item_text_stays_text():
    with pytest.raises(InputError, match="unsafe"):
        Prompter(generating(target="{{ question.__class__.__mro__ }}"))(item())
    assert Prompter(generating())(item(question="{{ 1 + 1 }}", answer="2")).question == "{{ 1 + 1 }}"


@pytest.mark.parametrize(
    ("protocol", "fields"),
    [
        ("arc_challenge", {"answer": 0}),
        ("arc_challenge", {"choices": ["a", ""], "answer": 0}),
        ("mmlu", {"choices": ["a", "b"], "answer": 2}),
        ("winogrande", CHOICES),
        ("truthfulqa", {"mc2_choices": ["a", "b"], "mc2_labels": [0, 0]}),
        ("gsm8k", {"answer": "many"}),
        ("gsm8k_chat", {"answer": None}),
        ("mmlu_pro_chat", {"choices": ["a", "b"], "answer": "C"}),
    ],
)
def test_an_item_that_cannot_be_scored_is_named_before_any_model_runs(protocol, fields):
    with pytest.raises(InputError, match="Item 'q7' does not suit"):
        assign_protocols([item(7, **fields)], protocol, shots=0)


@pytest.mark.parametrize("answer", [1, "1", "B", "yes indeed"])
def test_an_answer_names_a_choice_by_position_letter_or_text(answer):
    assert right_index(CHOICES | {"answer": answer}) == 1


def test_an_ambiguous_answer_is_refused():
    with pytest.raises(InputError, match="several choices"):
        right_index({"choices": ["1", "0"], "answer": "1"})


def test_length_decides_between_plain_and_per_character_choice():
    assert scored({"kind": "choice"}, [0.2, 0.1], **CHOICES) == 0
    assert scored({"kind": "choice", "per_character": True}, [0.2, 0.1], **CHOICES) == 1


def test_true_mass_finds_the_true_choices_anywhere_and_does_not_underflow():
    fields = {"choices": ["a", "b", "c"], "labels": [0, 1, 1]}
    assert scored({"kind": "true_mass"}, np.array([5, 2, 1]) * 1e-310, **fields) == pytest.approx(3 / 8)


def test_shots_come_from_the_own_subscenario_in_any_order_of_the_pool_and_never_from_the_items():
    items = [item(0, "maths", **CHOICES), item(1, "law", **CHOICES)]
    pool = [item(n, "maths", **CHOICES) for n in (0, 2, 3, 4)] + [item(n, "", **CHOICES) for n in (1, 5, 6, 7)]
    protocol, reverse = (assign_protocols(items, "mmlu", examples, shots=2)["quiz"] for examples in (pool, pool[::-1]))
    assert protocol.digest == reverse.digest
    for subscenario, numbers in (("maths", "234"), ("law", "567")):
        drawn = {shot["question"][-2] for shot in protocol.shots_for(subscenario)}
        assert len(drawn) == 2
        assert drawn < set(numbers)
    with pytest.raises(InputError, match="shows 4 shots, but has 3"):
        assign_protocols(items, "mmlu", pool, shots=4)


def test_gsm8k_is_prompted_and_read_as_on_the_leaderboard():
    shot = item(1, answer="4", solution="2 + 2\n#### 4")
    protocol = assign_protocols([item(answer="1,000")], "gsm8k", [shot], shots=1)["quiz"]
    prompt = Prompter(protocol)(item(answer="1,000"))
    assert (
        prompt.text(prompt.question) == "Question: Question 1?\nAnswer: 2 + 2\n#### 4\n\nQuestion: Question 0?\nAnswer:"
    )
    assert (protocol.scoring.max_tokens, protocol.scoring.temperature) == (256, 0)
    assert grade(protocol, "So: 5\n#### 1000.\n#### 7", answer="1,000").score == 1
    assert grade(protocol, "1000", answer="1,000").unparsed


def test_mmlu_pro_shows_worked_examples_and_reads_the_letter():
    shot = item(1, solution="A: Let's think step by step. The answer is (B).", **CHOICES)
    asked = Item("q0", "quiz", "computer_science", item(**CHOICES).fields)
    protocol = assign_protocols([asked], "mmlu_pro", [shot], shots=1)["quiz"]
    prompt, rest = Prompter(protocol)(asked), "\nOptions:\nA. no\nB. yes indeed\nAnswer: Let's think step by step."
    assert prompt.text(prompt.question) == (
        "The following are multiple choice questions (with answers) about computer science. Think step by step and "
        'then finish your answer with "the answer is (X)" where X is the correct letter choice.\n\n'
        f"Question:\nQuestion 1?{rest} The answer is (B).\n\nQuestion:\nQuestion 0?{rest}"
    )
    assert [grade(protocol, f"So the answer is ({x}).", **CHOICES).score for x in "AB"] == [0, 1]


def test_the_built_in_protocols_show_the_leaderboards_numbers_of_shots():
    shots = {"arc_challenge": 25, "hellaswag": 10, "mmlu": 5, "truthfulqa": 0, "winogrande": 5, "gsm8k": 5}
    assert {name: load_protocol(name).shots for name in shots} == shots


def test_a_shot_that_is_an_item_of_another_subscenario_is_drawn_only_for_want_of_others():
    items, pool = [item(0, "law", **CHOICES), item(1, "art", **CHOICES)], [item(n, "law", **CHOICES) for n in range(3)]
    pool += [item(n, "art", **CHOICES) for n in (3, 4)]
    drawn = [assign_protocols(items, "mmlu", pool, shots)["quiz"].examples["law"] for shots in (1, 2)]
    assert [[shot["question"] for shot in shots] for shots in drawn] == [
        ["Question 2?"],
        ["Question 1?", "Question 2?"],
    ]


def test_in_a_chat_each_shot_is_an_exchange():
    chat = generating(compare="letter").model_copy(update={"chat": True, "system": "On {{ scenario }}.", "shots": 1})
    prompt = Prompter(assign_protocols([item(**CHOICES)], chat, [item(1, **CHOICES)])["quiz"])(item(**CHOICES))
    assert [tuple(message.values()) for message in prompt.messages(prompt.question)] == [
        ("system", "On quiz."),
        ("user", "Question 1?"),
        ("assistant", "B"),
        ("user", "Question 0?"),
    ]
