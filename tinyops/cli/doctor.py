"""This module holds `tinyops doctor`."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

from typer import Argument

from tinyops.cli import options
from tinyops.cli.command import command
from tinyops.cli.output import Output
from tinyops.cli.tables import table

if TYPE_CHECKING:
    from tinyops.workflows.services import Services


@command(options.MODEL)
def doctor(
    services: Services,
    folder: Annotated[str | None, Argument(help="A checkpoint, or the folder that a trainer saves to.")] = None,
    bank: options.OptionalBank = None,
) -> Output:
    """Check the store, the cluster, a bank and the checkpoints, and try the engine on its device."""
    from tinyops.progress import task
    from tinyops.workflows.doctor.checks import examine

    with task("Checking"):
        checks = list(examine(services, bank, folder))
    rows = [(check.name, "ok" if check.passed else "FAILED", check.found) for check in checks]
    failed = any(not check.passed for check in checks)
    return Output(list(map(asdict, checks)), [table(("Check", "Result", "Found"), rows)], int(failed))
