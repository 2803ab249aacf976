"""One point per step, whoever delivers and wherever they are interrupted."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.banks import points
from tinyops.errors import BankError, LoginError, TrackingError
from tinyops.records import Answer, Origin
from tinyops.results import Estimate, Result
from tinyops.tracking.record import RECORD, Record, read_record, write_record
from tinyops.tracking.run_log import RunLog
from tinyops.workflows.evaluate.publish import estimate_metrics
from tinyops.workflows.services import Services

ANSWERS = [
    Answer("007", "quiz", 1.0, "=cmd|<b>", "é\x00", log_likelihoods=(-1.5, -2.0)),
    Answer("x", "quiz", 0.0, "", ""),
]


def record(run_id, step=1, weights="a", score=0.5, digest="d", **more):
    bank = {"ref": "quiz/1", "digest": digest, "protocols": "p"}
    metrics = {"mean/gp_irt": score, "mean/low": float("nan"), "estimate_answers": 2}
    origin = Origin("checkpoint", weights, "transformers", "float32")
    place = {"run_id": run_id, "series": "tinyops", "kind": "estimate", "step": step}
    result = Result({}, Estimate(score, 0, 1, 2), {})
    return Record(**place, origin=origin, bank=bank, result=result, metrics=metrics, **more)


def written(folder, one):
    folder.mkdir()
    write_record(folder, one, ANSWERS)
    return folder


def test_answers_come_back_as_they_were(services, run_id, tmp_path):
    log = services.run_log(run_id)
    log.deliver(written(tmp_path / "r", record(run_id)))
    assert log.answers(log.records()[0]) == ANSWERS
    assert "tinyops/mean/low" not in services.store.run(run_id).data.metrics


def test_rivals_for_a_step_log_one_point(services, run_id, tmp_path):
    folders = [written(tmp_path / str(n), record(run_id, score=n / 10, time=1000 + n)) for n in range(6)]
    with ThreadPoolExecutor(6) as threads:
        list(threads.map(services.run_log(run_id).deliver, folders))
    (winner,) = services.run_log(run_id).records()
    assert points(services, run_id) == [(1, winner.metrics["mean/gp_irt"])]


def test_a_run_of_the_first_release_is_finished_and_resumed(services, run_id, tmp_path):
    client, lost = services.store.client, record(run_id, score=0.25)
    client.log_artifacts(run_id, str(written(tmp_path / "r", lost)), lost.artifact_path)
    claim = {"fingerprint": "a", "stamp": "", "time": lost.time, "path": lost.artifact_path}
    client.log_param(run_id, "tinyops.estimate.1.0", json.dumps(claim))
    for _ in range(2):
        services.run_log(run_id).finish_interrupted()
    assert points(services, run_id) == [(1, 0.25)]
    log = services.run_log(run_id)
    for number, (step, weights) in enumerate([(1, "a"), (2, "a"), (1, "b")]):
        log.deliver(written(tmp_path / str(number), record(run_id, step, weights)))
    assert points(services, run_id) == [(1, 0.25), (1, 0.5), (2, 0.5)]
    assert [(claim.step, claim.number, claim.fingerprint) for claim in log.claims()] == [
        (1, 0, "a"),
        (1, 1, "b"),
        (2, 0, "a"),
    ]


def test_a_claim_whose_writer_died_is_finished_by_the_next(services, run_id, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(RunLog, "_publish", lambda *_: None)
        services.run_log(run_id).deliver(written(tmp_path / "r", record(run_id, score=0.25)))
    assert points(services, run_id) == []
    for _ in range(2):
        services.run_log(run_id).finish_interrupted()
    assert points(services, run_id) == [(1, 0.25)]


def test_steps_add_no_parameters_to_the_run_and_rivals_agree_across_the_journals_pages(
    services, run_id, tmp_path, monkeypatch
):
    monkeypatch.setattr("tinyops.tracking.journal.PAGE_SIZE", 3)
    folders = [written(tmp_path / str(n), record(run_id, step=n // 2, score=n / 20, time=1000 + n)) for n in range(16)]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(services.run_log(run_id).deliver, folders))
    records = services.run_log(run_id).records()
    assert points(services, run_id) == [(step, one.metrics["mean/gp_irt"]) for step, one in enumerate(records)]
    run = services.store.run(run_id)
    assert (len(records), sorted(run.data.params)) == (8, ["tinyops.bank", "tinyops.journal"])

    reads, get_run = [], services.store.client.get_run
    monkeypatch.setattr(services.store.client, "get_run", lambda one: reads.append(one) or get_run(one))
    services.store.client.delete_run(run.data.params["tinyops.journal"])
    assert (len(services.run_log(run_id).claims()), len(reads)) == (8, 1)
    assert len(Services(services.settings).run_log(run_id).claims()) == 8


def test_a_login_that_cannot_use_the_shared_experiment_keeps_the_journal_beside_its_run(
    services, run_id, tmp_path, monkeypatch
):
    def refuse(*_):
        raise LoginError("403")

    monkeypatch.setattr(services.store, "new_run", refuse)
    services.run_log(run_id).deliver(written(tmp_path / "r", record(run_id)))
    page = services.store.run(services.store.run(run_id).data.params["tinyops.journal"])
    assert (points(services, run_id), page.data.tags["mlflow.parentRunId"]) == ([(1, 0.5)], run_id)


def test_a_score_clears_its_steps_failure(services, run_id, tmp_path):
    log = services.run_log(run_id)
    log.note_gap(1, "failed", "damaged")
    log.deliver(written(tmp_path / "r", record(run_id)))
    assert "tinyops.failed.1" not in services.store.run(run_id).data.tags


def test_a_result_under_another_bank_is_set_aside_and_blocks_nothing(services, run_id):
    for step, digest in enumerate("dxd"):
        services.outbox.put(record(run_id, step, digest=digest, time=1000 + step), ANSWERS)
    with pytest.raises(BankError, match="began with"):
        services.outbox.send(run_id)
    services.outbox.send_leftovers()
    assert points(services, run_id) == [(0, 0.5), (2, 0.5)]


def with_estimate(run_id, step, found):
    result = Result({"quiz": found}, found, {})
    return record(run_id, step).model_copy(update={"result": result, "metrics": estimate_metrics(result, {})})


def test_each_step_keeps_its_own_flags_in_whatever_order_they_are_logged(services, run_id):
    for step, flags in {3: (), 1: ("misfit", "cut_off"), 2: ()}.items():
        services.outbox.put(with_estimate(run_id, step, Estimate(step / 10, 0, 1, 9, flags)), ANSWERS)
        services.outbox.send(run_id)
    assert points(services, run_id, "tinyops/quiz/flagged") == [(1, 1), (2, 0), (3, 0)]
    assert points(services, run_id, "tinyops/mean/flags/misfit") == [(1, 0.1)]


def test_a_record_of_format_1_opens_and_a_change_of_estimator_is_marked_at_its_step(services, run_id, tmp_path):
    folder = written(tmp_path / "old", with_estimate(run_id, 1, Estimate(0.5, 0.4, 0.6, 100)))
    content = json.loads((folder / RECORD).read_text()) | {"tinyops_record_format": 1}
    for found in (content["result"]["scenarios"]["quiz"], content["result"]["mean"]):
        del found["estimator"]
    (folder / RECORD).write_text(json.dumps(content))
    log = services.run_log(run_id)
    log.deliver(folder)
    services.store.client.delete_tag(run_id, "tinyops.estimator")  # which release 0.1 did not set
    for step in (2, 3):
        new = with_estimate(run_id, step, Estimate(0.5, 0.4, 0.6, 125, estimator="staged/2"))
        log.deliver(written(tmp_path / str(step), new))
        log.deliver(folder)
    assert [one.result["quiz"].estimator for one in log.records()] == [None, "staged/2", "staged/2"]
    marks = [name for name in services.store.run(run_id).data.tags if "estimator_changed" in name]
    assert marks == ["tinyops.estimator_changed.2"]


def test_a_newer_format_is_refused(tmp_path):
    path = written(tmp_path / "r", record("run")) / RECORD
    path.write_text(json.dumps(json.loads(path.read_text()) | {"tinyops_record_format": 99}))
    with pytest.raises(TrackingError, match="format 99"):
        read_record(path)
