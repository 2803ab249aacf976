"""Scoring every checkpoint that a trainer saves in a folder."""

import contextlib
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from functools import partial
from pathlib import Path, PurePosixPath
from time import monotonic, sleep

import xxhash

from tinyops.checkpoints.listing import Saved
from tinyops.checkpoints.locate import Source
from tinyops.checkpoints.remote import download_checkpoint, file_system, is_url
from tinyops.errors import BankError, CheckpointError, ClusterError, TinyopsError, TrackingError, UnreachableError
from tinyops.privacy import without_logins
from tinyops.progress import log
from tinyops.records import Origin
from tinyops.workflows.asking import BankChoice
from tinyops.workflows.backlog import Backlog, Gap, missed
from tinyops.workflows.evaluation import Evaluation
from tinyops.workflows.scoring import Scoring
from tinyops.workflows.services import Services
from tinyops.workflows.upkeep import Upkeep

LOCAL_POLL_SECONDS, REMOTE_POLL_SECONDS = 0.25, 10
RETRY_SECONDS = 60
RESEND_SECONDS = 5


class _AlreadyScoredError(Exception):
    """The run has these weights at this step, though their files have been touched or copied since."""


class Watcher:
    def __init__(
        self,
        services: Services,
        folder: str | Path,
        choice: BankChoice,
        run_id: str | None = None,
        owner: str | None = None,
    ) -> None:
        """With an `owner`, it scores only what the callback of that name hands over."""
        self._services, settings = services, services.settings
        self._folder = str(folder).rstrip("/") if is_url(str(folder)) else str(Path(folder).expanduser().absolute())
        self._name = without_logins(self._folder)
        file_system(self._folder)
        askable = None if run_id else choice.open(services)  # so that a wrong bank leaves no empty run
        key = xxhash.xxh3_64_hexdigest((owner or self._name).encode())
        self.run_id = run_id or services.store.run_for("tinyops.watched", key, PurePosixPath(self._name).name)
        self._log = services.run_log(self.run_id)
        if askable is None or self._log.pinned_bank():
            askable = choice.open(services, self._log)
        self._scoring = Scoring(services, askable)
        self._upkeep = Upkeep(services, askable, self._log, self._folder)
        services.outbox.send_leftovers()
        scored = {(claim.step, claim.stamp) for claim in self._log.finish_interrupted()}
        self._backlog = Backlog(
            self._folder, owner or f"{settings.series}-{self.run_id}", settings, scored, bool(owner)
        )
        self._unreported: list[Gap] = []
        self._poll = settings.poll_seconds or (REMOTE_POLL_SECONDS if is_url(self._folder) else LOCAL_POLL_SECONDS)

    def watch(self, finishing: Callable[[], bool]) -> Iterator[Evaluation | Gap]:
        """Runs until `finishing` is true and nothing waits."""
        pool, running = self._services.pool, dict[Future[Evaluation | None], Saved]()
        threads = ThreadPoolExecutor(max_workers=256)
        reporting, reported = threads.submit(self._report), monotonic()
        try:
            while True:
                last_call = finishing()
                outcomes: list[Evaluation | Gap] = [*self._backlog.look(last_call)]
                for job in [job for job in running if job.done()]:
                    outcomes += self._conclude(running.pop(job), job, last_call)
                while not running or len(running) < pool.capacity:
                    if not (saved := self._backlog.newest({busy.step for busy in running.values()})):
                        break
                    running[threads.submit(self._score, saved)] = saved
                gaps = [outcome for outcome in outcomes if isinstance(outcome, Gap)]
                self._unreported += gaps
                yield from outcomes
                if last_call and not running and not self._backlog.is_settling:
                    break
                # In a thread, so that checkpoints are still taken in while MLflow hangs.
                if reporting.done() and (gaps or monotonic() - reported > RESEND_SECONDS):
                    reporting.result()
                    reporting, reported = threads.submit(self._report), monotonic()
                pool.release_idle()
                self._pause(running)
            reporting.result()
            if not self._report():
                raise UnreachableError(
                    f"MLflow at {self._services.store.name} is down, so results wait in "
                    f"{self._services.outbox.folder}. Run the command again to log them."
                )
            self._upkeep.finish()
        finally:
            threads.shutdown(wait=False, cancel_futures=True)
            self._upkeep.close()
            self._backlog.close()

    def _pause(self, running: dict[Future[Evaluation | None], Saved]) -> None:
        seconds = min(self._poll, 1) if self._backlog.is_settling else self._poll
        if running:
            wait(running, seconds, FIRST_COMPLETED)
        else:
            sleep(seconds)

    def _score(self, saved: Saved) -> Evaluation | None:
        """None if another watcher, or an earlier command, has scored it."""
        claims = []
        with contextlib.suppress(UnreachableError):  # then it is scored anyway, and delivery drops a repeat
            claims = [claim for claim in self._log.claims() if claim.step == saved.step]
        if any(claim.stamp == saved.stamp for claim in claims):
            return None

        def place(origin: Origin) -> tuple[str, int]:
            if any(claim.fingerprint == origin.fingerprint for claim in claims):
                raise _AlreadyScoredError
            return self.run_id, saved.step

        fetch = partial(download_checkpoint if is_url(saved.place) else _in_place, saved.place)
        with contextlib.suppress(_AlreadyScoredError), self._upkeep.turns.scoring():
            return self._scoring.score(Source(f"{self._name}/{saved.name}", fetch), place, saved.stamp)
        return None

    def _conclude(self, saved: Saved, job: Future[Evaluation | None], last_call: bool) -> list[Evaluation | Gap]:
        outcome: Evaluation | Gap | None
        try:
            outcome = job.result()
        except (TrackingError, BankError):  # the next checkpoint would fare no better
            raise
        except TinyopsError as error:
            files, path = file_system(saved.place)
            outcome = Gap(saved.step, saved.stamp, "failed", str(error)) if files.exists(path) else missed(saved)
            # The checkpoint is not at fault, so it stays held for a second try, or for the next watcher.
            if isinstance(error, ClusterError | UnreachableError) and outcome.state == "failed":
                if not last_call:
                    self._backlog.retry_once(saved, RETRY_SECONDS)
                return [outcome]
        if isinstance(outcome, Evaluation):
            self._upkeep.scored(saved)
        self._backlog.release(saved)
        return [outcome] if outcome else []

    def _report(self) -> bool:
        """Send what MLflow does not have yet, and say whether it now has everything."""
        try:
            self._services.outbox.send(self.run_id)
            while self._unreported:
                gap = self._unreported[0]
                stamps = [claim.stamp for claim in self._log.claims() if claim.step == gap.step]
                if gap.stamp not in stamps and not (stamps and gap.state == "missed"):
                    self._log.note_gap(gap.step, gap.state, gap.cause)
                del self._unreported[0]
        except UnreachableError as error:
            log.warning("%s Results wait on disk meanwhile.", error)
            return False
        return True


def _in_place(folder: str, scratch: Path) -> Path:
    if not Path(folder).exists():
        raise CheckpointError(f"The worker cannot see {folder}. Put checkpoints on storage that every node mounts.")
    return Path(folder)
