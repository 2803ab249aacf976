"""This module holds `tinyops bank export`."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from tinyops.cli import options
from tinyops.cli.command import command
from tinyops.cli.output import Output

if TYPE_CHECKING:
    from tinyops.workflows.banks.prepare import BankOptions
    from tinyops.workflows.services import Services


@command(options.WEIGHTING, bank=("items", "fewshot"))
def export(
    services: Services,
    choice: BankOptions,
    bank: Annotated[str, Argument(help="A folder, built-in name, NAME@ALIAS or NAME/VERSION.")],
    out: Annotated[Path, Option(help="The folder for the tasks.")] = Path("lm_eval_tasks"),
) -> Output:
    """Write a bank's anchors as lm-eval tasks, whose logs `tinyops estimate` reads."""
    from shlex import quote

    from tinyops.workflows.banks.resolve import resolve_bank
    from tinyops.workflows.banks.task_banks import check_has_no_task
    from tinyops.workflows.harness.export import export_anchors

    check_has_no_task(resolve_bank(services, bank)[0])
    prepared = replace(choice, bank=bank).open(services)
    written = export_anchors(prepared, out)
    weighting = f" --weighting {prepared.weighting}" if prepared.weighting else ""
    last = f"tinyops estimate answers --bank {quote(str(prepared.ref))}{weighting}"
    steps = [f"  {step}" for step in (*written.commands, last)]
    return Output(asdict(written), [f"Wrote {sum(written.tasks.values())} items to {out}. Now run:", *steps])
