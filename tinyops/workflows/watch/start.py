"""A user starts a watcher on a folder, to follow it or to score it once."""

from collections.abc import Iterator
from pathlib import Path

from tinyops.checkpoints.files import is_url
from tinyops.errors import CheckpointError
from tinyops.progress import log
from tinyops.workflows.banks.prepare import BankOptions
from tinyops.workflows.services import Services
from tinyops.workflows.watch.watcher import Outcome, Watcher


def start_watching(
    services: Services, folder: str, choice: BankOptions, run_id: str | None, once: bool
) -> tuple[Watcher, Iterator[Outcome]]:
    """Return a watcher of the folder and its outcomes. With `once` they end when all that is there has been scored."""
    if not is_url(folder) and not Path(folder).expanduser().is_dir():
        if once:
            raise CheckpointError(f"The folder {folder} does not exist. Check the path.")
        log.warning("The folder %s does not exist yet.", folder)
    watcher = Watcher(services, folder, choice, run_id)
    if not once:
        services.pool.warm_up()
    log.info("Watching for checkpoints, and logging to run %s.", watcher.run_id)
    return watcher, watcher.watch(lambda: once)
