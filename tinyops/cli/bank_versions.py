"""This module holds `tinyops bank list`, `diff`, `promote` and `rescore`."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from tinyops.cli import options
from tinyops.cli.command import command
from tinyops.cli.output import Output
from tinyops.cli.tables import points, result_notes, steps_table, table

if TYPE_CHECKING:
    from tinyops.workflows.banks.overview import Overview
    from tinyops.workflows.banks.prepare import BankOptions
    from tinyops.workflows.services import Services

_MOST_NAMES_SHOWN = 4


@command()
def list_versions(
    services: Services, name: Annotated[str | None, Argument(help="One bank. Default: all.")] = None
) -> Output:
    """List the built-in banks, and the versions in MLflow."""
    from tinyops.bank.ref import BUILT_IN
    from tinyops.workflows.banks.overview import overview

    versions, built_in = services.banks.describe(name), [] if name else list(BUILT_IN)
    columns = "ref", "aliases", "created", "digest", "parent", "models", "method", "anchors", "error"
    rows = [[_brief(version.get(column)) for column in columns] for version in versions]
    scenarios = [scenario for one in built_in for scenario in overview(one)]
    shown = _built_in_table(scenarios) if scenarios else []
    if rows:
        shown.append(table([column.capitalize() for column in columns], rows, "In MLflow"))
    else:
        shown.append(f"No bank is in {services.store.name}.")
    data = {"built_in": built_in, "built_in_scenarios": list(map(asdict, scenarios)), "versions": versions}
    return Output(data, shown)


def _built_in_table(scenarios: Sequence[Overview]) -> list[Any]:
    rows = [
        [
            one.bank if one.bank == one.scenario else f"{one.bank}: {one.scenario}",
            one.items,
            one.models,
            one.error and f"{points(one.error)} / {points(one.random_error)}" + "*" * one.asks_random_items,
            one.protocol,
            "template" if one.chat_protocol == one.protocol else one.chat_protocol,
        ]
        for one in scenarios
    ]
    notes = (
        "Error: in points, on held-out models, with the bank / with as many random items. A bank with a * or with no "
        "models asks stratified random items. template: the same protocol, through the chat template."
    )
    return [table(["Bank", "Items", "Models", "Error", "Protocol", "With --chat"], rows, "Built in"), notes]


@command()
def diff(services: Services, old: str, new: str) -> Output:
    """Show how two banks or versions differ."""
    from tinyops.workflows.banks.diff import differences
    from tinyops.workflows.banks.resolve import resolve_bank

    found = differences(resolve_bank(services, old)[0], resolve_bank(services, new)[0])
    rows = [(one.what, _brief(one.old), _brief(one.new)) for one in found]
    return Output(list(map(asdict, found)), [table(("", old, new), rows) if found else "They are the same."])


@command()
def promote(services: Services, version: Annotated[str, Argument(help="NAME/VERSION")]) -> Output:
    """Make a version the current one. An earlier one rolls back."""
    from tinyops.workflows.banks.resolve import promote_bank

    name, number = promote_bank(services, version)
    return Output({"name": name, "current": number}, [f"{name}@current is now {name}/{number}. New runs will use it."])


@command(options.SERIES, options.WEIGHTING, bank=("items", "fewshot", "shots", "chat", *options.TASK))
def rescore(
    services: Services,
    choice: BankOptions,
    run_id: str,
    bank: options.Bank,
    from_series: Annotated[str, Option(help="The series to take the answers from.")] = "tinyops",
) -> Output:
    """Estimate a run's history under another version, into separate metrics, with no model."""
    from tinyops.workflows.evaluate import rescore as workflow

    series, found = workflow.rescore(services, run_id, replace(choice, bank=bank), from_series)
    shown = [steps_table(found), *result_notes(found), f"Logged as {series}/<scenario>/gp_irt."]
    return Output({"series": series, "scored": [one.summary() for one in found]}, shown)


def _brief(value: Any) -> Any:
    if not isinstance(value, list):
        return value
    more = f" and {len(value) - _MOST_NAMES_SHOWN} more" * (len(value) > _MOST_NAMES_SHOWN)
    return ", ".join(value[:_MOST_NAMES_SHOWN]) + more
