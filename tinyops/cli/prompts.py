"""This module holds `tinyops prompts`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, BadParameter, Option

from tinyops.cli import options
from tinyops.cli.command import command
from tinyops.cli.output import Output
from tinyops.cli.tables import table, with_interval

if TYPE_CHECKING:
    from tinyops.protocols.prompts import Prompt
    from tinyops.workflows.banks.prepare import BankOptions
    from tinyops.workflows.compare_prompts import PromptRanking
    from tinyops.workflows.services import Services


@command(options.MODEL, options.WEIGHTING, bank=("bank", "items", "protocol", "fewshot", *options.TASK))
def prompts(
    services: Services,
    choice: BankOptions,
    templates: Annotated[Path, Option(help="A YAML list of templates, each a name and changes to the protocol.")],
    checkpoints: Annotated[list[str] | None, Argument(help="As for `tinyops eval`.")] = None,
    scenario: Annotated[list[str] | None, Option(help="Compare on this one; may be repeated. Default: all.")] = None,
    per_template: Annotated[int, Option(help="The budget: answers per template and scenario, on average.")] = 100,
    even: Annotated[bool, Option("--even", help="Give every template the same share of the budget.")] = False,
    preview: Annotated[bool, Option("--preview", help="Print the prompts, and run no model.")] = False,
) -> Output:
    """Rank prompt templates on checkpoints, and log the comparison to MLflow."""
    services.expect_models(() if preview else checkpoints or ())
    from tinyops.workflows.compare_prompts import PromptComparison

    if not checkpoints and not preview:
        raise BadParameter("Give a checkpoint, or --preview.")
    comparison = PromptComparison(services, choice, templates, scenario or ())
    if preview or not checkpoints:
        shown = [_previewed(name, prompt) for name, own in comparison.preview().items() for prompt in own]
        return Output(shown, [_preview_text(**one) for one in shown])
    done = comparison.compare(checkpoints, per_template, even)
    return Output([one.to_dict() for one in done], [part for one in done for part in comparison_parts(one)])


def comparison_parts(comparison: PromptRanking) -> list[Any]:
    """Return the table and sentences that show a ranking of templates."""
    from tinyops.results import FLAGS, weighting_notes

    rows = []
    for one in comparison.standings:
        flags = ", ".join(comparison.flags[one.template])
        rows.append([one.rank, one.template, with_interval(one), f"{one.chance_of_best:.0%}", one.asked, flags])
    headers = ("Rank", "Template", "Score (95% interval)", "Chance of best", "Items", "Flags")
    return [
        table(headers, rows, comparison.origin.checkpoint),
        comparison.finding,
        f"Logged to run {comparison.run_id}.",
        *(f"{flag}: {FLAGS[flag]}" for flag in sorted(set().union(*comparison.flags.values()))),
        *weighting_notes(comparison.weighted_by_subscenario),
    ]


def _previewed(template: str, prompt: Prompt) -> dict[str, Any]:
    question = prompt.question
    return {
        "template": template,
        "item_id": prompt.item.item_id,
        "prompt": prompt.messages(question) if prompt.protocol.chat else prompt.text(question),
        "choices": [option.label for option in prompt.options],
    }


def _preview_text(template: str, item_id: str, prompt: str | list[dict[str, str]], choices: list[str]) -> str:
    text = prompt if isinstance(prompt, str) else "\n".join(f"[{turn['role']}]\n{turn['content']}" for turn in prompt)
    scored = f"--- choices: {' | '.join(choices)}\n" if choices else ""
    return f"=== {template}, item {item_id}\n{text}\n{scored}"
