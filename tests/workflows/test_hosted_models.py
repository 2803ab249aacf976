"""Hosted models in evaluations, banks, comparisons and gates."""

import json
import uuid

import pandas as pd
import pytest

import tinyops
from tests.answering.test_hosted import adding, chatting, question
from tests.endpoints import saying, serving
from tests.models import save_tiny
from tests.tasks.local import write_task
from tinyops.checkpoints.locate import open_served
from tinyops.errors import CheckpointError, InputError
from tinyops.procedures.gate.policy import Policy
from tinyops.settings import load_settings
from tinyops.workflows.banks.prepare import BankOptions
from tinyops.workflows.compare import compare_checkpoints
from tinyops.workflows.fit import fit_and_keep
from tinyops.workflows.gate import gate
from tinyops.workflows.services import Services

ITEMS = pd.DataFrame(
    {"item_id": f"s{n}", "scenario": "sums", "question": f"{n} + 2", "answer": n + 2} for n in range(30)
)
ASKING = {"items": ITEMS, "protocol": chatting({"max_tokens": 2})}


def knowing(body):
    """The model `org/knows-20` can add to numbers under 20."""
    first = question(body).split()[0]
    return saying("0") if first.isdecimal() and int(first) >= int(body["model"].rpartition("-")[2]) else adding(body)


@pytest.fixture
def server(monkeypatch):
    with serving(knowing) as server:
        monkeypatch.setenv("TINYOPS_SERVED_URL", server.url)
        monkeypatch.setenv("TINYOPS_SERVED_KEY", "hush-hush")
        yield server


def test_hosted_models_are_scored_without_ray_and_serve_as_reference_models(server, monkeypatch, tmp_path):
    monkeypatch.setattr(Services, "pool", property(lambda _: pytest.fail("Ray was started")))
    done = [tinyops.evaluate(f"org/knows-{n}", full=True, engine="served", **ASKING) for n in (6, 12, 18, 24, 27)]
    assert [one.full["sums"].score for one in done] == pytest.approx([0.2, 0.4, 0.6, 0.8, 0.9])
    services = Services(load_settings())
    tags = services.store.run(done[0].run_id).data.tags
    assert (tags["tinyops.checkpoint"], "hush" in json.dumps(tags)) == ("served:/org/knows-6", False)
    runs = [f"runs:/{one.run_id}" for one in done]
    bank, _ = fit_and_keep(services, runs, BankOptions(**ASKING), tmp_path / "bank", None, False, anchors=10)
    assert tinyops.evaluate("served:/org/knows-15", bank).mean.score == pytest.approx(0.5, abs=0.1)


def test_a_filtered_item_is_left_out_of_the_score(server):
    server.reply = lambda body: (
        saying(None, finish_reason="content_filter") if "7 +" in question(body) else adding(body)
    )
    done = tinyops.evaluate("served:/model", full=True, **ASKING | {"items": ITEMS[:17]})
    assert (len(done.full.answers), set(done.full.answers.values())) == (16, {1})


def test_likelihood_protocols_are_refused_before_anything_is_sent(server, tiny_bank, tmp_path):
    with pytest.raises(InputError, match="scores by likelihood"):
        tinyops.evaluate("served:/model", tiny_bank, chat=True)
    with pytest.raises(CheckpointError, match="with a generation protocol and --chat"):
        open_served(str(tmp_path), load_settings())
    assert not server.seen


@pytest.mark.servers
def test_a_hosted_model_is_a_baseline_for_a_checkpoint_and_a_champion(server, make_services, tmp_path):
    services, folder = make_services(), save_tiny(tmp_path)
    comparison = compare_checkpoints(services, [folder, "served:/knows-30"], BankOptions(**ASKING))
    assert comparison.best == "served:/knows-30"
    client, name = services.store.client, uuid.uuid4().hex
    client.create_registered_model(name)
    client.set_registered_model_alias(name, "champion", client.create_model_version(name, "served:/knows-30").version)
    client.create_model_version(name, folder.as_uri())
    result = gate(services, f"models:/{name}/2", BankOptions(**ASKING), Policy(accepted_flags=["cut_off"]))
    assert (result.verdict.outcome, result.title) == ("fail", f"models:/{name}/2 against served:/knows-30")


def test_a_task_is_asked_unless_it_begins_the_reply(server, tmp_path):
    own = {"doc_to_text": "{{question}}", "doc_to_target": "{{answer}}", "metric_list": [{"metric": "exact_match"}]}
    own |= {"output_type": "generate_until", "generation_kwargs": {"until": ["."]}}
    sums = [{"question": f"{n} + 2", "answer": str(n + 2)} for n in range(10)]
    done = tinyops.evaluate("served:/knows-4", task=write_task(tmp_path, "sums", sums, **own), chat=True)
    assert done.mean.score == pytest.approx(0.4)
    server.seen.clear()
    begun = write_task(tmp_path, "begun", sums, gen_prefix="It is", **own)
    with pytest.raises(InputError, match="gen_prefix"):
        tinyops.evaluate("served:/knows-4", task=begun, chat=True)
    assert len(server.seen) == 1  # the greeting
