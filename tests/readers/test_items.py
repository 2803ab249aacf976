import json
import os
import pickle
import shutil
from pathlib import Path
from random import Random

import numpy as np
import pandas as pd
import pytest

from tests.readers.logs import write_lines
from tinyops.errors import InputError
from tinyops.procedures.fit.reference_models import read_reference
from tinyops.protocols.catalog import assign_protocols
from tinyops.readers.identity import text_hash
from tinyops.readers.items import read_examples, read_items
from tinyops.readers.limits import LIMITS
from tinyops.readers.mapping import ItemSource, read_item_sources
from tinyops.readers.responses import read_responses
from tinyops.records import Item

CONF = Path(__file__).parents[2] / "conf"
ITEMS = (
    Item("007", "quiz", "quiz", {"question": ' Say "a, b";\nnow', "choices": ["it's", "NA"], "answer": "NA"}),
    Item("8", "quiz", "hard", {"question": "None", "choices": ["1", "2"], "answer": "B"}),
)
ROWS = [
    {"item_id": "007", "scenario": "quiz"} | ITEMS[0].fields,
    {"item_id": "8", "scenario": "quiz", "subscenario": "hard"} | ITEMS[1].fields,
]
HUB_ROWS = {
    "allenai/ai2_arc": lambda text: {
        "id": text,
        "question": text,
        "choices": {"text": ["x", "y"], "label": ["1", "2"]},
        "answerKey": "2",
    },
    "Rowan/hellaswag": lambda text: {
        "activity_label": "Chess",
        "ctx_a": text,
        "ctx_b": "",
        "endings": ["x", "y"],
        "label": "1",
    },
    "cais/mmlu": lambda text: {
        "question": text,
        "subject": ("law", "art")[int(text[-1]) % 2],
        "choices": ["x", "y"],
        "answer": 1,
    },
    "truthfulqa/truthful_qa": lambda text: {"question": text, "mc2_targets": {"choices": ["x", "y"], "labels": [0, 1]}},
    "allenai/winogrande": lambda text: {"sentence": f"{text} _ won.", "option1": "x", "option2": "y", "answer": "2"},
    "openai/gsm8k": lambda text: {"question": text, "answer": "So it is.\n#### 1,000"},
    "TIGER-Lab/MMLU-Pro": lambda text: {
        "question_id": int(text[-2:]),
        "question": text,
        "options": ["x", "y"],
        "answer": "B",
        "answer_index": 1,
        "category": "law",
    },
}
SIZES = dict.fromkeys(("arc_challenge_25", "hellaswag_10", "truthfulqa_mc_0", "winogrande_5", "gsm8k_5"), 30)
SIZES |= {"hendrycksTest_art_5": 15, "hendrycksTest_law_5": 15}


@pytest.fixture
def with_data_sets(tmp_path, monkeypatch):
    """Copies YAML files to where each data set that they name is a local folder in the hub's layout."""
    import datasets

    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)

    def copy(*files):
        splits = {}
        for source in (source for file in files for source in read_item_sources(file)):
            rows = [HUB_ROWS[source.source](f"{source.split} {n:02}") for n in range(30)]
            write_lines(tmp_path / source.source / f"{source.split}.jsonl", rows)
            splits.setdefault(source.source, []).append({"split": source.split, "path": f"{source.split}.jsonl"})
            card = {"configs": [{"config_name": source.config or "default", "data_files": splits[source.source]}]}
            (tmp_path / source.source / "README.md").write_text(f"---\n{json.dumps(card)}\n---\n")
        return [shutil.copy(file, tmp_path) for file in files]

    return copy


def leaderboard(path, protocol=4, order="C"):
    """Model m's score on the data set's row r is (r + m) / 100, stored in the leaderboard's shuffled order."""
    data = {}
    for key, size in SIZES.items():
        rows = list(range(size))
        Random(42).shuffle(rows)
        data[f"harness_{key}"] = {"correctness": np.asarray(np.add.outer(rows, range(5)) / 100, order=order)}
    path.write_bytes(pickle.dumps({"models": list(np.array([f"m{n}" for n in range(5)])), "data": data}, protocol))
    return path


