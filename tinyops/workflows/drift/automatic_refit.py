"""Beside scoring, a watcher checks for drift, keeps the checkpoints that show it, and refits the bank."""

import threading
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from tinyops.bank.ref import BankRef
from tinyops.checkpoints.files import is_url
from tinyops.checkpoints.saved import Saved
from tinyops.cluster.sharing import WorkerSharing
from tinyops.errors import TinyopsError, first_line
from tinyops.procedures.drift.refit_bank import FEWEST_NEW
from tinyops.progress import log
from tinyops.tracking.alerts import Episode, read_alerts
from tinyops.tracking.run_log import RunLog
from tinyops.workflows.banks.prepare import PreparedBank
from tinyops.workflows.drift.lineage import Lineage
from tinyops.workflows.drift.monitor import Checked, Monitor
from tinyops.workflows.drift.new_models import MOST_CHECKPOINTS, kept_for_refit
from tinyops.workflows.drift.refit import Refit, awaits_refit
from tinyops.workflows.services import Services


class AutomaticRefit:
    """A watcher's checks and refits. They run in threads of their own, and no fault of theirs stops the scoring."""

    def __init__(self, services: Services, prepared: PreparedBank, run_log: RunLog, folder: str) -> None:
        self._services, self._prepared, self._log, settings = services, prepared, run_log, services.settings
        self.sharing = WorkerSharing(lambda: services.pool.capacity)
        self._monitor = Monitor(services, prepared.bank, run_log)
        bank = prepared.bank
        self._refittable = bank.staged.keys() - bank.other_protocol if settings.refit_items else set()
        keeps = self._refittable and not is_url(folder)
        self._kept = kept_for_refit(Path(folder), run_log.run_id, settings) if keeps else None
        self._checks = ThreadPoolExecutor(1)
        self._refitting: threading.Thread | None = None
        self._said: set[str] = set()

    def scored(self, saved: Saved) -> None:
        """Keep a checkpoint that has just been scored, and check for drift. Call it before the release."""
        if self._kept:
            self._kept.hold(saved)
        self._checks.submit(self._safely, "check for drift", self._check)

    def finish(self) -> None:
        """Wait for the last check, and for the refit that it calls for."""
        self._checks.shutdown()
        self._safely("check for drift", self._check_last)

    def close(self) -> None:
        """Stop checking, and remove the folder of kept checkpoints if it is empty."""
        self._checks.shutdown(wait=False, cancel_futures=True)
        if self._kept:
            self._kept.tidy()

    @property
    def _is_refitting(self) -> bool:
        return bool(self._refitting and self._refitting.is_alive())

    def _check(self) -> None:
        self._keep_newest(MOST_CHECKPOINTS)
        checked = self._monitor.check()
        settled = {one.scenario for one in checked.episodes if one.state == "refitted" or _is_open_leak(one)}
        if not any(checked.drift.scenarios[name].suspect for name in self._refittable - settled):
            self._keep_newest(0, among=checked.steps)
        # While the watcher catches up, more checkpoints are on their way.
        due = self._due(checked, MOST_CHECKPOINTS if self.sharing.scorers else FEWEST_NEW)
        if due and not self._is_refitting:
            self._refitting = threading.Thread(target=self._refit, args=[due], daemon=True)
            self._refitting.start()

    def _check_last(self) -> None:
        self._monitor.readings.store()
        if self._refitting:
            self._refitting.join()
        is_open = any(episode.is_open for episode in read_alerts(self._log))
        if is_open and (due := self._due(self._monitor.check(), FEWEST_NEW)):
            self._refit(due)
        if not (is_open and awaits_refit(self._log)):
            self._keep_newest(0)

    def _due(self, checked: Checked, fewest: int) -> set[str]:
        """Return the scenarios whose alerts have enough checkpoints that no refit has seen."""
        leaking = any(map(_is_open_leak, checked.episodes))
        return {
            one.scenario
            for one in checked.episodes
            if one.is_open and one.scenario in self._refittable and not (leaking and one.tried_until >= 0)
            if sum(step >= one.since and step > one.tried_until for step in checked.steps) >= fewest
        }

    def _refit(self, scenarios: set[str]) -> None:
        for part in self._prepared.ref.banks:
            self._safely("refit", partial(self._refit_part, part, scenarios))

    def _refit_part(self, ref: BankRef, scenarios: set[str]) -> None:
        lineage, cool_down = Lineage(self._services, ref), self._services.settings.refit_cool_down_seconds
        if scenarios.intersection(lineage.bank.scenarios):
            refit = Refit(self._services, lineage, lambda: self._prepared, self.sharing, cool_down)
            log.info("%s", refit.from_runs([self._log], lineage.fit_on_ray).message)

    def _keep_newest(self, count: int, among: Collection[int] | None = None) -> None:
        if self._kept and not self._is_refitting:
            for saved in sorted(self._kept.held(), key=lambda saved: -saved.step)[count:]:
                if among is None or saved.step in among:
                    self._kept.release(saved)

    def _safely(self, action: str, work: Callable[[], None]) -> None:
        try:
            work()
        except Exception as error:
            fault = str(error) if isinstance(error, TinyopsError) else f"{first_line(error)}."
            if fault not in self._said:
                self._said.add(fault)
                log.warning("Could not %s: %s", action, fault)


def _is_open_leak(episode: Episode) -> bool:
    return episode.is_open and episode.cause == "leak"
