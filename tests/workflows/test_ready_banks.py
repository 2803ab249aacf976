"""The built-in banks, and the text that they take on."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tinyops
from tests import banks
from tests.banks import ANCHORS, tiny_items
from tests.models import save_tiny
from tinyops.bank.combine import combine_banks
from tinyops.demo.items import PROTOCOLS, starter_items, training_items
from tinyops.errors import BankError
from tinyops.procedures.drift.signals import read_signals
from tinyops.procedures.simulate import simulate_references
from tinyops.readers.identity import text_hash
from tinyops.workflows.banks.item_text import with_text
from tinyops.workflows.banks.prepare import BankOptions
from tinyops.workflows.banks.resolve import BUILT_IN, register_bank, resolve_bank
from tinyops.workflows.banks.text_cache import TextCache

CALIBRATED = {"arc_challenge": 1172, "gsm8k": 1319, "mmlu_pro": 12032}
CALIBRATED |= {"math500": 500, "ifeval": 541, "bbh": 5761, "musr": 756, "math_hard": 894}
PUBLIC = CALIBRATED | {"mmlu": 14042, "hellaswag": 10042, "winogrande": 1267, "truthfulqa": 817}


def test_ready_banks_are_small_and_hold_no_text():
    assert sum(file.stat().st_size for folder in BUILT_IN.values() for file in folder.iterdir()) < 15e6
    for name, size in PUBLIC.items():
        bank = tinyops.load_bank(name)
        assert [set(item.fields) for item in bank.items] == [{"text_hash"}] * size
        assert bank.protocols == {name: tinyops.load_protocol("hellaswag_cleaned" if name == "hellaswag" else name)}
        assert "credit" in bank.about
        assert ("protocol_match" in bank.about) == bank.is_calibrated(name) == (name in CALIBRATED)


def test_the_list_says_what_each_built_in_bank_can_do(cli):
    listed = {one["scenario"]: one for one in json.loads(cli("bank", "list", "--json").stdout)["built_in_scenarios"]}
    assert {name: listed[name]["items"] for name in PUBLIC} == PUBLIC
    assert 0 < listed["bbh"]["error"] < listed["bbh"]["random_error"]
    assert (listed["ifeval"]["models"], listed["ifeval"]["chat_protocol"]) == (429, "ifeval_chat")
    assert (listed["mmlu"]["models"], listed["mmlu"]["error"], listed["mmlu"]["chat_protocol"]) == (0, None, "mmlu")


def test_banks_combine():
    result = tinyops.measure(tinyops.load_bank("arc_challenge+gsm8k"), lambda ids: [item < "g" for item in ids])
    assert result["arc_challenge"].score > 0.9 > 0.1 > result["gsm8k"].score


def test_the_starter_bank_holds_the_generators_items_and_none_that_is_trained_on():
    bank, stream = tinyops.load_bank("starter"), training_items(PROTOCOLS, seed=0)
    assert (list(bank.items), bank.protocols) == (starter_items(), PROTOCOLS)
    assert len(bank.models) >= 40
    assert {item.fields["question"] for item in bank.items}.isdisjoint(
        next(stream).fields["question"] for _ in range(3000)
    )


@pytest.fixture
def bare(tiny_bank):
    whole = tinyops.load_bank(tiny_bank)
    return replace(whole, items=tuple(replace(one, fields={"text_hash": text_hash(one.fields)}) for one in whole.items))


def test_text_is_matched_by_its_hash_and_another_benchmark_is_refused(services, tiny_bank, bare):
    renamed = tiny_items().sample(frac=1, random_state=0).assign(item_id=list(tiny_items().item_id))
    assert BankOptions(bare, renamed).open(services).bank.digest == tinyops.load_bank(tiny_bank).digest
    with pytest.raises(BankError, match=r"lacks 5 of .* 'c7'"):
        BankOptions(bare, tiny_items().replace("7\\?", "seven?", regex=True)).open(services)


def test_a_later_edition_is_asked_as_it_is_and_said_to_differ_once(make_services, bare, tmp_path, caplog):
    services, items = make_services(cache_dir=tmp_path), tiny_items().replace("Which is 7?", "Which is seven?")
    items.loc[items.item_id == "c9", ["item_id", "question"]] = "c99", "Which is new?"
    first, second = (BankOptions(bare, given).open(services) for given in (items, None))
    assert BankOptions(bare, items).open(services).bank.digest == first.bank.digest == second.bank.digest
    assert caplog.text.count("The table differs from the bank's: 1 items are revised, 1 added and 1 removed") == 1
    bank = first.bank
    assert sorted(item.fields["question"] for item in bank.items) == sorted(items.question)
    assert "Which is seven?" in first.prompt_for("c7").question

    before, after = (one.staged["colours"].population for one in (bare, bank))
    for item in ("c8", "c10", "c47"):
        assert (after.logits[:, bank.column_of[item]] == before.logits[:, bare.column_of[item]]).all()
    assert before.loadings[7].any()
    assert not after.loadings[7].any()
    assert (after.logits[:, 7] == after.logits[:, -1]).all()
    right = {item.item_id: float(len(item.fields["question"]) > 12) for item in bank.items}
    for method in (bank, replace(bank, other_protocol=bank.scenarios)):
        assert tinyops.measure(method, lambda ids: list(map(right.get, ids)), audit=3)["colours"].asked >= ANCHORS
    assert tinyops.estimate(bank, right)["colours"].score == pytest.approx(2 / 48)


def test_local_copies_are_needed_once(make_services, bare, tmp_path):
    services = make_services(cache_dir=tmp_path)
    bank = replace(bare, protocols={name: one.model_copy(update={"shots": 1}) for name, one in bare.protocols.items()})
    shots = [tiny_items().assign(question=start + tiny_items().question) for start in ("First: ", "Second: ")]
    first = BankOptions(bank, tiny_items(), fewshot=shots[0]).open(services)
    assert "Second: " in BankOptions(bank, fewshot=shots[1]).open(services).prompt_for("c0").shots[0][0]
    BankOptions(bank, tiny_items().replace("Which is 7?", "Seven?"), fewshot=shots[1]).open(services)
    assert BankOptions(bank).open(services).bank.digest == first.bank.digest

    private, elsewhere = replace(bank, about={"private": True}), make_services(cache_dir=tmp_path / "other")
    BankOptions(private, tiny_items(), fewshot=shots[0]).open(elsewhere)
    assert not (tmp_path / "other").exists()


def test_mmlu_pro_with_revised_items_is_estimated_as_well_as_before(make_services, shared, tmp_path):
    folder = shared / "data/matrices/mmlu_pro"
    items = pd.concat(pd.read_json(file, lines=True) for file in sorted(folder.glob("items*.jsonl")))
    items.loc[items.item_id.isin(items.item_id[::1000]), "question"] += " Choose one."
    old = tinyops.load_bank("mmlu_pro")
    new = with_text(old, items[3:], TextCache(old, make_services(cache_dir=tmp_path).settings))
    assert (len(new.items), len(new.about["unknown"])) == (len(items) - 3, 12)
    responses = pd.read_parquet(folder / "responses.parquet")[list(new.column_of)]
    row = responses.loc[responses.count(axis=1).idxmax()].fillna(0)
    found = tinyops.measure(new, lambda ids: row[ids].tolist()).mean
    assert found.low < row[list(new.column_of)].mean() < found.high < found.low + 0.16


def as_on_the_hub(name, row):
    """In the columns of the benchmark's own data set."""
    if name == "gsm8k":
        return {"question": row["question"], "answer": row["solution"]}
    if name == "arc_challenge":
        labels = list("ABCDE")[: len(row["choices"])]
        return {
            "question": row["question"],
            "choices": {"text": row["choices"], "label": labels},
            "answerKey": labels[row["answer"]],
        }
    return {
        "question_id": int(row["item_id"][-5:]),
        "question": row["question"],
        "options": row["choices"],
        "answer": "ABCDEFGHIJ"[row["answer"]],
        "answer_index": row["answer"],
        "cot_content": "A: Let's think step by step. The answer is (A).",
        "category": row["subscenario"],
    }


