"""A run's history on real workers and a real MLflow store."""

import json
import socket

import pytest
import torch
from pydantic import SecretStr

import tinyops
from tests.banks import PROTOCOLS, points, steps
from tests.drifting import webhook
from tests.models import tiny_model, tiny_tokenizer
from tests.runs import Run, lettered_bank
from tests.workflows.test_replay import logged
from tinyops.records import Answer, Origin
from tinyops.workflows.banks.prepare import BankOptions
from tinyops.workflows.evaluate.score import Scoring
from tinyops.workflows.evaluate.transcript import Place
from tinyops.workflows.report import report_run
from tinyops.workflows.webhook import announce


class Simulated:
    """One step of a simulated run, as a model that answers."""

    def __init__(self, run, step, weights=""):
        self.ask, self.origin = run.asker(step), Origin(f"checkpoint-{step}", f"{step}{weights}", "none", "none")
        self.work = {}

    def answer(self, prompts, deliver):
        ids = [prompt.item.item_id for prompt in prompts]
        for place, (item, one) in enumerate(zip(ids, self.ask(ids), strict=True)):
            deliver({place: Answer(item, "quiz", one.score, "?", "", log_likelihoods=tuple(one.log_likelihoods))})


@pytest.fixture
def scorer(make_services, run_id):
    """Each call is like a new process, which knows only what MLflow has."""

    def scorer(**settings):
        services = make_services(**settings)
        scoring = Scoring(services, BankOptions(lettered_bank()).open(services))
        return lambda model, step: scoring.conclude(scoring.collect_answers(model, Place(run_id, step), lambda _: None))

    return scorer


def test_a_restarted_process_goes_on_as_the_first_would_have(scorer, services, run_id):
    run, steady = Run(steps=4), scorer()
    expected = [steady(Simulated(run, step), step) for step in range(4)]
    restarted = [scorer(series="again")(Simulated(run, step), step) for step in range(4)]
    assert [one.mean for one in restarted] == [one.mean for one in expected]
    assert [one.mean.asked for one in restarted] == [600, 125, 125, 125]
    assert points(services, run_id, "tinyops/quiz/change")[-1] == (3, expected[3].since_previous.score)
    assert steps(services, run_id, "tinyops/mean/change_since_start_low") == [1, 2, 3]


def test_a_fall_reaches_the_log_the_run_the_webhook_and_the_page_once(scorer, services, run_id, caplog, tmp_path):
    run = Run(steps=3)
    run.forget(2, slice(0, 300))
    with webhook() as (url, received):
        for step in (0, 1, 2, 2):
            (*_, fall) = ("", *scorer(webhook_url=url)(Simulated(run, step), 100 * step).falls)
    assert (fall.since, str(fall) in caplog.text) == (100, True)
    assert services.store.run(run_id).data.tags["tinyops.fall.200"] == str(fall)
    assert [one["text"] for one in received] == [f"At step 200 of run {run_id}, {fall}."]
    report_run(services, run_id, page := tmp_path / "page.html")
    assert str(fall) in page.read_text()


def test_an_alert_reaches_the_webhook_while_mlflow_is_down(services, monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    with webhook() as (url, received), socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        down = {"tracking_uri": f"http://127.0.0.1:{closed.getsockname()[1]}", "webhook_url": SecretStr(url)}
        assert announce(services.settings.model_copy(update=down), "a fall", "It fell.", {})
    assert [one["text"] for one in received] == ["It fell."]


def test_a_resumed_run_leaves_the_abandoned_steps_out(scorer):
    first, resumed = Run(steps=5), Run(steps=5, gain=0.02)
    for step in range(5):
        scorer()(Simulated(first, step), step)
    found = [scorer()(Simulated(resumed, step, "b"), step) for step in (2, 3)]
    assert [one.design.steps for one in found] == [(0, 1, 2), (0, 1, 2, 3)]


def test_the_report_has_hindsight_and_the_logged_points_stay(scorer, services, run_id, tmp_path):
    run, score = Run(steps=5, gain=-0.02), scorer()
    run.values[1] += 0.3 * run.right
    found = [score(Simulated(run, step), step) for step in range(5)]
    best = report_run(services, run_id, tmp_path / "page.html")["best"]
    revisions = [one.hindsight["quiz"][1] for one in found[2:]]
    assert (best["step"], best["score"]) == (1, min(revisions, key=lambda one: one.high - one.low).score)
    assert best["score"] != found[1].mean.score
    assert points(services, run_id) == [(one.step, one.mean.score) for one in found]


def test_eval_onto_a_run_uses_its_history_and_replays_repeat_it(cli, services, run_id, tmp_path):
    rows = [
        {
            "item_id": f"c{n}",
            "scenario": "colours",
            "question": f"Which is {n}?",
            "choices": ["red", "blue"],
            "answer": n % 2,
        }
        for n in range(90)
    ]
    (items := tmp_path / "items.jsonl").write_text("\n".join(map(json.dumps, rows)))
    tinyops.new_bank(items, PROTOCOLS["colours"], anchors=30).save(bank := tmp_path / "bank")
    model, folders = tiny_model(), [tmp_path / f"step-{step}" for step in range(3)]
    for folder in folders:
        for weight in model.parameters():
            weight.data += 0.003 * torch.randn_like(weight)
        model.save_pretrained(folder)
        tiny_tokenizer().save_pretrained(folder)

    def asked(*arguments):
        return [
            one["mean"]["asked"]
            for one in json.loads(cli("eval", *arguments, "--bank", bank, "--audit", 5, "--json").stdout)
        ]

    assert asked(folders[2], folders[0], folders[1], "--run-id", run_id) == [90, 35, 35]
    assert (
        asked(folders[0]) + asked(*folders[:2], "--no-history") + asked(*folders[:2], "--baseline-items", 0) == [35] * 5
    )
    for series, command in {"a": ["regrade", run_id], "b": ["bank", "rescore", run_id, "--bank", bank]}.items():
        assert cli(*command, "--series", series).exit_code == 0
        assert logged(services, run_id, series) == logged(services, run_id, "tinyops")
