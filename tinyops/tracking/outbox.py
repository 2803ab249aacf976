"""Results wait here, on disk, until MLflow has them."""

import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

import xxhash
from filelock import FileLock

from tinyops.errors import TinyopsError, UnreachableError
from tinyops.progress import log
from tinyops.records import Answer
from tinyops.settings import Settings
from tinyops.tracking.record import RECORD, Record, read_record, write_record
from tinyops.tracking.run_log import RunLog
from tinyops.tracking.store import Store


class Outbox:
    def __init__(self, store: Store, settings: Settings) -> None:
        self._store = store
        self.folder = settings.state_dir / "outbox" / xxhash.xxh3_64_hexdigest(store.name.encode())

    def put(self, record: Record, answers: Sequence[Answer], private: bool = False) -> None:
        (waiting := self.folder / record.run_id).mkdir(mode=0o700, parents=True, exist_ok=True)
        draft = Path(tempfile.mkdtemp(prefix=".", dir=waiting))
        write_record(draft, record, answers, private)
        draft.rename(waiting / f"{record.time}-{record.id}")

    def is_empty(self, run_id: str) -> bool:
        return not self._waiting(run_id)

    def send(self, run_id: str) -> None:
        """Deliver the run's results, oldest first. Whatever stops that leaves them here."""
        if self.is_empty(run_id):
            return
        with FileLock(self.folder / f"{run_id}.lock"):
            for folder in self._waiting(run_id):
                record = read_record(folder / RECORD)
                try:
                    RunLog(self._store, run_id, record.series).deliver(folder)
                except ValueError:  # the run has since begun with another bank, so it will never take this
                    folder.rename(folder.with_name(f".refused-{folder.name}"))
                    raise
                shutil.rmtree(folder.rename(folder.with_name(f".sent-{folder.name}")))

    def send_leftovers(self) -> None:
        """Deliver what earlier commands could not. Their troubles do not stop this one."""
        for folder in self.folder.glob("*/"):
            try:
                self.send(folder.name)
            except UnreachableError:
                return
            except TinyopsError as error:
                log.warning("Earlier results still wait in %s: %s", folder, error)

    def _waiting(self, run_id: str) -> list[Path]:
        return sorted((self.folder / run_id).glob("[0-9]*"))
