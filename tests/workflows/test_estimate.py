import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from tests.readers.logs import inspect_log, inspect_sample, lm_eval_log, quiz
from tinyops.errors import InputError
from tinyops.procedures.fit.fit_bank import fit_bank
from tinyops.protocols.catalog import load_protocol
from tinyops.workflows.harness.estimate import estimate

ITEMS = quiz(40)
DOCUMENTS = [item.fields for item in ITEMS]
SCORES = [1] * 30 + [0] * 10


@pytest.fixture(scope="module")
def bank(tmp_path_factory):
    rng = np.random.default_rng(0)
    right = rng.logistic(size=(12, 40)) < np.add.outer(np.linspace(-2, 2, 12), np.linspace(2, -2, 40))
    logs = tmp_path_factory.mktemp("logs")
    for number, row in enumerate(right.tolist()):
        lm_eval_log(logs / str(number), DOCUMENTS, model=f"m{number}", acc=[0] * 40, acc_norm=row)
    items = pd.DataFrame([{"item_id": item.item_id, "scenario": "quiz"} | item.fields for item in ITEMS])
    return fit_bank(logs, items, anchors=10, metric="acc_norm", protocol="arc_challenge", shots=0)


def test_a_mapping_a_frame_and_a_log_agree(bank, tmp_path):
    answers = {item.item_id: score for item, score in zip(ITEMS, SCORES, strict=True)}
    log = lm_eval_log(tmp_path, DOCUMENTS[::-1], acc=[0] * 40, acc_norm=SCORES[::-1])
    wide = pd.DataFrame([answers | {"model": "new"}, dict.fromkeys(answers, 0) | {"model": "old"}])
    results = [estimate(bank, source) for source in (answers, pd.Series(answers), log, tmp_path)]
    results += [estimate(replace(bank, **{unknown: {}}), log) for unknown in ("about", "protocols")]
    for result in (*results, estimate(bank, wide, model="new")):
        assert result["quiz"].score == pytest.approx(0.75)
        assert "other_protocol" not in result["quiz"].flags


def test_fewer_answers_give_a_wider_interval_and_an_empty_one_is_not_wrong(bank):
    def found(every):
        return estimate(bank, {f"quiz_{n}": None if n % every else SCORES[n] for n in range(40)})["quiz"]

    assert (found(2).asked, found(8).asked) == (20, 5)
    assert found(2).high - found(2).low < found(8).high - found(8).low
    assert found(2).low < 0.75 < found(2).high


@pytest.mark.parametrize(
    ("answers", "message"),
    [({"quiz_0": 1, "nope": 1}, "'nope' is not one of the items"), ({"quiz_0": 2}, "holds '2'"), ({}, "no scores")],
)
def test_bad_answers_are_refused(bank, answers, message):
    with pytest.raises(InputError, match=message):
        estimate(bank, answers)


def test_a_log_by_another_protocol_is_flagged(bank, tmp_path):
    both = lm_eval_log(tmp_path / "a", DOCUMENTS, acc=SCORES, acc_norm=[0] * 40)
    with_shots = lm_eval_log(tmp_path / "b", DOCUMENTS, shots=5, acc_norm=SCORES)
    written = lm_eval_log(tmp_path / "c", DOCUMENTS, exact_match=SCORES)
    for result in (estimate(bank, both, metric="acc"), estimate(bank, with_shots), estimate(bank, written)):
        assert result["quiz"].score == pytest.approx(0.75)
        assert "other_protocol" in result["quiz"].flags


PLAIN = {"chat_template": None, "system_instruction": None, "fewshot_as_multiturn": None}
CHAT = PLAIN | {"chat_template": "{{ messages }}", "fewshot_as_multiturn": True}


@pytest.mark.parametrize(
    ("recorded", "protocol", "differs"),
    [
        (PLAIN, {}, False),
        (CHAT, {}, True),
        (CHAT | {"chat_template": ""}, {}, True),
        (PLAIN | {"system_instruction": "Be brief."}, {}, True),
        (PLAIN, {"chat": True}, True),
        ({}, {"chat": True}, False),
        (CHAT, {"chat": True, "shots": 2}, False),
        (CHAT | {"fewshot_as_multiturn": False}, {"chat": True, "shots": 2}, True),
        (CHAT, {"chat": True, "chat_template": "{{ messages[-1] }}"}, True),
        (CHAT, {"chat": True, "system": "Be brief."}, True),
    ],
)
def test_a_logs_chat_template_is_part_of_its_protocol(bank, tmp_path, recorded, protocol, differs):
    bank = replace(bank, protocols={"quiz": bank.protocols["quiz"].model_copy(update=protocol)})
    log = lm_eval_log(tmp_path, DOCUMENTS, shots=protocol.get("shots", 0), recorded=recorded, acc_norm=SCORES)
    assert ("other_protocol" in estimate(bank, log)["quiz"].flags) == differs


def test_fitting_to_logs_of_another_protocol_is_warned_of(bank, tmp_path, cli):
    for n, recorded in enumerate([CHAT, *[PLAIN] * 11]):
        scores = [int(item < 3 * n + 2) for item in range(40)]
        lm_eval_log(tmp_path / "logs" / str(n), DOCUMENTS, model=f"new{n}", recorded=recorded, acc_norm=scores)
    items = tmp_path / "items.json"
    items.write_text(json.dumps([{"item_id": item.item_id, "scenario": "quiz"} | item.fields for item in ITEMS]))
    bank.save(tmp_path / "bank")
    asking = "--items", items, "--protocol", "arc_challenge", "--shots", 0, "--anchors", 10
    fitted = cli("bank", "fit", tmp_path / "logs", *asking, "--out", tmp_path / "new")
    refitted = cli("bank", "refit", tmp_path / "logs/0", "--bank", tmp_path / "bank", "--propose")
    for said in (fitted.stderr, refitted.stderr):
        assert "Some logs (1) are of another protocol" in said
        assert "was run with a chat template" in said


def test_metrics_are_listed_unless_the_bank_settles_which(bank, tmp_path):
    metrics = {"exact_match,flexible-extract": [1] * 40, "exact_match,strict-match": SCORES}
    log = lm_eval_log(tmp_path, DOCUMENTS, shots=5, **metrics)
    assert estimate(replace(bank, protocols={"quiz": load_protocol("gsm8k")}), log).mean.score == pytest.approx(0.75)
    with pytest.raises(InputError, match="'exact_match,flexible-extract', 'exact_match,strict-match'"):
        estimate(replace(bank, protocols={}), log)


def test_the_command_gives_bayes_at_n_for_epochs(bank, tmp_path, cli):
    samples = [inspect_sample(n, f"quiz {n}?", value, e) for n in range(40) for e, value in enumerate("CCCI", start=1)]
    bank.save(tmp_path / "bank")
    arguments = "estimate", inspect_log(tmp_path / "log.json", samples), "--bank", tmp_path / "bank"
    data = json.loads(cli(*arguments, "--json").stdout)
    assert data["scenarios"]["quiz"]["score"] == pytest.approx(0.75)
    assert data["samples"]["quiz"]["bayes"]["mean"] == pytest.approx((3 + 1) / (4 + 2))
    assert "66.7 ±" in cli(*arguments).stdout
