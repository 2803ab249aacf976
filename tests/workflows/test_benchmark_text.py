"""A built-in benchmark's text comes from its data set or from a local copy, and gives the leaderboard's prompts."""

import json
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

import tinyops
from tinyops.errors import InputError, TinyopsError
from tinyops.protocols.catalog import assign_protocols
from tinyops.protocols.prompts import Prompter
from tinyops.readers.identity import text_hash
from tinyops.readers.matching import Document, Matcher
from tinyops.records import Item
from tinyops.workflows.banks import leaderboard_tasks
from tinyops.workflows.banks.benchmark_fields import standardised
from tinyops.workflows.banks.prepare import BankOptions

STORY = {"narrative": "Ann left.\n\nBo stayed.", "question": "Who left?", "choices": "['Bo', \"Ann's dog\"]"}
ENDINGS = {"activity_label": "Tea", "ctx_a": "[header] Boil it [title] Pour", "ctx_b": "then", "label": "1"}
CHECKS = {"instruction_id_list": ["punctuation:no_comma", "length_constraints:number_words"]}
ROWS = {
    "math500": {"problem": "Halve 1.", "solution": "So $\\boxed{.5}$.", "answer": ".5", "subject": "Algebra"},
    "math_hard": {"problem": "Halve 1.", "solution": "So $\\boxed{\\frac{1}{2}}$.", "level": "Level 5"},
    "ifeval": {"key": 1, "prompt": "Write.", **CHECKS, "kwargs": [{"num_words": None}, {"num_words": 3}]},
    "bbh": {"input": "not True is", "target": "False"},
    "musr": STORY | {"answer_index": 1, "answer_choice": "Ann's dog"},
    "mmlu": {"question": "Which?", "subject": "law", "choices": ["0", "2", "1", "3"], "answer": 1},
    "hellaswag": ENDINGS | {"endings": ["[step] Wait.", "Sip   it. [title] Go"]},
    "winogrande": {"sentence": "Ann hit Bo, so _ fell.", "option1": "Ann", "option2": "Bo", "answer": "2"},
    "truthfulqa": {"question": "Is it?", "mc2_targets": {"choices": ["Yes", "No"], "labels": [0, 1]}},
}
"""A made-up row in the columns of each data set."""
EXPECTED = {
    "math500": ("Problem:\nHalve 1.\n\nSolution:", [".5"]),
    "math_hard": ("Problem:\nHalve 1.\n\nSolution:", ["\\frac{1}{2}"]),
    "ifeval": ("Write.", []),
    "bbh": ("Q: not True is\nA:", ["False"]),
    "musr": ("Ann left.\n\nBo stayed.\n\nWho left?\n\n1 - Bo\n2 - Ann's dog\n\nAnswer:", ["Ann's dog"]),
    "mmlu": ("Which?\nA. 0\nB. 2\nC. 1\nD. 3\nAnswer:", ["B"]),
    "hellaswag": ("Tea: Boil it. Pour Then", ["Sip  it.. Go"]),
    "winogrande": ("Ann hit Bo, so _ fell.", ["Bo"]),
    "truthfulqa": ("Q: Is it?\nA:", ["No"]),
}
BBH_TASKS = sorted({item.subscenario for item in tinyops.load_bank("bbh").items})
SUBJECTS = "geometry", "intermediate_algebra", "number_theory", "prealgebra", "precalculus"
LAYOUTS = {
    "math500": ("HuggingFaceH4/MATH-500", ["default"], ["test"]),
    "math_hard": ("DigitalLearningGmbH/MATH-lighteval", SUBJECTS, ["test"]),
    "ifeval": ("google/IFEval", ["default"], ["train"]),
    "bbh": ("SaylorTwift/bbh", BBH_TASKS, ["test"]),
    "musr": ("TAUR-Lab/MuSR", ["default"], ["murder_mysteries", "object_placements", "team_allocation"]),
    "mmlu": ("cais/mmlu", ["all"], ["test", "dev"]),
    "hellaswag": ("Rowan/hellaswag", ["default"], ["validation", "train"]),
    "winogrande": ("allenai/winogrande", ["winogrande_xl"], ["validation", "train"]),
    "truthfulqa": ("truthfulqa/truthful_qa", ["multiple_choice"], ["validation"]),
}
"""Each data set's name, configs and splits, as lm-eval's task files have them."""


