"""This module holds `tinyops estimate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from tinyops.cli import options
from tinyops.cli.command import command
from tinyops.cli.output import Output
from tinyops.cli.tables import points, result_notes, table, with_interval

if TYPE_CHECKING:
    from tinyops.workflows.services import Services


@command(options.WEIGHTING)
def estimate(
    services: Services,
    answers: Annotated[list[Path], Argument(help="Tables, logs of lm-eval, Inspect or HELM, or folders of logs.")],
    bank: options.Bank,
    metric: Annotated[list[str] | None, Option(help="Which metric or filter of a log, or column of a table.")] = None,
    model: Annotated[str | None, Option(help="Which model, where the answers are of several.")] = None,
) -> Output:
    """Estimate scores from answers that a model has already given."""
    from tinyops.workflows.harness.estimate import estimate_with_trials

    result, samples = estimate_with_trials(services, bank, answers, metric, model)
    bayes = {name: f"{points(one.bayes.mean)} ± {points(one.bayes.std)}" for name, one in samples.items()}
    rows = [
        [name, with_interval(found), found.asked, bayes.get(name), ", ".join(found.flags)]
        for name, found in [*result.items(), *([("mean", result.mean)] if len(result) > 1 else [])]
    ]
    shown = table(["Scenario", "Score (95% interval)", "Items", "Bayes@N", "Flags"], rows)
    data = result.to_dict() | {"samples": {name: one.to_dict() for name, one in samples.items()}}
    return Output(data, [shown, *result_notes([result])])
