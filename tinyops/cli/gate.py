"""This module holds `tinyops gate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from tinyops.cli import options
from tinyops.cli.command import command
from tinyops.cli.output import Output
from tinyops.cli.tables import table

if TYPE_CHECKING:
    from tinyops.workflows.banks.prepare import BankOptions
    from tinyops.workflows.gate import GateResult
    from tinyops.workflows.services import Services

STATUSES = {"pass": 0, "fail": 3, "inconclusive": 4}


@command(options.MODEL, options.WEIGHTING, bank=options.BANK)
def gate(
    services: Services,
    choice: BankOptions,
    model: Annotated[str, Argument(help="The candidate, as models:/NAME/VERSION.")],
    policy: Annotated[Path | None, Option(help="A YAML file. Default: the mean may drop by under 1 point.")] = None,
    alias: Annotated[str, Option(help="The alias that the champion holds.")] = "champion",
    promote: Annotated[bool, Option("--promote", help="Move the alias to the candidate if it passes.")] = False,
    markdown: Annotated[bool, Option("--markdown", help="Print a summary for a pull request.")] = False,
) -> Output:
    """Test a registered model against the champion. Exits with 0 for pass, 3 for fail and 4 for inconclusive."""
    services.expect_models([model])
    from tinyops.workflows import gate as workflow

    gate_result = workflow.gate(services, model, choice, policy, alias=alias, promote=promote)
    promoted = promote and gate_result.verdict.outcome == "pass"
    shown = [gate_result.summary] if markdown else gate_parts(gate_result)
    if promoted:
        shown.append(f"Promoted to {alias}.")
    return Output(gate_result.to_dict() | {"promoted": promoted}, shown, STATUSES[gate_result.verdict.outcome])


def gate_parts(gate_result: GateResult) -> list[Any]:
    """Return the table and sentences that show a gate's result."""
    from tinyops.reports.gate_summary import HEADERS, check_row

    verdict = gate_result.verdict
    return [
        table(HEADERS, map(check_row, verdict.checks), gate_result.title),
        f"Verdict: {verdict.outcome}, from {verdict.asked} answers ({len(verdict.gained)} items gained, "
        f"{len(verdict.lost)} lost). Attempt {len(gate_result.earlier) + 1}, in run {gate_result.run_id}.",
        *(f"{name}: {text}." for name, text in gate_result.remarks.items()),
    ]
