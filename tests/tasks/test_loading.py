"""Tasks become items and protocols, with no model."""

import subprocess
import sys

import numpy as np
import pytest

import tinyops
from tests.tasks.local import questions, write_choice, write_group, write_task
from tinyops.errors import GradingError, InputError
from tinyops.procedures.measure.choices import choices_of
from tinyops.protocols.prompts import Prompter
from tinyops.tasks.choice import TaskChoice
from tinyops.tasks.process import HarnessProcess, harness

WRITING = {"doc_to_text": "question", "doc_to_target": "question", "generation_kwargs": {"until": ["\n"]}}


def prompts_of(bank):
    return [Prompter(bank.protocols[item.scenario])(item) for item in bank.items]


def scored_by(folder, code, *metrics):
    (folder / "own.py").write_text(f"def score(doc, results):\n    {code}\n")
    listed = [{"aggregation": "mean", "higher_is_better": True} | one for one in metrics]
    return write_task(
        folder, "own", questions(3), extra="process_results: !function own.score", metric_list=listed, **WRITING
    )


def test_all_items_share_one_set_of_shots_unless_prompts_are_exact(files):
    fixed, exact = (prompts_of(tinyops.new_bank(task=files["choice"], exact_prompts=one)) for one in (False, True))
    assert {prompt.preamble for prompt in fixed} == {exact[0].preamble}
    assert len({prompt.preamble for prompt in exact}) > 8
    assert fixed[0].preamble.count("Answer: ") == 3
    assert fixed[5].question == "Question: What is the sum of 5 and 5?\nAnswer:"


def test_an_item_is_never_one_of_its_own_fixed_shots(files):
    prompts = prompts_of(tinyops.new_bank(task=files["small"], shots=3))
    assert [prompt.preamble.count("Question:") for prompt in prompts] == [3] * 5
    assert not any(prompt.item.fields["question"] in prompt.preamble for prompt in prompts)


def test_a_groups_tasks_keep_their_own_shots_unless_a_number_is_given(files):
    def counts(**options):
        prompts = prompts_of(tinyops.new_bank(task=files["even"], **options))
        return {prompt.item.subscenario: prompt.preamble.count("Question:") for prompt in prompts}

    assert (counts(), counts(shots=2)) == ({"choice": 3, "small": 1}, {"choice": 2, "small": 2})
    with pytest.raises(InputError, match="has 9 solved examples"):
        counts(shots=10)


def test_a_task_that_sets_no_shots_gets_none(files, caplog):
    assert tinyops.new_bank(task=files["rules"], shots=2).protocols["rules"].shots == 0
    assert "rules sets num_fewshot to 0" in caplog.text


def test_a_group_without_a_shared_score_is_a_scenario_for_each_member(files):
    mixed = write_group(files["even"].parent, "mixed", ["even", "sums"], {"metric": "acc"}, {"metric": "exact_match"})
    bank = tinyops.new_bank(task=mixed)
    assert {name: one.task.metric for name, one in bank.protocols.items()} == {
        "even": "acc",
        "sums": "exact_match,whole",
    }
    assert bank.weighted_by_subscenario == ("even",)
    assert set(tinyops.new_bank(task=mixed, metric="acc").subscenarios["mixed"][0]) == {"choice", "small"}


def test_statistics_get_the_right_choices_from_the_tasks_own_scores(files, tmp_path):
    bank = tinyops.new_bank(task=files["choice"], metric="acc_norm")
    choices = choices_of(bank, "choice", np.arange(12))
    assert choices.right.argmax(axis=1).tolist() == [one["answer"] for one in questions(12)]
    assert choices.divisors[1].tolist() == [3, 5, 14, 2]
    assert tinyops.new_bank(task=files["cloze"]).fits["cloze"].chance == 0.5
    several = write_choice(tmp_path, "several", [one | {"answer": [0, 2]} for one in questions(2)])
    assert choices_of(tinyops.new_bank(task=several), "several", np.arange(2)) is None


@pytest.mark.parametrize(
    ("name", "options", "said"),
    [
        ("rules", {"metric": "inst_level_loose_acc"}, r"'inst_level_loose_acc' .* no mean .* 'prompt_level_loose_acc'"),
        ("functions", {"metric": "length"}, r"'length' .* no mean .* one of: 'letters'\."),
        ("choice", {"metric": "f2"}, r"No task has the metric or filter 'f2'.* 'acc', 'acc_norm'"),
        ("choice", {"protocol": "gsm8k"}, "Leave out --protocol"),
        ("choice", {"shots": -1}, "number of shots"),
    ],
)
def test_bad_options_are_refused(files, name, options, said):
    with pytest.raises(InputError, match=said):
        tinyops.new_bank(task=files[name], **options)


