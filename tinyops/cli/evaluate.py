"""This module holds `tinyops eval`."""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from tinyops.cli import options
from tinyops.cli.command import command
from tinyops.cli.output import Output
from tinyops.cli.tables import evaluation_table, result_notes

if TYPE_CHECKING:
    from tinyops.workflows.banks.prepare import BankOptions
    from tinyops.workflows.services import Services


@command(options.MODEL, options.ITEMS_ASKED, options.SERIES, options.WEIGHTING, bank=options.BANK)
def evaluate(
    services: Services,
    choice: BankOptions,
    checkpoints: Annotated[
        list[str], Argument(help="Folders, hub names, URLs, runs:/ or models:/ URIs, or served:/NAME.")
    ],
    run_id: options.RunId = None,
    step: Annotated[int | None, Option(help="Default: from trainer_state.json or the folder's name.")] = None,
    full: Annotated[bool, Option("--full", help="Also ask every item, and log the true scores.")] = False,
    samples: Annotated[int, Option(min=1, help="Trials per item, under a protocol that samples.")] = 1,
    width: Annotated[float | None, Option(help="Stop sampling, or an adaptive bank, at this interval width.")] = None,
    anchors: options.Anchors = None,
) -> Output:
    """Score checkpoints, and log the scores to MLflow."""
    services.expect_models(checkpoints)  # before the imports, which then run beside the worker's
    from tinyops.errors import TinyopsError
    from tinyops.progress import log
    from tinyops.workflows.evaluate.checkpoints import evaluate_all
    from tinyops.workflows.evaluate.score import Effort

    choice, done = replace(choice, anchors=anchors), []
    for outcome in evaluate_all(services, checkpoints, choice, run_id, step, Effort(full, samples, width)):
        if isinstance(outcome, TinyopsError):
            log.error("%s", outcome)
        else:
            done.append(outcome)
    shown = [
        part
        for one in done
        for part in (f"{one.origin.checkpoint}: step {one.step} of run {one.run_id}", evaluation_table(one))
    ]
    return Output([one.summary() for one in done], shown + result_notes(done), int(len(done) < len(checkpoints)))
