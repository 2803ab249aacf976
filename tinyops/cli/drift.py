"""This module holds `tinyops drift`."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

from typer import Option

from tinyops.cli import options
from tinyops.cli.command import command
from tinyops.cli.output import Output
from tinyops.cli.tables import points, table

if TYPE_CHECKING:
    from tinyops.workflows.services import Services

ALERT_STATUS = 3
_TOLERANCE = {"drift_tolerance": Annotated[float | None, Option(help="The error to put up with, such as 0.05.")]}


@command(options.SERIES, _TOLERANCE)
def drift(
    services: Services,
    bank: options.Bank,
    run_id: Annotated[list[str] | None, Option(help="A run to check. Default: all that used the bank.")] = None,
) -> Output:
    """Check logged evaluations for drift. The exit status is 3 while an alert is open."""
    from tinyops.workflows.drift.monitor import check_runs

    ref, checked = check_runs(services, bank, run_id or ())
    rows, notes, runs = [], [], []
    for one in checked:
        episodes = [episode for episode in one.episodes if episode.scenario in one.drift.scenarios]
        for name, standing in one.drift.scenarios.items():
            alerts = ", ".join(f"{episode.cause} ({episode.state})" for episode in episodes if episode.scenario == name)
            numbers = len(one.steps), standing.audited, points(standing.error), points(standing.tolerance)
            rows.append([one.run_id, name, *numbers, alerts or "none"])
        notes += [f"{episode.message} {episode.note}".strip() for episode in episodes if episode.state != "recovered"]
        found = {"evaluations": len(one.steps), **asdict(one.drift), "alerts": list(map(asdict, episodes))}
        runs.append({"run_id": one.run_id, "alert": any(episode.is_open for episode in episodes), **found})
    if not any(standing.audited for one in checked for standing in one.drift.scenarios.values()):
        notes.append("No evaluation has audit items, so a bias or a leak cannot be seen. Evaluate with --audit 50.")
    alert = any(run["alert"] for run in runs)
    headers = "Run", "Scenario", "Evaluations", "With audit items", "Mean error", "Tolerance", "Alerts"
    return Output(
        {"bank": str(ref), "alert": alert, "runs": runs}, [table(headers, rows), *notes], ALERT_STATUS * alert
    )