@pytest.mark.parametrize(
    ("config", "said"),
    [
        ({"output_type": "loglikelihood_rolling"}, "no usable metric: 'word_perplexity' is no mean"),
        ({"metric_list": [{"metric": "bleu"}]}, "no usable metric: 'bleu' is no mean"),
        ({"metric_list": [{"metric": "exact_match", "higher_is_better": False}]}, "is better when lower"),
        ({"doc_to_text": "{{missing}}"}, "could not load .* 'missing' is undefined"),
        ({"dataset_kwargs": {"data_files": "none.jsonl"}}, "none.jsonl.* Check its dataset_path"),
        ({"extra": "process_docs: !function absent.clean"}, "absent.* Install what the task imports"),
        ({"extra": "task: [a, b]"}, "names no task or group"),
        ({"unsafe_code": True}, "runs code that the model writes. Give --confirm-run-unsafe-code"),
    ],
)
def test_a_task_that_cannot_be_used_says_why(tmp_path, config, said):
    with pytest.raises(InputError, match=said):
        tinyops.new_bank(task=write_task(tmp_path, "faulty", questions(2), **WRITING | config))


def test_a_models_code_is_run_only_after_consent(tmp_path):
    path = scored_by(tmp_path, f"open({str(tmp_path / 'ran')!r}, 'w'); return {{'ok': 1}}", {"metric": "ok"})
    path.write_text(path.read_text() + "\nunsafe_code: true")
    with pytest.raises(InputError, match="--confirm-run-unsafe-code"):
        tinyops.new_bank(task=path)
    assert not (tmp_path / "ran").exists()
    assert tinyops.new_bank(task=path, confirm_run_unsafe_code=True).scenarios == ("own",)


def test_a_score_out_of_range_is_refused_and_an_error_leaves_its_item_unanswered(tmp_path):
    bank = tinyops.new_bank(task=scored_by(tmp_path, "return {'n': int(results[0])}", {"metric": "n"}))
    task, item = bank.protocols["own"].task.loaded(), bank.items[0]
    right, failed = task.scores("n", [(item, [["1"]]), (item, [["a secret"]])])
    assert (right.score, failed.failure) == (1, "the task 'own' raised ValueError in line 2 of own.py")
    with pytest.raises(InputError, match="'n' of 'own' is no mean"):
        task.scores("n", [(item, [["7"]])])


def test_the_version_follows_code_and_documents_but_not_their_place(tmp_path):
    def digest(name, code):
        (tmp_path / name).mkdir()
        return tinyops.new_bank(task=scored_by(tmp_path / name, code, {"metric": "n"})).protocols["own"].digest

    assert digest("a", "return {'n': 1}") == digest("b", "return {'n': 1}  # a note") != digest("c", "return {'n': 0}")


def test_a_name_is_found_among_lm_evals_own_tasks(files, tmp_path):
    local = {"dataset_path": "json", "dataset_name": None, "training_split": None, "validation_split": "train"}
    data = {"dataset_kwargs": {"data_files": str(files["cloze"].with_name("cloze_test.jsonl"))}}
    bank = tinyops.new_bank(task=write_group(tmp_path, "suite", [{"task": "winogrande"} | local | data]))
    assert prompts_of(bank)[0].options[1][1:3] == ("At 0, the air", "has the most rings.")
    with pytest.raises(InputError, match=r"no task 'winogrand'\. Did you mean 'winogrande'"):
        tinyops.new_bank(task="winogrand")


def test_options_go_to_a_watcher_as_flags(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = TaskChoice.of(["mmlu, gsm8k", "own.yaml", "mmlu"], "acc", exact_prompts=True).flags()
    assert flags == ["--task=mmlu", "--task=gsm8k", f"--task={tmp_path}/own.yaml", "--metric=acc", "--exact-prompts"]


def test_without_lm_eval_the_error_names_the_extra(monkeypatch):
    monkeypatch.setattr("tinyops.extras.find_spec", lambda _: None)
    with pytest.raises(ImportError, match=r"pip install 'tinyops\[lm-eval\]'"):
        HarnessProcess()("load")


@pytest.mark.servers
def test_a_process_that_a_task_ends_is_replaced(tmp_path):
    code = "import os; return {'n': os._exit(3) if results[0] == 'exit' else 1}"
    bank = tinyops.new_bank(task=(path := scored_by(tmp_path, code, {"metric": "n"})))
    task, item = bank.protocols["own"].task.loaded(), bank.items[0]
    with pytest.raises(GradingError, match="ended with status 3"):
        task.scores("n", [(item, [["exit"]])])
    assert task.scores("n", [(item, [["stay"]])])[0].score == 1
    harness.close()
    path.write_text(path.read_text() + "\ndescription: Another.")
    with pytest.raises(InputError, match="has changed since it was loaded"):
        task.scores("n", [(item, [["stay"]])])


@pytest.mark.servers
def test_the_caller_never_imports_lm_eval_and_a_task_prints_nothing_into_its_output(files):
    code = f"import sys, tinyops; tinyops.new_bank(task={str(files['functions'])!r}); print('lm_eval' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
