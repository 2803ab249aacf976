import json
from dataclasses import replace

import numpy as np
import pytest

from tests.readers.logs import TIME, inspect_log, inspect_sample, lm_eval_log, quiz, write_lines
from tinyops.errors import InputError
from tinyops.readers.files import ZipFile
from tinyops.readers.identity import text_hash
from tinyops.readers.items import read_items
from tinyops.readers.responses import read_responses, read_trials
from tinyops.records import Item

ZSTANDARD = 93


def scores(*sources, **options):
    return read_trials(*sources, **options).mean(axis=1).to_dict()


def documents(items):
    return [item.fields for item in items]


@pytest.mark.parametrize(
    ("path", "metric", "model", "count", "right"),
    [
        ("lm_eval_2024/samples_arc*", "acc", "meta-llama/llama-3-8b-instruct", 156, 82),
        ("lm_eval_2024/results*", "acc_norm", "meta-llama/llama-3-8b-instruct", 156, 87),
        ("lm_eval_2026", None, "RylanSchaeffer/mem_Qwen3-93M_minerva_math_rep_0_sbst_1.0000_epch_1_ot_1", 10, 0),
        ("helm", None, "openai/gpt2", 10, 1),
        ("inspect/data_arc_qwen.json", None, "ollama/qwen2.5:0.5b", 3, 1),
        ("inspect/*.eval", None, "openai/gpt-4o", 1, 0),
    ],
)
def test_real_logs_give_their_recorded_totals(shared, path, metric, model, count, right):
    table = read_responses(next((shared / "data/logs").glob(path)), metric=metric).set_index("model")
    assert (list(table.index), table.shape[1], table.sum(axis=1).item()) == ([model], count, right)


def test_real_logs_find_their_items_by_text(shared):
    path = next((shared / "data/logs/lm_eval_2024").glob("samples_mmlu*"))
    items = read_items(shared / "data/matrices/mmlu/items.jsonl")
    logged = [json.loads(line) for line in path.open()]
    said = [float(record["resps"][0][0].split()[0] == record["target"]) for record in logged]
    assert scores(path, items=items) == {f"mmlu_abstract_algebra_{n:04}": score for n, score in enumerate(said)}
    assert len(said) == 82
    by_id = {item.item_id: item for item in items}
    assert {by_id[item_id].subscenario for item_id in scores(shared / "data/logs/helm", items=items)} == {"philosophy"}
    with pytest.raises(InputError, match="has no samples"):
        read_responses(next((shared / "data/logs/inspect").glob("*no-samples.json")))


def test_text_decides_and_position_does_not(tmp_path):
    items = quiz(3)
    retyped = [{"question": f" QUIZ\u00a0{n}?\n", "choices": {"text": ["y", "x"]}} for n in (2, 0, 1)]
    log = lm_eval_log(tmp_path, retyped, acc=[1, "0.0", 0.5])
    hashed = [replace(item, fields={"text_hash": text_hash(item.fields)}) for item in items]
    assert scores(log, items=items) == scores(log, items=hashed) == {"quiz_2": 1, "quiz_0": 0, "quiz_1": 0.5}
    with pytest.raises(InputError, match=r"none of the 3 samples.*never by position"):
        scores(log, items=[Item(str(n), "quiz", "quiz") for n in range(3)])


def test_the_hash_that_saved_banks_hold_is_fixed():
    # printf 'why?' | sha256sum, and printf 'a\0b' | sha256sum
    assert text_hash({"question": "Why ?", "choices": ["B", "a"]}) == "f5b2b98bf44b6088-59b271ae"


@pytest.mark.parametrize(
    "document",
    [
        {"id": "quiz_0", "question": "Frage 0?", "choices": ["x", "y"]},
        {"question": "quiz 0?", "choices": ["x", "y", "z"]},
        {"original_problem": "quiz 0?", "problem": "quiz 77?"},
    ],
)
def test_a_changed_item_is_another_item(tmp_path, document):
    with pytest.raises(InputError, match="match none"):
        scores(lm_eval_log(tmp_path, [document], acc=[1]), items=quiz())


def test_an_id_serves_without_text_or_inside_a_whole_prompt(tmp_path):
    log = inspect_log(tmp_path / "log.json", [inspect_sample("quiz_1", "Answer this. quiz 1? Be brief.", "C")])
    assert scores(log, items=quiz()) == scores(log, items=[Item("quiz_1", "quiz", "quiz")]) == {"quiz_1": 1}


