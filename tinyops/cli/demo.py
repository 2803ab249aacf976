"""This module holds `tinyops demo`."""

import json
import os
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from urllib.parse import quote, urlencode

from typer import Option

from tinyops.cli.command import command
from tinyops.cli.compare import compare_parts
from tinyops.cli.gate import gate_parts
from tinyops.cli.output import Output
from tinyops.cli.prompts import comparison_parts
from tinyops.cli.tables import result_notes, steps_table

if TYPE_CHECKING:
    from tinyops.workflows.services import Services


@command()
def demo(
    services: Services,
    out: Annotated[Path, Option(help="Where its checkpoints and its own MLflow store go.")] = Path("tinyops-demo"),
    model: Annotated[str | None, Option(help="The model to fine-tune. Default: SmolLM2-135M.")] = None,
    full: Annotated[bool, Option("--full", help="Also ask every item, to see the true scores.")] = False,
) -> Output:
    """Fine-tune a small model twice, score and compare the runs, gate a checkpoint, and compare prompts."""
    os.environ.update(HF_HUB_DISABLE_PROGRESS_BARS="1", HF_HUB_VERBOSITY="error", TRANSFORMERS_VERBOSITY="error")
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")  # training shares the cores with Ray
    from tinyops.demo.decisions import compare_runs, compare_templates, gate_last_against_first
    from tinyops.demo.run import MAIN, MODEL, RIVAL, train_and_score
    from tinyops.workflows.report import report_run
    from tinyops.workflows.services import Services

    # Its own store and its own Ray, so that nothing of a trial lands on a team's servers.
    own = {"tracking_uri": f"sqlite:///{out.absolute()}/mlflow.db", "ray_address": None, "experiment": "tinyops-demo"}
    with Services(services.settings.model_copy(update=own)) as services:
        evaluations = train_and_score(services, MAIN, out, model or MODEL, full)
        runs = compare_runs(services, train_and_score(services, RIVAL, out, model or MODEL)[-1], evaluations[-1])
        gate_result = gate_last_against_first(services, evaluations[0], evaluations[-1])
        comparison = compare_templates(services, evaluations[-1])
        store, run_id = services.store, evaluations[0].run_id
        report = report_run(services, run_id, out / "report.html")["path"]
        page = _chart_address(store.experiment_id(), run_id)
    mlflow = os.path.relpath(Path(sys.executable).with_name("mlflow"))
    viewer = f"MLFLOW_DISABLE_TELEMETRY=true {shlex.join([mlflow, 'ui', '--backend-store-uri', store.uri])}"
    shown = [
        *gate_parts(gate_result),
        "",
        *comparison_parts(comparison),
        "",
        *compare_parts(runs),
        steps_table(evaluations),
        *result_notes(evaluations),
        f"The report is {report}",
        f"To see the curves beside the loss in MLflow, run\n\n    {viewer}\n\nand open {page}",
    ]
    decisions = {"compare": runs.to_dict(), "gate": gate_result.to_dict(), "prompts": comparison.to_dict()}
    scored = [one.summary() for one in evaluations]
    return Output({"run_id": run_id, "tracking_uri": store.uri, "scored": scored} | decisions, shown)


def _chart_address(experiment_id: str, run_id: str) -> str:
    """Return the address in `mlflow ui` of a chart with the loss and the mean score."""
    metrics = ["loss", *(f"tinyops/mean/{name}" for name in ("gp_irt", "low", "high"))]
    chart = {"runs": [run_id], "metric": "loss", "experiments": [experiment_id], "plot_metric_keys": metrics}
    query = {name: json.dumps(value, separators=(",", ":")) for name, value in chart.items()}
    query |= {"x_axis": "step", "workflowType": "machine_learning"}
    return f"http://127.0.0.1:5000/#/metric?{urlencode(query, safe='/,', quote_via=quote)}"
