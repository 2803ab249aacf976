from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from tinyops.cli import options
from tinyops.cli.command import Output, command
from tinyops.cli.tables import table

if TYPE_CHECKING:
    from tinyops.workflows.gate import Gating
    from tinyops.workflows.services import Services

STATUSES = {"pass": 0, "fail": 3, "inconclusive": 4}


@command(options.MODEL, options.WEIGHTING)
def gate(
    services: Services,
    model: Annotated[str, Argument(help="The candidate, as models:/NAME/VERSION.")],
    bank: options.OptionalBank = None,
    policy: Annotated[Path | None, Option(help="A YAML file. Default: the mean may drop by under 1 point.")] = None,
    alias: Annotated[str, Option(help="The alias that the champion holds.")] = "champion",
    promote: Annotated[bool, Option("--promote", help="Move the alias to the candidate if it passes.")] = False,
    markdown: Annotated[bool, Option("--markdown", help="Print a summary for a pull request.")] = False,
    items: options.Items = None,
    protocol: options.Protocol = None,
    fewshot: options.Fewshot = None,
    shots: options.Shots = None,
    chat: options.Chat = False,
) -> Output:
    """Test a registered model against the champion. Exits with 0 for pass, 3 for fail and 4 for inconclusive."""
    from tinyops.workflows import gate as workflow
    from tinyops.workflows.asking import BankChoice

    choice = BankChoice(bank, items, protocol, fewshot, shots, chat)
    gating = workflow.gate(services, model, choice, policy, alias=alias, promote=promote)
    promoted = promote and gating.verdict.outcome == "pass"
    shown = [gating.summary] if markdown else gating_parts(gating)
    if promoted:
        shown.append(f"Promoted to {alias}.")
    return Output(gating.to_dict() | {"promoted": promoted}, shown, STATUSES[gating.verdict.outcome])


def gating_parts(gating: Gating) -> list[Any]:
    from tinyops.reports.gate_summary import HEADERS, check_row

    verdict = gating.verdict
    return [
        table(HEADERS, map(check_row, verdict.checks), gating.title),
        f"Verdict: {verdict.outcome}, from {verdict.asked} answers ({len(verdict.gained)} items gained, "
        f"{len(verdict.lost)} lost). Attempt {len(gating.earlier) + 1}, in run {gating.run_id}.",
        *(f"{name}: {text}." for name, text in gating.remarks.items()),
    ]
