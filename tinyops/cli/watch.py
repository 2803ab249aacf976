"""This module holds `tinyops watch`."""

from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from tinyops.cli import options
from tinyops.cli.command import command
from tinyops.cli.output import Output
from tinyops.cli.tables import result_notes, steps_table

if TYPE_CHECKING:
    from tinyops.workflows.banks.prepare import BankOptions
    from tinyops.workflows.services import Services


@command(options.MODEL, options.ITEMS_ASKED, options.SERIES, options.WEIGHTING, bank=options.BANK)
def watch(
    services: Services,
    choice: BankOptions,
    folder: Annotated[str, Argument(help="Where the trainer saves: a folder, or a URL such as s3://bucket/run.")],
    run_id: Annotated[str | None, Option(help="The MLflow run to log to. Default: one for this folder.")] = None,
    once: Annotated[bool, Option("--once", help="Score what is there now, and stop.")] = False,
    anchors: options.Anchors = None,
    tensorboard: Annotated[str | None, Option(help="Copy the scores into this TensorBoard log folder too.")] = None,
    wandb: Annotated[str | None, Option(help="Copy the scores to W&B too, beside this run: PROJECT/ID.")] = None,
) -> Output:
    """Score every checkpoint that is saved in a folder."""
    from tinyops.checkpoints.listing import Skipped
    from tinyops.progress import log
    from tinyops.tracking.mirror import Mirror
    from tinyops.workflows.evaluate.publish import estimate_metrics
    from tinyops.workflows.watch.backlog import Gap
    from tinyops.workflows.watch.start import start_watching

    with Mirror(services.settings.series, tensorboard, wandb) as mirror:
        watcher, outcomes = start_watching(services, folder, replace(choice, anchors=anchors), run_id, once)
        scored, skipped = [], []
        for outcome in outcomes:
            if isinstance(outcome, Gap):
                log.warning("Step %d %s: %s", outcome.step, outcome.state, outcome.cause)
            elif isinstance(outcome, Skipped):
                log.warning("Not scoring %s: %s.", outcome.name.rstrip(".") or "the folder's own model", outcome.cause)
                skipped.append(outcome)
            else:
                log.info("%s", outcome.headline)
                scored.append(outcome)
                if outcome.run_id == watcher.run_id:  # and not that of a dead watcher, whose checkpoints it took over
                    mirror.log(outcome.step, estimate_metrics(outcome, outcome.diagnostics))
    data = {"run_id": watcher.run_id, "scored": [one.summary() for one in scored]}
    data |= {"gaps": list(map(asdict, watcher.gaps)), "skipped": list(map(asdict, skipped))}
    shown = [steps_table(scored), *result_notes(scored)] if scored else ["No new checkpoint was scored."]
    return Output(data, shown, int(bool(watcher.gaps or (skipped and not watcher.has_found_any))))
