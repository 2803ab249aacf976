"""Logged evaluations are checked for drift, and each alert is raised once."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace

from tinyops.bank.bank import Bank
from tinyops.bank.ref import BankRef
from tinyops.errors import TrackingError
from tinyops.procedures.drift.detect import Alert, Drift, judge_signals
from tinyops.progress import log
from tinyops.stats.drift_signals import FEWEST_READINGS
from tinyops.tracking.alerts import Episode, logs_of_bank, note_check, read_alerts, write_alert
from tinyops.tracking.lease import upkeep_run
from tinyops.tracking.run_log import Claim, RunLog
from tinyops.workflows.banks.prepare import metric_name
from tinyops.workflows.banks.resolve import resolve_bank
from tinyops.workflows.drift.readings import Readings
from tinyops.workflows.services import Services
from tinyops.workflows.webhook import announce


@dataclass(frozen=True)
class Checked:
    """What a check found in one run, with the run's alerts so far."""

    run_id: str
    steps: Sequence[int]
    drift: Drift
    episodes: Sequence[Episode]


class Monitor:
    """Keeps one run's alerts up to date. It reads each evaluation once."""

    def __init__(self, services: Services, bank: Bank, run_log: RunLog) -> None:
        self._settings, self._bank, self._log = services.settings, bank, run_log
        self.readings = Readings(bank, run_log)
        self._announced: set[str] = set()

    def check(self, pooled: Sequence[tuple[RunLog, Claim]] = ()) -> Checked:
        """Check the run's own evaluations, or else `pooled` ones, which are numbered in place of steps."""
        own = {} if pooled else {step: (self._log, claim) for step, claim in self._log.current_claims().items()}
        by_step = dict(enumerate(pooled, 1)) | own
        signals = self.readings.read(list(by_step.values()))
        drift, steps = judge_signals(self._bank, signals, self._settings.drift_tolerance), list(by_step)
        episodes = read_alerts(self._log)
        changed = [
            replace(episode, state="recovered")
            for episode in episodes
            if episode.is_open and (standing := drift.scenarios.get(episode.scenario)) and not standing.suspect
        ]
        changed += filter(None, (_opened(alert, episodes, steps) for alert in drift.alerts))
        for episode in changed:
            write_alert(self._log, episode, steps[-1])
            if episode.is_open:
                log.warning("%s It shows from step %d of run %s.", episode.message, episode.since, self._log.run_id)
            else:
                log.info("The drift in %s has passed.", episode.scenario)
        episodes = read_alerts(self._log) if changed else episodes
        if own and any(standing.audited >= FEWEST_READINGS for standing in drift.scenarios.values()):
            with suppress(TrackingError):  # a login that may only read can still check
                note_check(self._log, steps[-1])
        for episode in episodes:
            self._announce(episode)
        return Checked(self._log.run_id, steps, drift, episodes)

    def _announce(self, episode: Episode) -> None:
        """Send an alert to the webhook, once. A failed delivery is tried again at the next check."""
        if episode.state == "recovered" or episode.key in self._announced:
            return
        run_id, details = self._log.run_id, {"alert": {"run_id": self._log.run_id, **asdict(episode)}}
        text = f"{episode.message} It shows from step {episode.since} of run {run_id}."
        if announce(self._settings, f"{run_id} {self._log.series}.{episode.key}", text, details):
            self._announced.add(episode.key)


def _opened(alert: Alert, episodes: Sequence[Episode], steps: Sequence[int]) -> Episode | None:
    """Return the episode that an alert opens, or None if the run has it already, be it open or refitted."""
    own = [episode for episode in episodes if episode.scenario == alert.scenario]
    if any(one.state != "recovered" and (one.cause == "leak" or alert.cause != "leak") for one in own):
        return None
    number = sum(one.cause == alert.cause for one in own)
    place = steps[-1], steps[alert.since]
    return Episode(alert.scenario, alert.cause, alert.size, *place, str(alert), metric_name(alert.scenario), number)


def runs_of(services: Services, bank: Bank, ref: BankRef, run_ids: Sequence[str] = ()) -> list[RunLog]:
    """Return the runs that were scored with the bank: those given, or else all."""
    logs = logs_of_bank(services.store, services.settings.series, ref, bank.digest)
    for run_id in set(run_ids).difference(one.run_id for one in logs):
        pinned = services.run_log(run_id).pinned_bank()
        raise TrackingError(
            f"The run {run_id} was scored with {pinned.ref}, not {ref}. Give that as --bank."
            if pinned
            else f"The run {run_id} has no evaluations in the series {services.settings.series!r}. Check the id."
        )
    return [one for one in logs if one.run_id in run_ids or not run_ids]


def pooled_log(services: Services, bank: Bank) -> RunLog:
    """Return the run that keeps the alerts of the bank's short runs."""
    return services.run_log(upkeep_run(services.settings, f"short runs of {bank.digest}")[1])


def check_runs(services: Services, given: str, run_ids: Sequence[str] = ()) -> tuple[BankRef, list[Checked]]:
    """Check the bank's runs. Those too short to show drift alone are checked together, in order of time."""
    pinned = services.run_log(run_ids[0]).pinned_bank() if run_ids else None
    bank, ref = resolve_bank(services, given, pinned.ref if pinned else None)
    claims = {run_log: run_log.current_claims() for run_log in runs_of(services, bank, ref, run_ids)}
    if not any(claims.values()):
        raise TrackingError(
            f"MLflow at {services.store.name} has no evaluations with {ref}. "
            "Check the tracking URI, or give the version that the runs began with, as NAME/VERSION."
        )
    long = [run_log for run_log, own in claims.items() if len(own) >= FEWEST_READINGS or run_ids]

    def check(run_log: RunLog, pooled: Sequence[tuple[RunLog, Claim]] = ()) -> Checked:
        found = (monitor := Monitor(services, bank, run_log)).check(pooled)
        monitor.readings.store()
        return found

    checked = list(map(check, long))
    short = [(run_log, claim) for run_log, own in claims.items() if run_log not in long for claim in own.values()]
    if short:
        short.sort(key=lambda pair: pair[1].time)
        checked.append(check(pooled_log(services, bank), short))
    return ref, checked