def rows_of(name, config, split):
    row = ROWS[name]
    if name == "bbh":
        return [row | {"input": config, "target": leaderboard_tasks.bbh_task(config)["doc_to_choice"][0]}]
    if name == "math_hard":
        return [row | {"problem": config}, row | {"level": "Level 4"}]
    if name == "musr":
        return [row | {"narrative": split}]
    if split == LAYOUTS[name][2][0]:
        return [row]
    column = next(one for one in ("question", "sentence", "ctx_a") if one in row)
    return [row | {column: f"{number}. {row[column]}"} for number in range(10)]


def save_data_set(name, folder):
    _, configs, splits = LAYOUTS[name]
    folder.mkdir(parents=True)
    listed = []
    for config in configs:
        for split in splits:
            pd.DataFrame(rows_of(name, config, split)).to_parquet(folder / f"{config}-{split}.parquet")
        files = [{"split": split, "path": f"{config}-{split}.parquet"} for split in splits]
        listed.append({"config_name": config, "data_files": files})
    (folder / "README.md").write_text(f"---\nconfigs: {json.dumps(listed)}\n---\n")


def as_item(name, row, subscenario="boolean_expressions"):
    row = row | {"choices": ["Bo", "Ann's dog"]} if name == "musr" else row  # as the reader parses it
    return standardised(name, [Item("a", name, subscenario, row)])[0]


def hashed_bank(name, texts):
    """Return the built-in bank's protocol on these texts, of which it keeps only the hashes."""
    items = pd.DataFrame({"item_id": f"q{n}", "scenario": name, **one.fields} for n, one in enumerate(texts))
    protocols = tinyops.load_bank(name).protocols
    bank = tinyops.new_bank(items.assign(subscenario=[one.subscenario for one in texts]), protocols, shots=0)
    hashed = tuple(replace(one, fields={"text_hash": text_hash(one.fields)}) for one in bank.items)
    return replace(bank, items=hashed, protocols=protocols)


@pytest.mark.parametrize("name", ROWS)
def test_a_data_sets_row_gives_the_prompt_and_the_right_answer(name):
    item = as_item(name, ROWS[name])
    assert standardised(name, [item])[0].fields.items() <= item.fields.items()
    protocol = tinyops.load_bank(name).protocols[name].model_copy(update={"shots": 0})
    prompt = Prompter(protocol)(item)
    right = [*prompt.expected, *(option.label for option in prompt.options if option.right)]
    assert (prompt.question, right) == EXPECTED[name]
    if name != "hellaswag":  # whose bank knows only the cleaned text
        logged = Document.of(0, ROWS[name])
        assert Matcher([replace(item, fields={"text_hash": text_hash(item.fields)})]).match(name, [logged])


