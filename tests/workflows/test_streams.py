"""Where outputs are long, each workflow waits for its model as seldom as it can."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import tinyops
from tests.banks import ANCHORS, PROTOCOLS, fit_tiny_bank, tiny_items
from tests.endpoints import saying, serving
from tests.models import save_tiny, tiny_model, tiny_tokenizer
from tests.processes import wait_until
from tests.protocols.outputs import generating
from tests.replay import Coins, Row, plain_bank
from tests.workflows.test_evaluate import evaluated
from tinyops.answering.answerer import Answerer
from tinyops.answering.asker import Asker
from tinyops.answering.encoder import Encoder
from tinyops.answering.grading import Grading
from tinyops.engines.transformers_engine import InMemoryEngine
from tinyops.procedures.compare.best import Stopping, find_best
from tinyops.procedures.measure.sampling import FreshTrials
from tinyops.procedures.prompts.race import race
from tinyops.protocols.prompts import Prompter
from tinyops.protocols.protocol import Protocol
from tinyops.records import Answer, Item, Origin
from tinyops.settings import load_settings
from tinyops.workflows.banks.prepare import BankOptions
from tinyops.workflows.evaluate.score import Effort, Scoring
from tinyops.workflows.evaluate.transcript import Place


def writing(tokens, **scoring):
    return Protocol(
        name="sums", prompt="{{ question }} =", scoring={"kind": "generation", "max_tokens": tokens} | scoring
    )


class Tiny:
    """A tiny model in this process, which notes the prompts of each call."""

    origin = Origin("tiny", "tiny", "transformers", "float32")

    def __init__(self):
        engine = InMemoryEngine(model := tiny_model(), tiny_tokenizer())
        self.answerer = Answerer(engine, Encoder(tiny_tokenizer(), model.config, 1024, None), self.origin)
        self.work, self.calls = engine.work, []

    def answer(self, prompts, deliver):
        self.calls.append(prompts)
        for answers in self.answerer.stream(prompts):
            deliver(answers)


@pytest.mark.parametrize(("effort", "is_alone"), [(Effort(), False), (Effort(full=True, samples=3), True)])
def test_long_outputs_are_asked_in_the_first_round_and_choices_as_ever(make_services, run_id, effort, is_alone):
    bank = fit_tiny_bank(protocol=PROTOCOLS | {"sums": writing(8, temperature=1)})
    bank = replace(bank, fits={name: fit.model_copy(update={"beats_random": True}) for name, fit in bank.fits.items()})

    def collect(long_output):
        services, model = make_services(long_output=long_output, audit=4, baseline_items=0), Tiny()
        scoring = Scoring(services, BankOptions(bank).open(services), effort)
        transcript = scoring.collect_answers(model, Place(run_id, 0, is_alone=is_alone), lambda _: None)
        writes = [any(prompt.item.scenario == "sums" for prompt in call) for call in model.calls]
        return transcript, writes, Counter(answer.scenario for answer in transcript.answers)

    (quick, writes, counts), (staged, slow_writes, _) = collect(8), collect(9)
    assert (writes, slow_writes) == (([True], [True]) if effort.full else ([True, False, False, False], [True] * 4))
    assert counts == {"colours": ANCHORS + 4, "sums": (ANCHORS + 4) * effort.samples}
    assert {item for item in bank.fixed_anchors() if item[0] == "s"} <= {one.item_id for one in quick.answers}
    assert [one for one in quick.answers if one.scenario == "colours"] == pytest.approx(
        [one for one in staged.answers if one.scenario == "colours"]
    )


def test_three_scenarios_and_their_trials_take_the_steps_of_one_output_and_the_record_says_so(
    cli, services, run_id, tmp_path
):
    sums = tiny_items().query("scenario == 'sums'")
    items = pd.concat(
        sums.assign(scenario=name, item_id=name + sums.item_id, question=name + sums.question) for name in "abc"
    )
    bank = tinyops.new_bank(items, {name: writing(20 + n, temperature=1) for n, name in enumerate("abc")})
    bank.save(tmp_path / "bank")
    found = evaluated(
        cli, save_tiny(tmp_path / "checkpoint-1"), "--bank", tmp_path / "bank", "--run-id", run_id, "--samples", 2
    )
    (record,) = services.run_log(run_id).records()
    written = [answer.output_tokens for answer in services.run_log(run_id).answers(record)]
    assert (len(written), max(written)) == (2 * 72, 22)
    assert found[0]["work"] == record.work
    assert record.work["steps"] == 2 + 22  # the probe of the weights, and the prompts that the trials share
    assert sum(written) < record.work["tokens"] < 2 * sum(written)


def test_a_judge_is_asked_while_the_model_still_writes(tmp_path):
    protocol = generating(judge={"model": "judge", "rubric": "True?"}, categories={"wrong": 0, "right": 1})

    class Patient:
        def answer(self, prompts, deliver):
            for count, place in enumerate((1, 0), 1):
                deliver({place: Answer(prompts[place].item.item_id, "quiz", np.nan, "?", f"output {place}")})
                wait_until(lambda count=count: len(server.seen) == count, seconds=20)

    with serving(lambda body: saying(f'{{"verdict": "{"right" if "output 1" in str(body) else "wrong"}"}}')) as server:
        grading = Grading(load_settings(judge_url=server.url, cache_dir=tmp_path))
        prompter = Prompter(protocol)
        asker = Asker(Patient(), lambda item: prompter(Item(item, "quiz", "quiz", {"question": item})), grading, int)
        assert [one.score for one in asker.ask(["a", "b"])] == [0, 1]


def test_a_batch_that_repeats_sampled_items_is_announced_whole():
    bank, announced, asked = plain_bank(aime=10), [], []
    coins = Coins(bank, np.full(10, 0.5))

    def ask(ids, trial):
        asked.extend((item, trial) for item in ids)
        return coins(ids, trial)

    policy = {"rules": [{"floor": 0.5}], "sampled": True, "batch": 60, "budget": 120}
    tinyops.decide(bank, FreshTrials(ask, announced.append), None, policy=policy)
    assert [len(batch) for batch in announced] == [60, 60]
    assert asked == announced[0] + announced[1]


def test_a_gate_at_its_threshold_fills_the_engine_with_doubling_batches():
    bank, sizes = plain_bank(a=1100), []
    row = Row(bank, np.arange(1100) % 2)
    policy = {"rules": [{"floor": 0.5}], "alpha": 1e-6}
    verdict = tinyops.decide(bank, lambda ids: sizes.append(len(ids)) or row(ids), None, policy=policy, at_once=100)
    assert (verdict.outcome, sizes) == ("pass", [100, 100, 200, 400, 300])


def test_a_race_announces_each_round_of_all_templates_and_fills_its_batch():
    bank, rounds, rng = plain_bank(a=600), [], np.random.default_rng(0)
    rows = {str(chance): Row(bank, rng.random(600) < chance) for chance in (0.3, 0.4, 0.5, 0.55, 0.8)}
    found = race(bank, rows, at_once=128, prefetch=rounds.append)
    assert found.best.template == "0.8"
    assert [sum(map(len, one.values())) for one in rounds] == pytest.approx([200, 150, 150], abs=4)
    assert all(row.asked == [item for one in rounds for item in one.get(name, [])] for name, row in rows.items())


def test_a_comparison_asks_each_model_whole_batches():
    bank, sizes, rng = plain_bank(a=2000), [], np.random.default_rng(0)
    rows = {str(chance): Row(bank, rng.random(2000) < chance) for chance in (0.3, 0.5, 0.6)}
    asks = {name: lambda ids, row=row: sizes.append(len(ids)) or row(ids) for name, row in rows.items()}
    assert find_best(bank, asks, Stopping(), at_once=256).best == "0.6"
    assert (sizes[:3], min(sizes[3:])) == ([50] * 3, 256)
