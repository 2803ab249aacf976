"""Replaying unchanged answers gives the logged numbers exactly."""

import json

import pytest

from tests.banks import ANCHORS, PROTOCOLS, fit_tiny_bank
from tests.models import save_tiny
from tinyops.workflows.evaluate.replay import StoredRun, _opening

SAMPLING = PROTOCOLS["sums"].model_copy(
    update={"scoring": PROTOCOLS["sums"].scoring.model_copy(update={"temperature": 1})}
)


def logged(services, run_id, series):
    client, prefix = services.store.client, f"{series}/"
    names = [name for name in client.get_run(run_id).data.metrics if name.startswith(prefix)]
    return {
        (name.removeprefix(prefix), one.step): one.value
        for name in names
        for one in client.get_metric_history(run_id, name)
    }


def test_regrade_and_rescore_repeat_every_metric(cli, services, run_id, tmp_path):
    fit_tiny_bank(protocol=PROTOCOLS | {"sums": SAMPLING}).save(bank := tmp_path / "bank")
    efforts = [["--audit", 5], ["--audit", 3, "--seed", 7, "--full"], ["--audit", 2, "--samples", 3], ["--width", 0.25]]
    for step, options in enumerate(efforts):
        folder = save_tiny(tmp_path / f"step-{step}", seed=step)
        assert cli("eval", folder, "--bank", bank, "--run-id", run_id, *options).exit_code == 0
    expected = logged(services, run_id, "tinyops")
    assert {"colours/right_log_probability", "sums/output_tokens", "sums/pass_at_2", "mean/full"} <= {
        n for n, _ in expected
    }
    for series, command in {"a": ["regrade", run_id], "b": ["bank", "rescore", run_id, "--bank", bank]}.items():
        assert cli(*command, "--series", series).exit_code == 0
        assert logged(services, run_id, series) == expected


def test_the_log_probability_is_over_the_items_that_every_step_is_asked_first(
    cli, services, run_id, tiny_bank, tmp_path
):
    folders = [save_tiny(tmp_path / f"step-{step}", seed=step) for step in range(2)]
    first, _ = json.loads(cli("eval", *folders, "--bank", tiny_bank, "--run-id", run_id, "--audit", 5, "--json").stdout)
    (record, one), (_, other) = StoredRun(services.run_log(run_id))
    opening = {answer.item_id for answer in one.opening}
    assert opening == {answer.item_id for answer in other.opening}
    assert set(_opening(record, one.answers)) == {item for item in opening if item.startswith("c")}  # as for format 1
    values = [x.right_log_probability for x in one.opening if x.scenario == "colours"]
    assert 0 < len(values) <= ANCHORS
    assert first["diagnostics"]["colours"]["right_log_probability"] == pytest.approx(sum(values) / len(values))
    assert first["diagnostics"]["sums"]["output_tokens"] == 3
