"""A watcher is started by a user, or by a callback that tells it on standard input when training has ended."""

import sys
import threading
from collections.abc import Iterator
from pathlib import Path

from tinyops.checkpoints.files import is_url
from tinyops.errors import CheckpointError, UnreachableError
from tinyops.progress import log
from tinyops.workflows.banks.prepare import BankOptions
from tinyops.workflows.services import Services
from tinyops.workflows.watch.watcher import RETRY_SECONDS, Outcome, Watcher


def start_watching(
    services: Services, folder: str, choice: BankOptions, run_id: str | None, once: bool, owner: str | None
) -> tuple[Watcher, Iterator[Outcome]]:
    """Return a watcher of the folder and its outcomes. With `once` they end when all that is there has been scored."""
    if not is_url(folder) and not Path(folder).expanduser().is_dir():
        if once:
            raise CheckpointError(f"The folder {folder} does not exist. Check the path.")
        log.warning("The folder %s does not exist yet.", folder)
    finishing = threading.Event()
    if once:
        finishing.set()
    if owner:
        threading.Thread(target=_finish_on_a_line, args=[finishing], daemon=True).start()
    while True:
        try:
            watcher = Watcher(services, folder, choice, run_id, owner)
            break
        except UnreachableError as error:  # a user is told at once, as the address may be wrong
            if not owner or finishing.is_set():
                raise
            log.warning("%s Checkpoints are held meanwhile.", error)
            finishing.wait(RETRY_SECONDS)
    if not once:
        services.pool.warm_up()
    log.info("Watching for checkpoints, and logging to run %s.", watcher.run_id)
    return watcher, watcher.watch(finishing.is_set)


def _finish_on_a_line(finishing: threading.Event) -> None:
    sys.stdin.readline()  # a callback writes a line when training ends, and a trainer that dies closes the pipe
    finishing.set()
