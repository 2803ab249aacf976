import sys
import threading
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from tinyops.cli import options
from tinyops.cli.command import Output, command
from tinyops.cli.tables import result_notes, steps_table, with_interval

if TYPE_CHECKING:
    from tinyops.workflows.services import Services


@command(options.MODEL, options.AUDIT, options.SERIES, options.WEIGHTING)
def watch(
    services: Services,
    folder: Annotated[str, Argument(help="Where the trainer saves: a folder, or a URL such as s3://bucket/run.")],
    bank: options.OptionalBank = None,
    run_id: Annotated[str | None, Option(help="The MLflow run to log to. Default: one for this folder.")] = None,
    once: Annotated[bool, Option("--once", help="Score what is there now, and stop.")] = False,
    items: options.Items = None,
    protocol: options.Protocol = None,
    fewshot: options.Fewshot = None,
    shots: options.Shots = None,
    chat: options.Chat = False,
    owner: Annotated[str | None, Option(hidden=True)] = None,
) -> Output:
    """Score every checkpoint that is saved in a folder."""
    from tinyops.checkpoints.files import is_url
    from tinyops.checkpoints.listing import Skipped
    from tinyops.errors import CheckpointError, UnreachableError
    from tinyops.progress import log
    from tinyops.workflows.banks.prepare import BankOptions
    from tinyops.workflows.watch.backlog import Gap
    from tinyops.workflows.watch.watcher import RETRY_SECONDS, Watcher

    if not is_url(folder) and not Path(folder).expanduser().is_dir():
        if once:
            raise CheckpointError(f"The folder {folder} does not exist. Check the path.")
        log.warning("The folder %s does not exist yet.", folder)
    finishing = threading.Event()
    if once:
        finishing.set()
    if owner:  # a callback writes a line when training ends, and a trainer that dies closes the pipe
        threading.Thread(target=_finish_on_a_line, args=[finishing], daemon=True).start()

    while True:
        try:
            watcher = Watcher(services, folder, BankOptions(bank, items, protocol, fewshot, shots, chat), run_id, owner)
            break
        except UnreachableError as error:  # a user is told at once, as the address may be wrong
            if not owner or finishing.is_set():
                raise
            log.warning("%s Checkpoints are held meanwhile.", error)
            finishing.wait(RETRY_SECONDS)
    if not once:
        services.pool.warm_up()
    log.info("Watching for checkpoints, and logging to run %s.", watcher.run_id)
    scored, skipped = [], []
    for outcome in watcher.watch(finishing.is_set):
        if isinstance(outcome, Gap):
            log.warning("Step %d %s: %s", outcome.step, outcome.state, outcome.cause)
        elif isinstance(outcome, Skipped):
            log.warning("Not scoring %s: %s.", outcome.name.rstrip(".") or "the folder's own model", outcome.cause)
            skipped.append(outcome)
        else:
            scores = ", ".join(f"{name} {with_interval(found)}" for name, found in outcome.items())
            flags = "".join(f" [{flag}]" for flag in outcome.mean.flags)
            log.info("Step %d: %s in %.1f s%s", outcome.step, scores, outcome.seconds["total"], flags)
            scored.append(outcome)
    data = {
        "run_id": watcher.run_id,
        "scored": [one.summary() for one in scored],
    }
    data |= {"gaps": list(map(asdict, watcher.gaps)), "skipped": list(map(asdict, skipped))}
    shown = [steps_table(scored), *result_notes(scored)] if scored else ["No new checkpoint was scored."]
    return Output(data, shown, int(bool(watcher.gaps or (skipped and not watcher.has_found_any))))


def _finish_on_a_line(finishing: threading.Event) -> None:
    sys.stdin.readline()
    finishing.set()
