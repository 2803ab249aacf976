"""This module holds `tinyops bank show` and `items`."""

import textwrap
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from tinyops.cli.command import command
from tinyops.cli.output import Output
from tinyops.cli.tables import points, table

if TYPE_CHECKING:
    from tinyops.bank.bank import Bank
    from tinyops.workflows.services import Services

Ref = Annotated[str, Argument(help="A folder, built-in name, NAME@ALIAS or NAME/VERSION.")]


def verdicts(bank: Bank) -> list[str]:
    """Say for each scenario whether the bank beats random items, and where subscenarios count equally."""
    from tinyops.results import weighting_notes

    lines = [f"{scenario}: {_verdict(bank, scenario)}" for scenario in bank.scenarios]
    return lines + weighting_notes(bank.weighted_by_subscenario)


def _verdict(bank: Bank, scenario: str) -> str:
    from tinyops.bank.fits import EARLIER_CHECKS

    fit, size = bank.fits[scenario], len(bank.columns[scenario])
    if fit.anchors >= size:
        return f"all {size} items are asked, so the score is exact."
    errors = "".join(
        f"{points(check.error)} points of error on {check.models} {which}, "
        f"against {points(check.random_error)} with {fit.anchors} random items. "
        for check, which in ((fit.check(), "held-out models"), (fit.check("sources"), "models of held-out sources"))
        if check
    )
    if bank.has_earlier_anchors(scenario):
        errors += EARLIER_CHECKS
    if fit.beats_random:
        return errors.strip()
    remedy = "Try --method staged." if bank.picks_items(scenario) else "It asks stratified random items instead."
    return f"{errors}With {len(bank.reference_scores(scenario))} models, it is not shown to beat random items. {remedy}"


@command()
def show(services: Services, bank: Ref) -> Output:
    """Show a bank, and its cross-validated error by number of anchors."""
    from tinyops.workflows.banks.resolve import resolve_bank

    loaded, ref = resolve_bank(services, bank)
    scenarios, overview, checks = {}, [], []
    for scenario, part in loaded.columns.items():
        fit, known, protocol = loaded.fits[scenario], loaded.reference_scores(scenario), loaded.protocols.get(scenario)
        span = [min(known.values()), max(known.values())] if known else None
        facts = {"items": len(part), "protocol": protocol and protocol.name, "models": len(known), "range": span}
        scenarios[scenario] = facts | fit.model_dump(mode="json")
        asked_by = protocol and f"{protocol.name}, {protocol.shots} shots"
        scores = span and " to ".join(f"{points(end)}" for end in span)
        overview.append([scenario, len(part), asked_by, fit.method, fit.anchors, len(known), scores])
        for one in fit.checks:
            errors = points(one.error), points(one.random_error)
            checks.append([scenario, one.held_out, one.anchors, one.models, *errors, f"{one.covered:.0%}"])
    headers = ["Scenario", "Items", "Protocol", "Method", "Anchors", "Models", "Their scores"]
    shown = [table(headers, overview, f"{ref} ({loaded.digest})")]
    if checks:
        headers = ["Scenario", "Held out", "Anchors", "Models", "Error", "Random items' error", "Covered"]
        shown.append(table(headers, checks, "Mean absolute error in points, on models held out of the fit"))
    notes = [f"{key}: {textwrap.shorten(str(value), 600)}" for key, value in loaded.about.items()]
    if dates := sorted(reference.date[:10] for reference in loaded.references if reference.date):
        notes.insert(0, f"The reference models date from {dates[0]} to {dates[-1]}.")
    data = {"ref": str(ref), "digest": loaded.digest, "about": dict(loaded.about), "scenarios": scenarios}
    return Output(data, [*shown, *verdicts(loaded), *notes])


@command()
def items(
    services: Services,
    bank: Ref,
    limit: Annotated[int, Option(min=0, help="How many items to list, the least fit first. --json has all.")] = 30,
) -> Output:
    """Show which items are fit to judge a model by."""
    from tinyops.procedures.fit.item_report import ITEM_FLAGS, item_report
    from tinyops.workflows.banks.resolve import resolve_bank

    rows = item_report(resolve_bank(services, bank)[0])
    worst = sorted(rows, key=lambda row: (not row["flags"], row["discrimination"]))[:limit]
    measures = ("difficulty", "discrimination", "information", "infit")
    cells = []
    for row in worst:
        numbers = f"{row['solved']:.0%}", *(f"{row[name]:.2f}" for name in measures)
        cells.append([row["item_id"], *numbers, ", ".join(row["flags"]), row["duplicate_of"]])
    headers = ["Item", "Solved", *map(str.capitalize, measures), "Flags", "Same as"]
    counts = [f"{flag}: {sum(flag in row['flags'] for row in rows)}. {text}" for flag, text in ITEM_FLAGS.items()]
    return Output(rows, [table(headers, cells, f"The {len(worst)} least fit of {len(rows)} items"), *counts])
