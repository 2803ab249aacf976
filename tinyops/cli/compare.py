"""This module holds `tinyops compare`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from tinyops.cli import options
from tinyops.cli.command import command
from tinyops.cli.output import Output
from tinyops.cli.tables import table

if TYPE_CHECKING:
    from tinyops.procedures.compare.difference import PairResult
    from tinyops.workflows.banks.prepare import BankOptions
    from tinyops.workflows.compare import Comparison
    from tinyops.workflows.services import Services

SHOWN_ITEMS = 5
"""How many of the items gained or lost are named. `--json` has them all."""


@command(options.MODEL, options.SERIES, options.WEIGHTING, bank=options.BANK)
def compare(
    services: Services,
    choice: BankOptions,
    checkpoints: Annotated[
        list[str],
        Argument(help="As for `tinyops eval`, or runs:/ID for a run's last checkpoint, or runs:/ID@STEP."),
    ],
    margin: Annotated[float, Option(help="A smaller difference is a tie. One point is 0.01.")] = 0.01,
    alpha: Annotated[float, Option(help="The most that the chance of a wrong finding may be.")] = 0.05,
    budget: Annotated[int | None, Option(min=1, help="The most items per pair. Default: the whole bank.")] = None,
) -> Output:
    """Say which checkpoint is better, or which of one run's checkpoints is best."""
    services.expect_models(checkpoints)
    from tinyops.workflows.compare import compare_checkpoints

    comparison = compare_checkpoints(services, checkpoints, choice, margin=margin, alpha=alpha, budget=budget)
    return Output(comparison.to_dict(), compare_parts(comparison))


def compare_parts(comparison: Comparison) -> list[Any]:
    """Return the sentences and the table that show a comparison of checkpoints."""
    from tinyops.results import FLAGS, weighting_notes

    pairs, missing = comparison.pairs, sum(pair.missing for pair in comparison.pairs)
    answers = ", ".join(f"{count} from {name}" for name, count in comparison.answers.items())
    return [
        comparison.finding,
        *(_pair_parts(pairs[0], comparison.alpha) if len(pairs) == 1 else [_pairs_table(pairs)]),
        f"Answers: {answers}. Logged to run {comparison.run_id}.",
        *([f"Left out: {', '.join(comparison.left_out)}."] if comparison.left_out else []),
        *([f"{missing} of the items drawn lack an answer, which widens the intervals."] if missing else []),
        *(f"{name}, {flag}: {FLAGS[flag]}" for name, flags in comparison.flags.items() for flag in flags),
        *weighting_notes(comparison.weighted_by_subscenario),
    ]


def _pair_parts(pair: PairResult, alpha: float) -> list[Any]:
    differences = [*pair.scenarios.items(), *([("mean", pair.mean)] if len(pair.scenarios) > 1 else [])]
    headers = ("Scenario", f"Difference ({100 * (1 - alpha):g}% interval)", "Items")
    return [
        table(headers, [[name, str(found), found.asked] for name, found in differences]),
        f"Against {pair.first}, {pair.second} gained {_listed(pair.gained)} and lost {_listed(pair.lost)}.",
    ]


def _pairs_table(pairs: Sequence[PairResult]) -> Any:
    scenarios = list(pairs[0].scenarios) if len(pairs[0].scenarios) > 1 else []
    rows = [
        [
            *(pair.second, pair.first, pair.outcome, str(pair.mean)),
            *(str(pair.scenarios[name]) for name in scenarios),
            *(pair.mean.asked, len(pair.gained), len(pair.lost)),
        ]
        for pair in pairs
    ]
    return table(["Checkpoint", "Against", "Outcome", "Difference", *scenarios, "Items", "Gained", "Lost"], rows)


def _listed(ids: Sequence[str]) -> str:
    named = ", ".join([*ids[:SHOWN_ITEMS], *["..."] * (len(ids) > SHOWN_ITEMS)])
    return f"{len(ids)} item{'s' * (len(ids) != 1)}" + (f" ({named})" if ids else "")
