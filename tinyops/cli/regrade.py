"""This module holds `tinyops regrade`."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from tinyops.cli import options
from tinyops.cli.command import command
from tinyops.cli.output import Output
from tinyops.cli.tables import evaluation_table, result_notes

if TYPE_CHECKING:
    from tinyops.workflows.banks.prepare import BankOptions
    from tinyops.workflows.services import Services

_SERIES = Annotated[str | None, Option(help="The first part of the new metrics' names. Default: one of their own.")]


@command({"series": _SERIES}, options.WEIGHTING, bank=options.BANK)
def regrade(
    services: Services,
    choice: BankOptions,
    run_id: Annotated[str, Argument(help="The MLflow run that holds the outputs.")],
    scenario: Annotated[str | None, Option(help="The scenario that --protocol is for. Default: all.")] = None,
    from_series: Annotated[str, Option(help="The series that holds the outputs.")] = "tinyops",
) -> Output:
    """Grade a run's stored outputs again, with no model, and log the scores as separate metrics."""
    from tinyops.workflows.evaluate import regrade as workflow

    series, done = workflow.regrade(services, run_id, choice, scenario, from_series)
    shown = [part for one in done for part in (f"Step {one.step}, logged under {series}/", evaluation_table(one))]
    return Output([one.summary() | {"series": series} for one in done], shown + result_notes(done))
