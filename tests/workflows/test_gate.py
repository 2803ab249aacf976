"""Real models in a real registry. The items ask for the first choice's colour, which a model is trained to favour."""

import json
import shutil
import uuid
from dataclasses import replace

import pandas as pd
import pytest
import torch
import yaml

import tinyops
from tests.banks import PROTOCOLS
from tests.checkpoints.saves import edit_json
from tests.models import tiny_model, tiny_tokenizer
from tinyops.answering.grading import Grading
from tinyops.errors import InputError, TrackingError
from tinyops.procedures.fit.fit_bank import bank_without_reference
from tinyops.tracking.gates import CandidateVersion
from tinyops.workflows.banks.prepare import BankOptions
from tinyops.workflows.gate import gate

COLOURS = ["red", "green", "blue"]
ITEMS = pd.DataFrame(
    {"item_id": f"c{n}", "scenario": "colours", "question": f"{n} is {colour}?", "choices": COLOURS, "answer": n % 3}
    for n, colour in enumerate(COLOURS * 40)
)
BANK = bank_without_reference(ITEMS, protocol=PROTOCOLS["colours"])
FLOOR = {"rules": [{"floor": 0.1}]}


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    """`better` is trained on the items, `champion` always says red or green, and `damaged` is `better` with noise."""
    folder, tokenizer = tmp_path_factory.mktemp("weights"), tiny_tokenizer()
    for name, taught in (("champion", ["red", "green", "green"]), ("better", COLOURS)):
        texts = [f"Question: {row.question}\nAnswer: {taught[row.answer]}" for row in ITEMS.itertuples()]
        model, batch = tiny_model(initializer_range=0.05), tokenizer(texts[::4], padding=True, return_tensors="pt")
        optimiser = torch.optim.Adam(model.parameters(), 5e-3)
        for _ in range(80):
            optimiser.zero_grad()
            model(batch.input_ids, labels=batch.input_ids).loss.backward()
            optimiser.step()
        model.save_pretrained(folder / name)
    for parameter in model.parameters():
        parameter.data += torch.randn_like(parameter)
    model.save_pretrained(folder / "damaged")
    for saved in folder.iterdir():
        tokenizer.save_pretrained(saved)
    return folder


class Registry:
    def __init__(self, services, weights, run_id):
        self.client, self.name, self._weights, self.run_id = services.store.client, uuid.uuid4().hex, weights, run_id
        self.client.create_registered_model(self.name)

    def add(self, weights, alias=None):
        version = self.client.create_model_version(self.name, (self._weights / weights).as_uri(), self.run_id).version
        if alias:
            self.client.set_registered_model_alias(self.name, alias, version)
        return f"models:/{self.name}/{version}"

    def tags(self, version):
        tags = self.client.get_model_version(self.name, version).tags
        return {key.removeprefix("tinyops.gate."): text for key, text in tags.items()}

    @property
    def champion(self):
        return int(self.client.get_registered_model(self.name).aliases.get("champion", 0))


@pytest.fixture
def registry(services, weights, run_id, monkeypatch):
    monkeypatch.setattr("tinyops.tracking.gates.EXPERIMENT", uuid.uuid4().hex)  # attempts are remembered by weights
    return Registry(services, weights, run_id)


def test_a_damaged_model_is_refused_and_a_better_one_promoted(cli, registry, tmp_path):
    BANK.save(bank := tmp_path / "bank")
    registry.add("champion", alias="champion")
    damaged, better = registry.add("damaged"), registry.add("better")

    refused = cli("gate", damaged, "--bank", bank, "--promote", "--markdown")
    assert (refused.exit_code, registry.champion, registry.tags(2)["outcome"]) == (3, 1, "fail")
    assert refused.stdout.strip() == registry.tags(2)["summary"].strip()
    assert json.loads(registry.tags(2)["lost"])

    (policy := tmp_path / "policy.yaml").write_text(yaml.safe_dump({"budget": 5}))
    assert (cli("gate", better, "--bank", bank, "--policy", policy, "--promote").exit_code, registry.champion) == (4, 1)
    assert (cli("gate", better, "--bank", bank).exit_code, registry.champion) == (0, 1)
    promoted = json.loads(cli("gate", better, "--bank", bank, "--promote", "--json").stdout)
    assert (promoted["promoted"], promoted["attempt"], registry.champion) == (True, 3, 3)
    assert promoted["asked"] < len(ITEMS)
    tags = registry.tags(3)
    assert (tags["previous.champion"], json.loads(tags["gained"])) == ("1", promoted["gained"])
    assert {int(item[1:]) % 3 for item in promoted["gained"]} == {2}
    assert sorted(text for key, text in tags.items() if key.startswith("attempt.")) == ["inconclusive", "pass", "pass"]

    again = json.loads(cli("gate", better, "--bank", bank, "--promote", "--json").stdout)
    assert (again["checks"], registry.tags(3)["previous.champion"]) == (promoted["checks"], "1")
    training = registry.client.get_run(registry.run_id)
    assert training.info.status == "RUNNING"
    assert [training.data.tags[f"tinyops.gate.verdict.{version}"][:4] for version in (2, 3)] == ["fail", "pass"]


def test_a_first_version_needs_a_floor(services, registry):
    first = registry.add("better")
    with pytest.raises(InputError, match="no champion"):
        gate(services, first, BankOptions(BANK), promote=True)
    gate(services, first, BankOptions(BANK), FLOOR, promote=True)
    assert registry.champion == 1