def test_copies_of_a_question_go_to_their_own_items(tmp_path):
    same = {"question": "Which?", "choices": ["x", "y"]}
    items = [Item(name, "mmlu", name[:3], same) for name in ("law1", "art1", "art2")]
    items.append(Item("art3", "mmlu", "art", same | {"choices": ["u", "v"]}))
    lm_eval_log(tmp_path, [items[3].fields, same, same], "mmlu_art", acc=[0.25, 1, 0])
    lm_eval_log(tmp_path, [same], "mmlu_law", acc=[0.5])
    assert scores(tmp_path, items=items) == {"art3": 0.25, "art1": 1, "art2": 0, "law1": 0.5}
    with pytest.raises(InputError, match="match none"):
        scores(lm_eval_log(tmp_path, [{"question": "Which?"}], "art", acc=[1]), items=items)


def test_a_folder_gives_a_row_per_model_and_says_what_it_leaves_out(tmp_path, caplog):
    items = quiz(40)
    lm_eval_log(tmp_path / "a", [*documents(items), {"question": "New?"}], model="a", acc=[1] * 41)
    lm_eval_log(tmp_path / "b", documents(items[::-1]), model="b", acc=[1] + [0] * 39)
    lm_eval_log(tmp_path / "b", documents([items[0], *quiz(30, "other")]), "other", model="b", acc=[1] * 31)
    table = read_responses(tmp_path, items=items).set_index("model")
    assert table.sum(axis=1).to_dict() == {"a": 40, "b": 1}
    assert table.loc["b", "quiz_39"] == 1
    assert "1 of 41 samples match no item" in caplog.text
    assert "line 41" in caplog.text
    assert "1 of the 31 samples" in caplog.text
    with pytest.raises(InputError, match=r"'a', 'b'\. Choose one with --model"):
        read_trials(tmp_path, items=items)


def test_without_items_the_same_text_gets_the_same_id(tmp_path):
    lm_eval_log(tmp_path / "a", documents(quiz(2)), model="a", acc=[1, 0])
    log = lm_eval_log(tmp_path / "b", documents(quiz(2)[::-1]), model="b", acc=[1, 0])
    table = read_responses(tmp_path).set_index("model")
    assert table.to_numpy().tolist() == [[1, 0], [0, 1]]
    assert scores(log, items=[Item(name, "all", "all") for name in table]) == table.loc["b"].to_dict()


def test_two_runs_that_disagree_are_both_named(tmp_path):
    lm_eval_log(tmp_path, documents(quiz(1)), acc=[1])
    lm_eval_log(tmp_path, documents(quiz(1)), time="2026-02-02T00-00-00.0", acc=[0])
    with pytest.raises(InputError, match=r"2026-01-21.* and .*2026-02-02.* different scores"):
        read_responses(tmp_path)


@pytest.mark.parametrize("names_filters", [True, False])
def test_several_filters_are_listed_and_chosen(tmp_path, names_filters):
    records = [
        {"doc_id": 0, "doc": {"question": "quiz 0?"}, "exact_match": score}
        | ({"filter": name} if names_filters else {})
        for name, score in (("strict", 0), ("flexible", 1))
    ]
    log = write_lines(tmp_path / f"samples_quiz_{TIME}.jsonl", records)
    reported = {"quiz": {"alias": "quiz", "exact_match,strict": 0, "exact_match,flexible": 1}}
    (tmp_path / f"results_{TIME}.json").write_text(json.dumps({"results": reported}))
    for metric in (None, "exact_match", "exact"):
        with pytest.raises(InputError, match="'exact_match,strict', 'exact_match,flexible'"):
            scores(log, metric=metric)
    assert scores(log, items=quiz(), metric="flexible") == {"quiz_0": 1}
    assert scores(log, items=quiz(), metric="exact_match,strict") == {"quiz_0": 0}