@pytest.mark.parametrize(
    ("name", "matrix", "data_set", "config"),
    [
        ("arc_challenge", "arc", "allenai/ai2_arc", "ARC-Challenge"),
        ("gsm8k", "gsm8k", "openai/gsm8k", "main"),
        ("mmlu_pro", "mmlu_pro", "TIGER-Lab/MMLU-Pro", "default"),
    ],
)
def test_text_and_shots_come_from_the_data_set_once(
    make_services, shared, tmp_path, monkeypatch, name, matrix, data_set, config
):
    """`datasets` takes a folder of the data set's name for the hub's."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "datasets")
    files = sorted((shared / "data/matrices" / matrix).glob("*.jsonl"))
    *examples, items = ([json.loads(line) for line in file.open()] for file in files)
    examples = examples[0] if examples else [row | {"question": f"Once more: {row['question']}"} for row in items[::20]]
    (folder := Path(data_set)).mkdir(parents=True)
    for split, rows in {"test": items, "validation" if name == "mmlu_pro" else "train": examples}.items():
        pd.DataFrame(as_on_the_hub(name, row) for row in rows).to_parquet(folder / f"{split}.parquet")
    listed = [{"split": path.stem, "path": path.name} for path in folder.iterdir()]
    (folder / "README.md").write_text(
        f"---\nconfigs: {json.dumps([{'config_name': config, 'data_files': listed}])}\n---\n"
    )

    services = make_services(cache_dir=tmp_path / "cache")
    prepared = BankOptions(name).open(services)
    assert prepared.bank.other_protocol == ()
    assert [item.fields["answer"] for item in prepared.bank.items] == [row["answer"] for row in items]
    assert len(prepared.prompt_for(items[0]["item_id"]).shots) == prepared.bank.protocols[name].shots
    folder.rename("gone")
    assert BankOptions(name, shots=1).open(services).bank.other_protocol == (name,)


def test_a_ready_bank_is_asked_from_a_local_copy(cli, shared, tmp_path):
    items = shared / "data/matrices/arc/items.jsonl"
    outcome = cli("eval", save_tiny(tmp_path), "--bank", "arc_challenge", "--items", items, "--shots", 0, "--json")
    found = json.loads(outcome.stdout)[0]["scenarios"]["arc_challenge"]
    assert found["low"] < 0.25 < found["high"]
    assert "other_protocol" in found["flags"]


@pytest.mark.parametrize("rank", [0.2, 0.99])
def test_picked_items_that_are_graded_another_way_do_not_pass_for_a_random_sample(rank):
    bank = tinyops.load_bank("gsm8k")
    rows = simulate_references(bank, 0)[list(bank.column_of)]
    row = rows.loc[rows.mean(axis=1).sort_values().index[int(rank * len(rows))]]
    first = tinyops.measure(bank, lambda ids: row[ids].tolist())
    again = tinyops.estimate(bank.under({"gsm8k": tinyops.load_protocol("gsm8k_chat")}), first.answers).mean
    assert "other_protocol" in again.flags
    assert again.score == pytest.approx(first.mean.score, abs=0.025)
    assert again.low <= row.mean() <= again.high


def test_combined_banks_keep_their_retired_items():
    leaked = replace(tinyops.load_bank("gsm8k"), about={"retired": ["gsm8k_0007"]})
    assert combine_banks([leaked, tinyops.load_bank("starter")]).retired.nonzero()[0].tolist() == [7]


def test_a_teams_registered_bank_keeps_a_name_that_is_built_in_too(make_services, tmp_path):
    services = make_services(tracking_uri=f"sqlite:///{tmp_path}/own.db")
    _, began = resolve_bank(services, "winogrande")
    register_bank(services, tinyops.load_bank("starter"), "winogrande")
    assert str(resolve_bank(services, "winogrande+musr")[1]) == "winogrande/1+musr"
    assert resolve_bank(services, "winogrande", began)[1] == resolve_bank(services, began)[1] == began


def test_a_bank_without_reference_models_is_calibrated_by_its_name(cli, tmp_path):
    tinyops.new_bank(tiny_items(), banks.PROTOCOLS).save(tmp_path / "plain")
    scores = np.random.default_rng(0).integers(2, size=(5, len(ids := tiny_items().item_id)))
    pd.DataFrame(scores, columns=ids).assign(model=list("abcde")).to_csv(table := tmp_path / "scores.csv", index=False)
    assert cli("bank", "fit", table, "--bank", tmp_path / "plain", "--out", tmp_path / "fitted").exit_code == 0
    plain, fitted = (tinyops.load_bank(tmp_path / name) for name in ("plain", "fitted"))
    assert (fitted.items, fitted.protocols, len(fitted.models)) == (plain.items, plain.protocols, 5)


def test_drift_reads_one_banks_part_of_a_combined_result_under_another_protocol():
    both = tinyops.load_bank("gsm8k+math500")
    result = tinyops.measure(replace(both, other_protocol=both.scenarios), lambda ids: [0.5] * len(ids), audit=5)
    assert list(read_signals(tinyops.load_bank("gsm8k"), result)) == ["gsm8k"]


def test_another_number_of_anchors_holds_for_the_rest_of_a_run(services, run_id):
    first = BankOptions("starter", anchors=30).open(services)
    services.store.client.log_param(run_id, "tinyops.bank", json.dumps(first.identity.to_dict()))
    assert first.bank.anchors == BankOptions("starter").open(services, services.run_log(run_id)).bank.anchors == 30