def test_neither_another_seed_nor_registering_again_draws_other_items(make_services, registry):
    first = gate(make_services(seed=5), registry.add("champion"), BankOptions(BANK), FLOOR)
    second = gate(make_services(seed=6), registry.add("champion"), BankOptions(BANK), FLOOR)
    assert second.verdict == first.verdict
    assert "Earlier attempts: `pass as version 1`" in second.summary
    with pytest.raises(InputError, match="--seed 5"):
        gate(make_services(seed=6), registry.add("champion"), BankOptions(BANK), FLOOR | {"sampled": True})


def test_a_rule_that_failed_is_not_passed_by_luck(services, registry):
    uri = registry.add("better")
    first = gate(services, uri, BankOptions(BANK), FLOOR)
    unlucky = replace(first.verdict, checks=(replace(first.verdict.checks[0], outcome="fail"),))
    CandidateVersion(services.store, uri, "champion").record(first.run_id, unlucky, unlucky.to_dict(), "")
    assert gate(services, uri, BankOptions(BANK), FLOOR | {"batch": 9}).verdict.outcome == "inconclusive"
    assert gate(services, uri, BankOptions(BANK), FLOOR | {"batch": 1000, "budget": 1000}).verdict.outcome == "pass"


def test_outputs_that_hit_the_token_limit_settle_nothing(services, registry, tiny_bank):
    policy = {"rules": [{"scenario": "sums", "floor": 0}, {"scenario": "colours", "floor": 0}]}
    gate_result = gate(
        services, registry.add("damaged"), BankOptions(tinyops.load_bank(tiny_bank)), policy, promote=True
    )
    sums, colours = gate_result.verdict.checks
    assert (sums.outcome, colours.outcome, registry.champion) == ("inconclusive", "pass", 0)
    assert "token limit" in sums.note


def test_a_policy_may_make_the_token_limit_part_of_the_measure(cli, registry, tiny_bank, tmp_path):
    (policy := tmp_path / "policy.yaml").write_text("{rules: [{scenario: sums, floor: 0}], accepted_flags: [cut_off]}")
    ran = cli("gate", registry.add("damaged"), "--bank", tiny_bank, "--policy", policy, "--promote")
    assert (ran.exit_code, registry.champion) == (0, 1)
    assert "Accepted by the policy: 100% of the candidate's outputs on sums hit the token limit" in ran.stdout
    assert "Mean output in tokens: candidate 3 on sums" in ran.stdout


def test_a_champion_whose_prompts_were_truncated_settles_nothing(services, registry, weights):
    short = shutil.copytree(weights / "champion", weights / uuid.uuid4().hex)
    edit_json(short / "config.json", max_position_embeddings=8)
    registry.add(short.name, alias="champion")
    gate_result = gate(services, registry.add("better"), BankOptions(BANK), promote=True)
    assert (gate_result.verdict.outcome, registry.champion) == ("inconclusive", 1)
    assert "100% of the champion's prompts on colours lost their start" in gate_result.verdict.checks[0].note


def test_a_quick_pass_still_notices_a_tenth_of_cut_off_outputs(services, registry, monkeypatch):
    items = pd.DataFrame({"item_id": str(n), "scenario": "sums", "question": n, "answer": "1"} for n in range(100))
    bank, asked = bank_without_reference(items, protocol=PROTOCOLS["sums"]), []

    def grade(_, prompt, answer):
        """Call every answer right, and a tenth of them cut off, though none of the first that are asked."""
        asked.append(answer.item_id)
        return replace(answer, score=1.0, cut_off=len(asked) > 90)

    monkeypatch.setattr(Grading, "_grade", grade)
    gate_result = gate(services, registry.add("better"), BankOptions(bank), FLOOR, promote=True)
    assert (gate_result.verdict.asked <= 24, gate_result.verdict.outcome, registry.champion) == (
        True,
        "inconclusive",
        0,
    )
    assert "10% of the candidate's outputs" in gate_result.verdict.checks[0].note
    asked.clear()
    gate(services, registry.add("better"), BankOptions(bank), FLOOR | {"budget": 30})
    assert len(asked) == 30


def test_long_outputs_fill_the_engine_unless_the_policy_names_a_batch(make_services, registry):
    items = pd.DataFrame({"item_id": str(n), "scenario": "sums", "question": n, "answer": "1"} for n in range(200))
    choice, services = BankOptions(tinyops.new_bank(items, PROTOCOLS["sums"])), make_services(long_output=3)
    policies = ({"rules": [{"floor": 0.9}]} | batch for batch in ({}, {"batch": 8}))
    filled, named = (gate(services, registry.add("better"), choice, policy) for policy in policies)
    assert (filled.verdict.asked, named.verdict.asked) == (128, 16)


def test_an_alias_that_moved_meanwhile_is_left(services, registry):
    registry.add("champion", alias="champion")
    candidate = CandidateVersion(services.store, registry.add("better"), "champion")
    registry.add("damaged", alias="champion")
    with pytest.raises(TrackingError, match="moved to version 3"):
        candidate.promote()
    assert registry.champion == 3


@pytest.mark.parametrize(
    ("model", "alias", "message"),
    [
        ("out/step-9", "champion", "models:/NAME/VERSION"),
        ("models:/absent/1", "champion", "absent"),
        ("models:/a/1", "v2", "no alias"),
    ],
)
def test_errors_have_their_own_status(cli, tiny_bank, model, alias, message):
    ran = cli("gate", model, "--bank", tiny_bank, "--alias", alias)
    assert (ran.exit_code, ran.stdout) == (1, "")
    assert message in ran.stderr