@pytest.mark.parametrize(
    ("metrics", "wanted", "message"),
    [
        ({"perplexity": [-3.5]}, None, "line 1: 'perplexity' is '-3.5'"),
        ({"bleu": [["a", "b"]]}, None, "no metric with a score"),
        ({"acc": [1]}, "acc_norm", "No log has the metric 'acc_norm'. Choose one of: 'acc'"),
        ({"acc": [None]}, None, "no scores"),
    ],
)
def test_a_metric_must_be_a_score(tmp_path, metrics, wanted, message):
    with pytest.raises(InputError, match=message):
        scores(lm_eval_log(tmp_path, documents(quiz(1)), **metrics), metric=wanted)


def test_inspect_epochs_are_trials_in_both_of_its_formats(tmp_path):
    messages = [{"role": "system", "content": "Hi"}, {"role": "user", "content": [{"text": "attachment://f0"}]}]
    samples = [inspect_sample(1, "quiz 3?", value, epoch) for epoch, value in enumerate("CIP", start=1)]
    samples += [
        inspect_sample(2, messages, value, epoch) | {"attachments": {"f0": "quiz 0?"}}
        for epoch, value in enumerate(("N", None, "C"), start=1)
    ]
    with ZipFile(tmp_path / "log.eval", "w", ZSTANDARD) as archive:
        archive.writestr("_journal/start.json", json.dumps({"eval": {"task": "quiz", "model": "m"}}))
        for sample in samples:
            archive.writestr(f"samples/{sample['id']}_epoch_{sample['epoch']}.json", json.dumps(sample))
    for log in (tmp_path / "log.eval", inspect_log(tmp_path / "log.json", samples)):
        trials = read_trials(log, items=quiz()).loc[["quiz_3", "quiz_0"]]
        np.testing.assert_equal(trials.to_numpy(), [[1, 0, 0.5], [0, np.nan, 1]])


def test_helm_leaves_out_bookkeeping_and_perturbed_copies(tmp_path):
    def stats(score, **more):
        names = [{"name": "num_bytes"}, {"name": "exact_match"}, {"name": "exact_match", "perturbation": {"name": "t"}}]
        listed = [{"name": name, "mean": mean} for name, mean in zip(names, (9, score, 0.5), strict=True)]
        return {"instance_id": "id0", "train_trial_index": 0, "stats": listed} | more

    instance = {"id": "id0", "input": {"text": "quiz 4?"}, "references": [{"output": {"text": "x"}}]}
    adapter = {"method": "generation", "model": "m", "max_train_instances": 5}
    files = {
        "run_spec": {"name": "quiz:model=m", "scenario_spec": {"args": {}}},
        "scenario_state": {"adapter_spec": adapter, "request_states": [{"instance": instance}]},
        "per_instance_stats": [stats(1), stats(0, perturbation={"name": "t"}), stats(0, train_trial_index=1)],
    }
    for name, content in files.items():
        (tmp_path / f"{name}.json").write_text(json.dumps(content))
    assert read_trials(tmp_path, items=quiz()).T.to_dict("list") == {"quiz_4": [1, 0]}


def test_a_results_file_named_by_the_output_path_is_found_from_every_side(tmp_path):
    for step, time in ((5, TIME), (50, "2026-02-02T00-00-00.0")):
        samples = lm_eval_log(tmp_path, documents(quiz(1)), model=f"step-{step}", time=time, acc=[step / 50])
        (tmp_path / f"results_{time}.json").rename(results := tmp_path / f"step{step}_{time}.json")
        for path in (samples, results, tmp_path / f"step{step}.json"):
            assert read_responses(path).to_numpy().tolist() == [[f"step-{step}", step / 50]]
    assert read_responses(tmp_path).model.tolist() == ["step-5", "step-50"]
    assert scores(tmp_path / "step5.json", items=quiz()) == {"quiz_0": 0.1}
    samples.unlink()
    with pytest.raises(InputError, match="--log_samples"):
        read_responses(tmp_path / "step50.json")


def test_a_table_with_a_time_in_its_name_is_no_results_file(tmp_path):
    (table := tmp_path / f"scores_{TIME}.json").write_text('{"q1": 1}')
    assert scores(table) == {"q1": 1}


def test_a_folder_without_samples_says_how_to_get_them(tmp_path):
    lm_eval_log(tmp_path, [], acc=[]).unlink()
    for path in (tmp_path, tmp_path / f"results_{TIME}.json"):
        with pytest.raises(InputError, match="--log_samples"):
            read_responses(path)
