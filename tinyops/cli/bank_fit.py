"""This module holds `tinyops bank fit`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from tinyops.cli import options
from tinyops.cli.bank_reports import verdicts
from tinyops.cli.command import command
from tinyops.cli.output import Output
from tinyops.records import Method

if TYPE_CHECKING:
    from tinyops.workflows.banks.prepare import BankOptions
    from tinyops.workflows.services import Services


@command(
    options.WEIGHTING,
    bank=("bank", "items", "fewshot", "protocol", "shots", "chat", "task", "exact_prompts", "confirm_run_unsafe_code"),
)
def fit(
    services: Services,
    choice: BankOptions,
    responses: Annotated[
        list[str], Argument(help="Tables or logs, or runs:/ID or experiments:/NAME for --full results.")
    ],
    out: Annotated[Path | None, Option(help="A folder to save the bank as.")] = None,
    name: Annotated[str | None, Option(help="Register the bank in MLflow as the current version of this name.")] = None,
    anchors: Annotated[int, Option(min=1, help="Items to ask per scenario.")] = 100,
    method: Annotated[Method, Option(help="How items are picked.")] = "staged",
    metric: Annotated[list[str] | None, Option(help="Which metric or filter of a task or a log to use.")] = None,
    private: Annotated[bool, Option("--private", help="Keep the items' text out of runs and reports.")] = False,
    seed: int = 0,
) -> Output:
    """Fit a bank to reference models' answers."""
    from tinyops.workflows.fit import fit_and_keep

    fitting = {"anchors": anchors, "method": method, "metric": metric, "seed": seed}
    bank, refs = fit_and_keep(services, responses, choice, out, name, private, **fitting)
    summary = f"{len(bank.items)} items in {', '.join(bank.scenarios)}, fitted on {len(bank.models)} models."
    return Output(
        {"digest": bank.digest, "refs": refs}, [summary, *verdicts(bank), f"Use it with --bank {' or '.join(refs)}"]
    )
