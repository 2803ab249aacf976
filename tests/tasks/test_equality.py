"""With exact prompts and every item, a task's score is the one that lm-eval gives with its own `hf` model."""

from concurrent.futures import ThreadPoolExecutor

import lm_eval
import numpy as np
import pytest
from lm_eval.models.huggingface import HFLM
from lm_eval.tasks import TaskManager

from tests.models import plain_greedy, tiny_model, tiny_tokenizer
from tests.tasks.local import BUILT_IN, write_task
from tinyops.answering.asker import Asker
from tinyops.answering.grading import Grading
from tinyops.answering.loading import CheckpointAnswerer
from tinyops.checkpoints.locate import open_checkpoint
from tinyops.results import Design
from tinyops.settings import load_settings
from tinyops.tasks.choice import TaskChoice
from tinyops.workflows.banks.prepare import BankOptions
from tinyops.workflows.evaluate.summarise import step_of
from tinyops.workflows.services import Services


class Both:
    """This is a `Model` that runs in this process, beside lm-eval's for the same checkpoint."""

    def __init__(self, model):
        self.settings = load_settings(engine="transformers", dtype="float32", cache=False)
        self._answerer = CheckpointAnswerer(self.settings)
        self.origin, _ = self._answerer.open(open_checkpoint(model, self.settings))
        self._theirs = HFLM(model, dtype="float32", device="cpu", batch_size=16)

    def answer(self, prompts, deliver):
        for answers in self._answerer.stream(prompts):
            deliver(answers)

    def ours(self, path, metric=None, **options):
        choice = BankOptions(task=TaskChoice.of(path, metric, exact_prompts=True), **options)
        prepared = choice.open(Services(self.settings))
        asker = Asker(self, prepared.prompt_for, Grading(self.settings), print)
        with ThreadPoolExecutor(1) as thread:  # as every evaluation does
            thread.submit(asker.ask, [item.item_id for item in reversed(prepared.bank.items)]).result()
        return step_of(prepared.bank, asker.answers, Design()).alone.mean.score, asker.answers

    def theirs(self, path, shots=None, chat=False):
        manager = TaskManager(include_path=path.parent, include_defaults=False)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("lm_eval.evaluator.add_env_info", lambda _: None)  # which takes seconds
            options = {"num_fewshot": shots, "apply_chat_template": chat, "bootstrap_iters": 0}
            return lm_eval.simple_evaluate(self._theirs, tasks=[path.stem], task_manager=manager, **options)

    def check(self, path, metric, key, **options):
        """Assert that every reply, every item's score and the whole score agree, and return that score."""
        (score, answers), theirs = self.ours(path, metric, **options), self.theirs(path, **options)
        name, _, filter_name = key.partition(",")
        samples = {
            f"{task}/{sample['doc_id']}": sample
            for task, own in theirs["samples"].items()
            for sample in own
            if sample["filter"] == filter_name
        }
        assert samples.keys() == {answer.item_id for answer in answers}
        for answer in answers:
            sample = samples[answer.item_id]
            if answer.log_likelihoods:
                expected = [replies[0][0] for replies in sample["resps"]]
                np.testing.assert_allclose(answer.log_likelihoods, expected, atol=1e-3)
            else:
                assert (answer.prompt, answer.output) == (sample["arguments"][0][0], sample["resps"][0][0])
            assert answer.score == pytest.approx(float(sample[name]), abs=1e-4)
        assert score == pytest.approx(theirs["results"][path.stem][key], abs=1e-6)
        return score


@pytest.fixture(scope="module")
def both(model):
    return Both(model)


@pytest.mark.parametrize(
    ("name", "metric", "key", "options"),
    [
        ("choice", "acc_norm", "acc_norm,none", {}),
        ("choice", "acc_norm", "acc_norm,none", {"chat": True, "shots": 2}),
        ("small", None, "acc,none", {"chat": True}),
        ("information", None, "acc_mutual_info,none", {}),
        ("cloze", None, "acc,none", {}),
        ("cloze", None, "acc,none", {"chat": True}),
        ("sums", "vowel", "exact_match,vowel", {}),
        ("rules", None, "prompt_level_strict_acc,none", {"chat": True}),
        ("even", None, "acc,none", {}),
        ("sized", None, "acc_norm,none", {}),
        ("functions", None, "letters,none", {}),
    ],
)
def test_the_score_is_lm_evals(both, files, name, metric, key, options):
    assert 0 < both.check(files[name], metric, key, **options) < 1


def test_a_last_word_is_right_only_if_greedy_decoding_gives_it(both, tmp_path):
    tokenizer, model, documents = tiny_tokenizer(True), tiny_model(), []
    for number in range(12):
        start = f"The sum is {number}"
        greedy = tokenizer.decode(plain_greedy(model, tokenizer(start).input_ids, 1 + number % 2))
        documents.append({"start": start, "end": greedy if number % 3 else greedy + " red"})
    texts = {"doc_to_text": "start", "doc_to_target": "end", "include": str(BUILT_IN / "lambada/lambada_openai.yaml")}
    assert 0 < both.check(write_task(tmp_path, "last_word", documents, **texts), None, "acc,none") < 1


def test_repeats_are_separate_samples_that_reach_the_filter(both, tmp_path):
    (tmp_path / "votes.py").write_text("def distinct(doc, results):\n    return {'share': len(set(results[0])) / 5}")
    path = write_task(
        tmp_path,
        "votes",
        [{"question": "Say a word."}],
        doc_to_text="question",
        doc_to_target="question",
        repeats=4,
        generation_kwargs={"until": [], "max_gen_toks": 8, "do_sample": True, "temperature": 2},
        filter_list=[{"name": "three", "filter": [{"function": "take_first_k", "k": 3}]}],
        metric_list=[{"metric": "share", "aggregation": "mean", "higher_is_better": True}],
        extra="process_results: !function votes.distinct",
    )
    score, (answer,) = both.ours(path)
    assert score == 3 / 5
    assert len({answer.output, *answer.further_outputs}) == 4
    assert both.ours(path)[1] == [answer]
