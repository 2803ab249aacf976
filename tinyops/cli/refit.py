"""This module holds `tinyops bank refit`."""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from tinyops.cli import options
from tinyops.cli.command import command
from tinyops.cli.output import Output
from tinyops.errors import InputError

if TYPE_CHECKING:
    from tinyops.workflows.banks.prepare import BankOptions
    from tinyops.workflows.services import Services

_BUDGET = {"refit_items": Annotated[int | None, Option(help="The most items to ask of all checkpoints together.")]}


@command(options.MODEL, options.SERIES, _BUDGET, bank=("items", "fewshot", *options.TASK))
def refit(
    services: Services,
    choice: BankOptions,
    bank: options.Bank,
    responses: Annotated[
        list[str] | None, Argument(help="New models' answers, as for `bank fit`. Default: ask checkpoints.")
    ] = None,
    run_id: Annotated[
        list[str] | None, Option(help="A run whose checkpoints to ask. Default: those that drift.")
    ] = None,
    name: Annotated[
        str | None,
        Option(help="The name in MLflow. Default: the bank's own; a private folder bank stays in its folder."),
    ] = None,
    propose: Annotated[bool, Option("--propose", help="Register the version, but never make it current.")] = False,
) -> Output:
    """Fit a bank's next version, and make it the current one if it is better."""
    from tinyops.workflows.drift.refit import refit_by_hand

    if responses and run_id:
        raise InputError("Give responses or --run-id, not both. A run's full evaluations are runs:/ID.")
    outcome = refit_by_hand(services, replace(choice, bank=bank), responses or (), run_id or (), name, propose)
    version = outcome.version
    data = {"promoted": outcome.promoted, "version": version and version.number, "message": outcome.message}
    data["ref"] = version and version.ref
    return Output(data | (dict(version.bank.about["refit"]) if version else {}), [outcome.message])
