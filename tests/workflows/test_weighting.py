"""Each item counts equally, unless a protocol or the user says otherwise."""

import json

import numpy as np
import pandas as pd
import pytest

import tinyops
from tests.banks import PROTOCOLS, points
from tests.models import save_tiny
from tests.populations import ANCHORS, ITEMS, answers, fitted, responses
from tests.replay import Row
from tinyops.bank.ref import BankRef
from tinyops.errors import BankError
from tinyops.procedures.fit.fit_bank import bank_without_reference
from tinyops.procedures.fit.reweight import reweighted
from tinyops.workflows.banks.prepare import PreparedBank

NOTE = "each subscenario counts equally"
QUIZ = pd.DataFrame(
    {"item_id": f"q{n}", "scenario": "quiz", "subscenario": "sums" if n < 29 else "capitals"}
    | {"question": f"Which is {n}?", "choices": ["red", "green", "blue"], "answer": n % 3}
    for n in range(30)
)


@pytest.fixture
def own(tmp_path, monkeypatch):
    """Return the options for 29 sums and one capital, in a folder with two checkpoints."""
    monkeypatch.chdir(tmp_path)
    for step in (1, 2):
        save_tiny(tmp_path / f"step-{step}", seed=step)
    QUIZ.to_json("quiz.jsonl", orient="records", lines=True)
    (tmp_path / "choice.yaml").write_text(PROTOCOLS["colours"].model_dump_json(exclude_defaults=True))
    return "--items", "quiz.jsonl", "--protocol", "choice.yaml"


def true_scores(services, run_id, step, series="tinyops"):
    """Return the mean over the items, and that over the subscenarios, of the step's stored answers."""
    record = next(one for one in services.run_log(run_id).records() if one.step == step)
    scores = QUIZ.item_id.map(record.result.answers)
    by_item, by_subscenario = scores.mean(), scores.groupby(QUIZ.subscenario).mean().mean()
    assert abs(by_item - by_subscenario) > 0.05
    return pytest.approx(by_item), pytest.approx(by_subscenario)


def test_items_count_equally_unless_asked_and_a_run_keeps_its_weighting(cli, services, run_id, own):
    plain = cli("eval", "step-1", *own, "--run-id", run_id, "--full")
    assert points(services, run_id, "tinyops/quiz/full") == [(1, true_scores(services, run_id, 1)[0])]
    asked = cli("eval", "step-1", *own, "--run-id", run_id, "--series", "parts", "--weighting", "subscenario")
    kept = cli("eval", "step-2", *own, "--run-id", run_id, "--series", "parts")
    assert [NOTE in one.stdout for one in (plain, asked, kept)] == [False, True, True]
    assert points(services, run_id, "parts/quiz/gp_irt")[0] == (1, true_scores(services, run_id, 1)[1])
    assert "another bank" in cli("eval", "step-2", *own, "--run-id", run_id, "--weighting", "subscenario").stderr


def test_a_run_of_the_first_release_goes_on_and_is_regraded_by_subscenario(cli, services, run_id, own):
    bank = bank_without_reference("quiz.jsonl", protocol="choice.yaml", weighting="subscenario")
    identity = PreparedBank(bank, BankRef.of_items("quiz.jsonl")).identity
    pinned = {key: identity.to_dict()[key] for key in ("ref", "digest", "protocols")}
    services.store.client.log_param(run_id, "tinyops.bank", json.dumps(pinned))
    assert NOTE in cli("eval", "step-1", *own, "--run-id", run_id).stdout
    (regraded,) = json.loads(cli("regrade", run_id, *own, "--json").stdout)
    assert regraded["mean"]["score"] == true_scores(services, run_id, 1)[1] == points(services, run_id)[0][1]


def test_a_protocol_may_declare_equal_subscenarios():
    right = dict(zip(QUIZ.item_id, [0.0] * 29 + [1.0], strict=True))
    for options, expected in [({}, 1 / 2), ({"weighting": "item"}, 1 / 30)]:
        bank = bank_without_reference(QUIZ, protocol="mmlu", shots=0, **options)
        assert tinyops.estimate(bank, right).mean.score == pytest.approx(expected)


def test_a_fitted_bank_keeps_its_weighting_and_can_be_asked_for_the_other(cli, tmp_path):
    row = answers([0.3], 5)[0]
    pd.DataFrame({"item_id": ITEMS.item_id, "score": row}).to_csv(table := tmp_path / "answers.csv", index=False)
    fitted().save(bank := tmp_path / "bank")
    own, other = (cli("estimate", table, "--bank", bank, "--json", *more) for more in ([], ["--weighting", "item"]))
    own, other = (json.loads(one.stdout)["scenarios"]["maths"] for one in (own, other))
    assert (own["weighting"], own["score"]) == (
        "subscenario",
        pytest.approx((row[:150].mean() + row[150:400].mean()) / 2),
    )
    assert (other["weighting"], other["score"]) == ("item", pytest.approx(row[:400].mean()))
    assert NOTE in cli("bank", "show", bank).stdout
    assert reweighted(fitted(), "subscenario") is fitted()
    with pytest.raises(BankError, match="Fit the bank with --weighting item"):
        reweighted(fitted("paper"), "item")


def test_a_reweighted_bank_estimates_as_well_as_one_fitted_for_that_weighting():
    table = responses()
    hardest = table[ITEMS.item_id].mean().nsmallest(60).index
    items = ITEMS.assign(scenario="all", subscenario=np.where(ITEMS.item_id.isin(hardest), "hard", "rest"))
    plain, proper = (tinyops.fit_bank(table, items, ANCHORS, weighting=kind) for kind in (None, "subscenario"))
    rows = answers(np.linspace(-1.5, 1.5, 60), 9)
    errors = []
    for bank in (reweighted(plain, "subscenario"), proper):
        found = [(tinyops.measure(bank, Row(bank, row)).mean, row @ proper.weights) for row in rows]
        errors.append(np.mean([abs(one.score - true) for one, true in found]))
        assert np.mean([one.low <= true <= one.high for one, true in found]) >= 0.9
        known = table.model.map(bank.reference_scores("all"))
        assert np.abs(known - table[ITEMS.item_id] @ proper.weights).mean() < 0.025
    assert errors[0] < 1.25 * errors[1]