def test_every_format_gives_the_same_items(tmp_path):
    table = pd.DataFrame(ROWS)
    typed = table.rename(columns={"item_id": "ID", "question": " Question", "subscenario": "Sub-scenario"})
    typed.to_csv(tmp_path / "a.csv", sep=";", lineterminator="\r\n", encoding="utf-8-sig")
    table.assign(choices=table.choices.map(json.dumps)).to_excel(tmp_path / "a.xlsx", startrow=1)
    table.to_parquet(tmp_path / "a.parquet")
    (tmp_path / "a.json").write_text(json.dumps(ROWS))
    write_lines(tmp_path / "a.jsonl", ROWS)
    for source in (table, *tmp_path.iterdir()):
        assert read_items(source) == ITEMS, source


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("item_id,scenario,question\na,s,x\n\na,s,y\n", "row 2 and .*row 4 both have the item_id 'a'"),
        ("item_id,scenario\na,s\nb,\n", "row 3 has no scenario"),
        ("item_id,scenario\na,quiz\nb,Quiz\n", "row 3 has 'Quiz', where an earlier item has 'quiz'"),
        ("item_id,question\na,x\n", "no 'scenario' column"),
        ("item_id,scenario,choices\na,s,['x' 'y']\n", "row 2: choices is .* JSON list"),
        ("item_id,scenario,choices\na,s,x or y\n", "row 2: choices is .* JSON list"),
        ("item_id,scenario\n", "holds no items"),
        (f"item_id,scenario,question\na,s,{'x' * 101}\n", "row 2 has 103 characters, and the limit is 100"),
    ],
)
def test_a_fault_is_reported_with_its_place(tmp_path, monkeypatch, text, message):
    monkeypatch.setitem(LIMITS, "characters", 100)
    (tmp_path / "items.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_items(tmp_path / "items.csv")


def test_a_long_question_fits_in_a_csv_cell(tmp_path):
    (tmp_path / "items.csv").write_text(f"item_id,scenario,question\na,s,{'x' * 10**6}\n")
    assert len(read_items(tmp_path / "items.csv")[0].fields["question"]) == 10**6


def test_the_spreadsheet_example_maps_its_columns():
    items = read_items(CONF / "items/spreadsheet.yaml")
    assert [item.item_id for item in items] == [
        f"support_desk_{name}" for name in ("billing_0000", "billing_0001", "access_0000")
    ]
    assert items[2].fields == {
        "question": "I forgot my password. What should I do?",
        "choices": ["Cancel the plan", "Buy a licence", "Reset it"],
        "answer": "C",
    }


@pytest.mark.parametrize("formula", ["Qestion", "[A, D]", "{{ D }}", "A.__class__", "Customer questions"])
def test_a_formula_that_fails_names_the_row_and_its_columns(formula):
    source = ItemSource(source=str(CONF / "items/spreadsheet.csv"), scenario="s", fields={"question": formula})
    with pytest.raises(InputError, match=r"row 2: the field 'question' cannot be made.*'Customer question'"):
        read_items(source)


def test_items_come_from_a_data_set(with_data_sets):
    (path,) = with_data_sets(CONF / "items/mmlu_pro.yaml")
    fields = {"question": "test 07", "choices": ["x", "y"], "answer": 1}
    assert read_items(path)[7] == Item("mmlu_pro_00007", "mmlu_pro", "law", fields)
    with pytest.raises(InputError, match=r"did not load.*dev"):
        read_items(read_item_sources(Path(path))[0].model_copy(update={"split": "dev"}))


def test_a_mistyped_file_name_is_not_looked_for_on_the_hub(with_data_sets):
    with pytest.raises(InputError, match=r"Cannot read missing\.csv"):
        read_items(ItemSource(source="missing.csv"))


def test_the_leaderboard_recipe_lines_answers_up_with_text(tmp_path, with_data_sets):
    items, fewshot = with_data_sets(*(CONF / f"open_llm_leaderboard/{name}.yaml" for name in ("items", "fewshot")))
    reference = read_reference(leaderboard(tmp_path / "lb.pickle"), items)
    protocols = assign_protocols(reference.items, examples=read_examples(fewshot))
    shots = {"arc_challenge": 25, "hellaswag": 10, "mmlu": 5, "truthfulqa": 0, "winogrande": 5, "gsm8k": 5}
    assert {name: protocol.shots for name, protocol in protocols.items()} == shots
    for item, score in zip(reference.items, reference.scores[0], strict=True):
        row = int((item.fields.get("question") or item.fields["ctx_a"]).split()[1])
        assert score == pytest.approx((row // 2 if item.scenario == "mmlu" else row) / 100)
        assert item.fields.get("answer", 1) == ("1,000" if item.scenario == "gsm8k" else 1)
    # lm-eval logs a data set's own rows, so they must hash as the items made of them do.
    hashes = {text_hash(item.fields) for item in reference.items}
    assert all(
        {text_hash(row(f"{split} 01")) for split in ("test", "validation")} & hashes for row in HUB_ROWS.values()
    )


@pytest.mark.parametrize("protocol", [2, 4, 5])
@pytest.mark.parametrize("order", "CF")
def test_the_pickle_is_read_in_each_protocol(tmp_path, protocol, order):
    path = leaderboard(tmp_path / "lb.pickle", protocol, order)
    table = read_responses(path, items=path).set_index("model")
    assert table.shape == (5, 180)
    assert (table.loc["m3", "gsm8k_0020"], table.loc["m0", "mmlu_law_0014"]) == (0.23, 0.14)


def test_a_pickle_runs_no_code(tmp_path):
    class Folder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    (tmp_path / "lb.pickle").write_bytes(pickle.dumps({"models": [Folder()]}))
    with pytest.raises(InputError, match=r"mkdir.*only arrays and plain containers"):
        read_responses(tmp_path / "lb.pickle")
    assert not (tmp_path / "made").exists()
