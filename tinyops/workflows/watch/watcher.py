"""The watcher's loop takes checkpoints from the backlog, scores them in threads, and passes the outcomes on."""

import contextlib
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from functools import partial
from pathlib import Path, PurePosixPath
from time import monotonic, sleep

import xxhash

from tinyops.checkpoints.files import file_system, is_url
from tinyops.checkpoints.holding import Holding
from tinyops.checkpoints.listing import Skipped, outranks
from tinyops.checkpoints.locate import Source
from tinyops.checkpoints.remote import download_checkpoint
from tinyops.checkpoints.saved import Saved
from tinyops.errors import (
    PASSING_FAULTS,
    BankError,
    CheckpointError,
    ClusterError,
    TinyopsError,
    UnreachableError,
    first_line,
)
from tinyops.privacy import address_key, without_logins
from tinyops.progress import log
from tinyops.records import Origin
from tinyops.tracking.run_log import IN_TRAINING, Claim
from tinyops.tracking.training import training_start
from tinyops.workflows.banks.prepare import BankOptions
from tinyops.workflows.drift.automatic_refit import AutomaticRefit
from tinyops.workflows.evaluate.score import Scoring
from tinyops.workflows.evaluate.summarise import Evaluation
from tinyops.workflows.evaluate.transcript import Place
from tinyops.workflows.services import Services
from tinyops.workflows.watch.backlog import Backlog, Gap, missed
from tinyops.workflows.watch.reporter import FATAL, Reporter, is_open

LOCAL_POLL_SECONDS, REMOTE_POLL_SECONDS = 0.25, 10
RETRY_SECONDS = 60
RESEND_SECONDS = 5
_RUN_ID_LENGTH = 32
Outcome = Evaluation | Gap | Skipped


class _AlreadyScoredError(Exception):
    """The run has these weights at this step, though their files have been touched or copied since."""


