from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from tinyops.cli import options
from tinyops.cli.command import Output, command
from tinyops.cli.tables import points

if TYPE_CHECKING:
    from tinyops.workflows.services import Services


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
    ties = f"Checkpoints that tie with it: {len(found['tied'])}."
    return Output(
        found, [f"Step {best['step']} is best, at {points(best['score'])}. {ties}", f"Wrote {found['path']}{logged}"]
    )
