"""Results wait here until MLflow has them: on disk, or in memory while the disk is full."""

import shutil
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock

from tinyops.errors import DiskError, TinyopsError, UnreachableError, first_line
from tinyops.privacy import address_key
from tinyops.progress import log
from tinyops.records import Answer
from tinyops.settings import Settings
from tinyops.tracking.record import RECORD, Record, read_record, write_record
from tinyops.tracking.run_log import RunLog
from tinyops.tracking.store import Store


class Outbox:
    """The results that wait for one MLflow store."""

    def __init__(self, store: Store, settings: Settings) -> None:
        self._store = store
        self.folder = settings.state_dir / "outbox" / address_key(store.uri)
        self._in_memory: list[tuple[Record, Sequence[Answer], bool]] = []
        self._sending_from_memory = threading.Lock()

    @property
    def is_on_disk(self) -> bool:
        """Whether all that waits would outlast this process."""
        return not self._in_memory

    def put(self, record: Record, answers: Sequence[Answer], private: bool = False) -> None:
        """Add a result. If the bank is `private`, prompts and outputs are left out."""
        try:
            (waiting := self.folder / record.run_id).mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=".", dir=waiting) as scratch:
                (draft := Path(scratch, "record")).mkdir()
                write_record(draft, record, answers, private)
                draft.rename(waiting / f"{record.time}-{record.id}")
        except OSError as error:
            log.warning("Cannot write in %s (%s), so the result waits in memory.", self.folder, first_line(error))
            self._in_memory.append((record, answers, private))

    def is_empty(self, run_id: str) -> bool:
        """Return whether nothing waits for this run."""
        return not self._waiting(run_id) and all(record.run_id != run_id for record, *_ in self._in_memory)

    def send(self, run_id: str) -> None:
        """Deliver the run's results, oldest first. Whatever stops that leaves them here."""
        try:
            self._send_from_disk(run_id)
            self._send_from_memory(run_id)
        except TinyopsError:
            raise
        except OSError as error:
            raise DiskError(f"Cannot send results to MLflow: {first_line(error)}. Make room on the disk.") from error

    def send_leftovers(self) -> None:
        """Deliver what earlier commands could not. Their troubles do not stop this one."""
        for folder in self.folder.glob("*/"):
            try:
                self.send(folder.name)
            except UnreachableError:
                return
            except TinyopsError as error:
                log.warning("Earlier results still wait in %s: %s", folder, error)

    def _send_from_disk(self, run_id: str) -> None:
        if not self._waiting(run_id):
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

    def _send_from_memory(self, run_id: str) -> None:
        with self._sending_from_memory:
            for result in [result for result in self._in_memory if result[0].run_id == run_id]:
                with tempfile.TemporaryDirectory() as scratch:
                    write_record(Path(scratch), *result)
                    RunLog(self._store, run_id, result[0].series).deliver(Path(scratch))
                self._in_memory.remove(result)

    def _waiting(self, run_id: str) -> list[Path]:
        return sorted((self.folder / run_id).glob("[0-9]*"))