class Watcher:
    """The scoring of one folder's checkpoints into one run."""

    def __init__(
        self,
        services: Services,
        folder: str | Path,
        choice: BankOptions,
        run_id: str | None = None,
        owner: str | None = None,
    ) -> None:
        """Open the bank and the run. With an `owner`, score only what the callback of that name hands over."""
        self._services, self._choice, settings = services, choice, services.settings
        self._folder = str(folder).rstrip("/") if is_url(str(folder)) else str(Path(folder).expanduser().absolute())
        self._name = without_logins(self._folder)
        file_system(self._folder)
        self._options = choice.as_flags()
        prepared = None if run_id else choice.open(services)  # so that a wrong bank leaves no empty run
        self.run_id = run_id or self._own_run(owner)
        self._log = services.run_log(self.run_id)
        if prepared is None or self._log.pinned_bank():
            prepared = choice.open(services, self._log)
        self._scoring = Scoring(services, prepared)
        self._refits = AutomaticRefit(services, prepared, self._log, self._folder)
        self._reporter = Reporter(services.outbox, self._log, prepared.bank.private)
        services.outbox.send_leftovers()
        scored = {(claim.step, claim.stamp) for claim in self._log.claims()}
        start = training_start(services.store, run_id) if run_id else None
        holder = owner or f"{settings.series}-{self.run_id}"
        self._backlog = Backlog(self._folder, holder, settings, scored, bool(owner), start, self._options)
        self._poll = settings.poll_seconds or (REMOTE_POLL_SECONDS if is_url(self._folder) else LOCAL_POLL_SECONDS)
        self._news: list[Outcome] = []
        self._unsent: list[Saved] = []
        self.gaps: list[Gap] = []
        """The checkpoints that have got no score, from this watcher or another."""

    @property
    def has_found_any(self) -> bool:
        """Whether the folder has had a whole checkpoint of this run."""
        return self._backlog.has_taken_any

    def watch(self, finishing: Callable[[], bool]) -> Iterator[Outcome]:
        """Run until `finishing` is true and nothing waits."""
        adopted_gaps: list[Gap] = []
        for holding in self._backlog.holding.others() if self._backlog.holding else ():
            series, _, run_id = holding.owner.rpartition("-")
            if series == self._services.settings.series and holding.attend():
                run_id = run_id if len(run_id) == _RUN_ID_LENGTH else ""
                adopted_gaps += yield from self._adopt(holding, run_id, finishing)
                holding.tidy()
        yield from self._follow(finishing)
        self.gaps += adopted_gaps

    def _follow(self, finishing: Callable[[], bool]) -> Iterator[Outcome]:
        pool, running = self._services.pool, dict[Future[Outcome | None], Saved]()
        threads = ThreadPoolExecutor(max_workers=256)
        reporting, reported = threads.submit(self._reporter.report), monotonic()
        try:
            while True:
                last_call = finishing()
                self._news += self._backlog.look(last_call)
                for job in [job for job in running if job.done()]:
                    self._conclude(running.pop(job), job, last_call)
                while not running or len(running) < pool.capacity:
                    if not (saved := self._backlog.newest({busy.step for busy in running.values()}, last_call)):
                        break
                    running[threads.submit(self._score, saved)] = saved
                has_news = bool(self._news)
                yield from self._pass_on()
                if last_call and not running and not self._backlog.is_settling:
                    break
                # In a thread, so that checkpoints are still taken in while MLflow hangs.
                if reporting.done() and (has_news or monotonic() - reported > RESEND_SECONDS):
                    reporting.result()
                    reporting, reported = threads.submit(self._reporter.report), monotonic()
                pool.release_idle()
                self._pause(running)
            reporting.result()
            self._reporter.report()
            yield from self._pass_on()
            if fault := self._reporter.fault:
                raise type(fault)(f"{fault} No result is lost: run the command again to log those that wait.")
            claims = self._log.claims()
            self.gaps = [gap for gap in self.gaps if is_open(gap, claims)]
            self._refits.finish()
        finally:
            threads.shutdown(wait=False, cancel_futures=True)
            self._refits.close()
            self._backlog.close()

    def _adopt(
        self, holding: Holding, run_id: str, finishing: Callable[[], bool]
    ) -> Generator[Outcome, None, list[Gap]]:
        """Score into its own run what was held for a training whose watcher is dead, and return the gaps."""
        if not (held := holding.held()):
            return []

        def look_meanwhile() -> bool:
            self._news += self._backlog.look(finishing())
            return True

        try:
            run_id = run_id or self._own_run(holding.owner)
            # A run that has a score refuses another bank by itself. One that has none would be bound to it.
            is_pinned = self._services.run_log(run_id).pinned_bank()
            if not is_pinned and (options := holding.noted_options()) not in (None, self._options):
                raise BankError(f"The run {run_id} is to be scored with {options}.")
            log.warning("Scoring %d checkpoints that an earlier watcher left, for the run %s.", len(held), run_id)
            watcher = Watcher(self._services, self._folder, self._choice, run_id, holding.owner)
            yield from watcher._follow(look_meanwhile)
            return watcher.gaps
        except TinyopsError as error:
            cause = f"{error} `tinyops watch --once` on the folder scores what is held in {holding.folder}."
            log.warning("%s", cause)
            with contextlib.suppress(TinyopsError):
                for saved in holding.held() if run_id else ():
                    self._services.run_log(run_id).note_gap(saved.step, "failed", cause)
            return []

    def _own_run(self, owner: str | None) -> str:
        """Return the run of a callback, or else of the folder, that was given none."""
        key = xxhash.xxh3_64_hexdigest(owner.encode()) if owner else address_key(self._folder)
        return self._services.store.run_for("tinyops.watched", key, PurePosixPath(self._name).name)

    def _pass_on(self) -> Iterator[Outcome]:
        """Yield the news. A checkpoint is called missed only once MLflow shows that no other watcher scored it."""
        while self._news:
            outcome = self._news.pop(0)
            if not isinstance(outcome, Skipped):
                self.gaps = [gap for gap in self.gaps if gap.step != outcome.step]
            if isinstance(outcome, Gap):
                self.gaps.append(outcome)
                self._reporter.unreported.append(outcome)
            if not (isinstance(outcome, Gap) and outcome.state == "missed"):
                yield outcome
        while not self._reporter.confirmed.empty():
            yield self._reporter.confirmed.get()
        # A result that is only in memory would end with this process, so its checkpoint stays held until then.
        while self._unsent and self._services.outbox.is_on_disk:
            self._backlog.release(self._unsent.pop())

    def _pause(self, running: dict[Future[Outcome | None], Saved]) -> None:
        seconds = min(self._poll, 1) if self._backlog.is_settling else self._poll
        if running:
            wait(running, seconds, FIRST_COMPLETED)
        else:
            sleep(seconds)

    def _score(self, saved: Saved) -> Outcome | None:
        """Return None if another watcher, or an earlier command, has scored it."""
        claims: list[Claim] = []
        with contextlib.suppress(UnreachableError):  # then it is scored anyway, and delivery drops a repeat
            claims = [claim for claim in self._log.claims() if claim.step == saved.step]
            was_live = any(claim.stamp == IN_TRAINING for claim in claims)
            if was_live and (save := self._log.saves().get(saved.step)) and save.stamp == saved.stamp:
                return None
        if any(claim.stamp == saved.stamp for claim in claims):
            return None
        name = self._name if saved.name in ("", ".") else f"{self._name}/{saved.name}"
        # The folder that had this step may have been deleted since, so the listing does not show it.
        if claims and outranks(holder := self._log.record(claims[-1]).origin.checkpoint, name, saved.step):
            return Skipped(saved.name, f"its step, {saved.step}, is that of {PurePosixPath(holder).name}")

        def place(origin: Origin) -> Place:
            if any(claim.fingerprint == origin.fingerprint for claim in claims):
                raise _AlreadyScoredError
            if not saved.is_intact():  # so the worker may have read a later step's weights
                raise CheckpointError(f"{saved.name} changed while it was being read.")
            return Place(self.run_id, saved.step, saved.stamp)

        converts = bool(self._services.settings.convert_command)
        fetch = partial(download_checkpoint, saved.place, converts=converts) if is_url(saved.place) else None
        with contextlib.suppress(_AlreadyScoredError), self._refits.sharing.scoring():
            return self._scoring.score(Source(name, fetch, None if fetch else saved.place), place)
        return None

    def _conclude(self, saved: Saved, job: Future[Outcome | None], last_call: bool) -> None:
        try:
            outcome = job.result()
        except FATAL:
            raise
        except Exception as error:
            outcome = _gap_for(saved, error)
            # The checkpoint is not at fault, so it stays held for another try, or for the next watcher.
            if outcome.state == "failed" and isinstance(error, (*PASSING_FAULTS, ClusterError)):
                if not last_call:
                    self._backlog.retry(saved, RETRY_SECONDS, only_once=isinstance(error, ClusterError))
                self._news.append(outcome)
                return
        if isinstance(outcome, Evaluation):
            self._refits.scored(saved)
        self._unsent.append(saved)
        self._news += [outcome] if outcome else []


def _gap_for(saved: Saved, error: Exception) -> Gap:
    with contextlib.suppress(Exception):  # a bucket that cannot be listed may still have it
        if not (saved.files and saved.is_intact()):
            return missed(saved, "deleted or overwritten")
    cause = str(error) if isinstance(error, TinyopsError) else f"{type(error).__name__}: {first_line(error)}."
    return Gap(saved.step, saved.stamp, "failed", cause)