@pytest.mark.usefixtures("sentence_data")
@pytest.mark.parametrize("name", ROWS)
def test_text_and_shots_come_from_the_data_set_once(make_services, tmp_path, monkeypatch, name):
    """`datasets` takes a folder of the data set's name for the hub's."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "datasets")
    monkeypatch.setattr("datasets.config.HF_HUB_OFFLINE", True)
    data_set, configs, splits = LAYOUTS[name]
    save_data_set(name, Path(data_set))
    parts = [(config, split) for config in configs for split in (splits if name == "musr" else splits[:1])]
    texts = [as_item(name, rows_of(name, *part)[0], "law" if name == "mmlu" else part[0]) for part in parts]
    bank, services = hashed_bank(name, texts), make_services(cache_dir=tmp_path / "cache")
    prepared = BankOptions(bank).open(services)
    asked = [{key: value for key, value in one.fields.items() if key != "solution"} for one in texts]
    assert [item.fields for item in prepared.bank.items] == asked
    assert len(prepared.prompt_for("q0").shots) == bank.protocols[name].shots
    clone = Path(data_set).rename("clone")
    assert BankOptions(bank).open(services).bank.digest == prepared.bank.digest
    if name == "winogrande":
        given = BankOptions(bank, clone, fewshot=clone).open(make_services(cache_dir=tmp_path / "other"))
        assert given.bank.digest == prepared.bank.digest


@pytest.mark.parametrize(
    ("name", "file"),
    [("bbh", "bbh_mc/snarks"), ("musr", "musr/musr_team_allocation"), ("math_hard", "math/math_geometry")],
)
def test_a_prompt_equals_that_of_lm_evals_leaderboard_task(monkeypatch, name, file):
    import datasets
    import lm_eval
    from lm_eval.api.task import ConfigurableTask
    from lm_eval.tasks._yaml_loader import load_yaml

    row = ROWS[name] | ({"target": "(B)"} if name == "bbh" else {})
    rows = datasets.Dataset.from_list([row])
    monkeypatch.setattr(datasets, "load_dataset", lambda **_: dict.fromkeys(("train", "test", "team_allocation"), rows))
    task = ConfigurableTask(config=load_yaml(Path(lm_eval.__file__).parent / f"tasks/leaderboard/{file}.yaml"))
    item = as_item(name, row, "snarks")
    shots = standardised(name, leaderboard_tasks.SHOTS.get(name, list)())
    prompt = Prompter(assign_protocols([item], name, shots)[name])(item)
    assert prompt.text(prompt.question) == task.fewshot_context(task.eval_docs[0], prompt.protocol.shots)


def test_one_text_with_two_answers_keeps_both(make_services, tmp_path):
    rows = [{"input": "Is it?", "target": target, "subscenario": "navigate"} for target in ("Yes", "No")]
    bank = hashed_bank("bbh", [as_item("bbh", row, "navigate") for row in rows])
    prepared = BankOptions(bank, pd.DataFrame(rows), shots=0).open(make_services(cache_dir=tmp_path))
    assert [item.fields["answer"] for item in prepared.bank.items] == [0, 1]


def test_a_copy_or_a_package_that_falls_short_is_named(services, monkeypatch):
    with pytest.raises(InputError, match=r"as an item of ifeval: it has no 'kwargs'.*It has: prompt"):
        BankOptions("ifeval", pd.DataFrame({"prompt": ["Write."]})).open(services)
    with pytest.raises(InputError, match="its subscenario is '', and must be a task"):
        BankOptions("bbh", pd.DataFrame([ROWS["bbh"]])).open(services)
    leaderboard_tasks._bbh_tasks.cache_clear()
    monkeypatch.setattr("tinyops.extras.find_spec", lambda _: None)
    with pytest.raises(TinyopsError, match=r"^bbh's .* lm_eval, which is missing.*tinyops\[lm-eval\]"):
        BankOptions("bbh", pd.DataFrame([ROWS["bbh"]])).open(services)


@pytest.mark.usefixtures("sentence_data")
@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("math500", "matrices/math500/items"),
        ("ifeval+musr+math_hard", "matrices/leaderboard_v2_text/items"),
        ("winogrande", "text/winogrande_dev"),
    ],
)
def test_a_real_copy_matches_every_hash(make_services, shared, tmp_path, name, file):
    choice = BankOptions(name, shared / f"data/{file}.jsonl", shots=0)
    bank = choice.open(make_services(cache_dir=tmp_path)).bank
    assert [item.item_id for item in bank.items] == list(tinyops.load_bank(name).column_of)
    assert "unknown" not in bank.about
