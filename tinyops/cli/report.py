"""This module holds `tinyops report`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from tinyops.cli import options
from tinyops.cli.command import command
from tinyops.cli.output import Output
from tinyops.cli.tables import points

if TYPE_CHECKING:
    from tinyops.workflows.services import Services

_MOST_STEPS_NAMED = 8


@command(options.SERIES)
def report(
    services: Services,
    run_id: Annotated[str | None, Argument(help="The MLflow run that holds the scores.")] = None,
    bank: options.OptionalBank = None,
    out: Annotated[Path | None, Option(help="The HTML file. Default: report-<run>.html or bank-<hash>.html.")] = None,
) -> Output:
    """Write a run's or a bank's page, as one HTML file."""
    from tinyops.errors import InputError
    from tinyops.workflows.report import report_bank, report_run

    if bank and not run_id:
        found = report_bank(services, bank, out)
        return Output(found, [f"Wrote {found['path']}"])
    if bank or not run_id:
        raise InputError("Give a run's id for the run's page, or else --bank for a bank's.")
    found = report_run(services, run_id, out)
    best, logged = found["best"], f", and logged it to the run as {found['artifact']}" if found["artifact"] else ""
    finding = f"Step {best['step']} is best, at {points(best['score'])}."
    if tied := found["tied"]:
        steps = (
            f"steps {', '.join(map(str, sorted([best['step'], *tied])))}"
            if len(tied) < _MOST_STEPS_NAMED
            else f"{len(tied) + 1} steps"
        )
        finding = f"It is a tie between {steps}, of which step {best['step']} leads at {points(best['score'])}."
    return Output(found, [finding, f"Wrote {found['path']}{logged}"])
