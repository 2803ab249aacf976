"""A bank is refitted, and the new version becomes the current one only if it is better."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from tinyops.cluster.sharing import WorkerSharing
from tinyops.errors import BankError, TrackingError
from tinyops.procedures.drift.refit_bank import FEWEST_NEW, describe_refit, fresh_anchors, refit_bank
from tinyops.tracking.alerts import Episode, read_alerts, write_alert
from tinyops.tracking.lease import Lease
from tinyops.tracking.run_log import RunLog
from tinyops.workflows.banks.full_results import response_sources
from tinyops.workflows.banks.prepare import BankOptions, PreparedBank
from tinyops.workflows.drift.lineage import Lineage, Version
from tinyops.workflows.drift.monitor import Monitor, pooled_log, runs_of
from tinyops.workflows.drift.new_models import choose_models, kept_for_refit, responses_of
from tinyops.workflows.harness.logs import warn_of_other_protocols
from tinyops.workflows.services import Services


@dataclass(frozen=True)
class RefitOutcome:
    """What came of a refit, in a sentence, with the version if one was made."""

    message: str
    version: Version | None = None
    promoted: bool = False


class NotNowError(BankError):
    """The refit could not begin now, but may be possible later."""


@dataclass(frozen=True)
class Refit:
    """The refitting of one bank. `prepared` is called only if checkpoints must be asked."""

    services: Services
    lineage: Lineage
    prepared: Callable[[], PreparedBank]
    sharing: WorkerSharing
    cool_down: float = 0
    promote: bool = True

    def from_runs(self, asked_for: Sequence[RunLog], fit: Callable[[pd.DataFrame], Version]) -> RefitOutcome:
        """Refit from the checkpoints of these runs and of others that drift, and note the outcome on their alerts."""
        if successor := self.promote and self.lineage.successor():
            # New runs find the successor by themselves only if they name a bank in the registry.
            message = f"{successor} is current already. Use --bank {self.lineage.for_new_runs(successor)} for new runs."
            return self._noted(asked_for, RefitOutcome(message, promoted=self.lineage.ref.kind == "registered"))
        logs = {one.run_id: one for one in (*runs_of(self.services, self.lineage.bank, self.lineage.ref), *asked_for)}
        alerts = {run_log: self.open_alerts(run_log) for run_log in logs.values()}
        leaking = [run_log for run_log, own in alerts.items() if any(one.cause == "leak" for one in own)]
        if all(run_log in leaking for run_log in asked_for):
            version = self.lineage.add(fresh_anchors(self.lineage.bank, self._leaked_anchors(leaking)))
            return self._noted(leaking, self._rejected(version))

        sound = [run_log for run_log in alerts if run_log not in leaking]
        first_steps = {
            run_log: min((one.since for one in alerts[run_log]), default=0)
            for run_log in sorted(sound, key=lambda run_log: run_log not in asked_for)
            if alerts[run_log] or run_log in asked_for
        }
        others = [run_log for run_log in sound if run_log not in first_steps]
        models = choose_models(self.services, self.lineage.bank, first_steps, others)
        if len(models) < FEWEST_NEW:
            raise NotNowError(
                f"A refit of {self.lineage.name} needs {FEWEST_NEW} checkpoints under the bank's protocols, and has "
                f"{len(models)}. Keep more, and check that refit_items allows {len(self.lineage.bank.items)} for each."
            )

        def make() -> Version:
            prepared = self.prepared() if models.to_ask else None
            return fit(responses_of(self.services, self.lineage.bank, models, prepared, self.sharing))

        return self._noted(list(first_steps), self.attempt(make))

    def attempt(self, make: Callable[[], Version]) -> RefitOutcome:
        """Make a version, and promote it if it is better. Any fault before that leaves `current` alone."""
        lineage, name = self.lineage, self.lineage.name
        if not self.promote:
            return self._rejected(make())
        lease = Lease(self.services.settings, f"refits of {name}")
        with lease.taken(self.cool_down, self.cool_down) as mine:
            if not mine:
                raise NotNowError(f"Another refit of {name} is running, or has ended within the cool-down. Try later.")
            if not (version := make()).bank.about["refit"]["better"]:
                return self._rejected(version)
            if lease.is_lost or lineage.successor():
                raise TrackingError(
                    f"{name} was refitted or promoted meanwhile, so {version.ref} stays a proposal. "
                    "Compare them with `tinyops bank diff`."
                )
            lineage.promote(version)
        found = describe_refit(version.bank.about["refit"])
        ref = lineage.for_new_runs(version.ref)
        standing = "the current version" if lineage.stays_in_folder else ref
        message = f"{version.ref} is now {standing}: {found} Use --bank {ref} for new runs."
        outcome = RefitOutcome(message, version, promoted=True)
        logs = [*runs_of(self.services, lineage.bank, lineage.ref), pooled_log(self.services, lineage.bank)]
        return self._noted(logs, outcome)

    def open_alerts(self, run_log: RunLog) -> list[Episode]:
        """Return the run's open alerts for this bank's scenarios."""
        return [one for one in read_alerts(run_log) if one.is_open and one.scenario in self.lineage.bank.columns]

    def _rejected(self, version: Version) -> RefitOutcome:
        ref, report = version.ref, version.bank.about["refit"]
        if "new" in report and not report["better"]:
            return RefitOutcome(
                f"{ref} is no improvement, so it is not made current: {describe_refit(report)}", version
            )
        means = f"--bank {ref}" if self.lineage.stays_in_folder else f"tinyops bank promote {ref}"
        return RefitOutcome(f"{ref} is proposed: {describe_refit(report)} Adopt it with `{means}`.", version)

    def _leaked_anchors(self, logs: Sequence[RunLog]) -> set[str]:
        """Return every item that the leaking checkpoints were asked as an anchor."""
        bank, leaked = self.lineage.bank, set[str]()
        for run_log in logs:
            for episode in (one for one in self.open_alerts(run_log) if one.cause == "leak"):
                own = set(bank.ids_of(bank.columns[episode.scenario]))
                claims = [claim for claim in run_log.current_claims().values() if claim.step >= episode.since]
                for result in (run_log.record(claim).result for claim in claims[-3:]):
                    leaked |= own.intersection(result.inferred.keys() & own or result.answers).difference(result.audit)
        return leaked

    def _noted(self, logs: Sequence[RunLog], outcome: RefitOutcome) -> RefitOutcome:
        """Note the outcome on the runs' alerts. A leak stays open, as no other version mends that run's scores."""
        for run_log in logs:
            claims = list(run_log.current_claims().values())
            for episode in self.open_alerts(run_log):
                step = claims[-1].step if claims else episode.step
                state = "refitted" if outcome.promoted and episode.cause != "leak" else "open"
                write_alert(run_log, replace(episode, state=state, note=outcome.message, tried_until=step), step)
        return outcome


def refit_by_hand(
    services: Services,
    choice: BankOptions,
    responses: Sequence[str],
    run_ids: Sequence[str],
    name: str | None,
    propose: bool,
) -> RefitOutcome:
    """Refit from `responses`, or else from the checkpoints of the given runs, of those that drift, or of all."""
    lineage = Lineage(services, str(choice.bank), name)
    if not propose and (successor := lineage.successor()):
        raise BankError(f"The current version is {successor}, not {lineage.ref}. Refit that, or give --propose.")
    sharing, pinned = WorkerSharing(lambda: 1), replace(choice, bank=lineage.ref)
    refit = Refit(services, lineage, lambda: pinned.open(services), sharing, promote=not propose)
    if responses:
        sources = response_sources(services, responses, refit.prepared)
        warn_of_other_protocols(lineage.bank, sources)
        return refit.attempt(lambda: lineage.add(refit_bank(lineage.bank, sources)))
    if not (logs := runs_of(services, lineage.bank, lineage.ref, run_ids)):
        raise BankError(f"No run was scored with {lineage.ref}. Give the new models' responses, as for `bank fit`.")
    for run_log in logs:
        Monitor(services, lineage.bank, run_log).check()
    drifting = [] if run_ids else [run_log for run_log in logs if refit.open_alerts(run_log)]
    outcome = refit.from_runs(drifting or logs, lineage.fit_here)
    for run_log in drifting or logs:
        if not awaits_refit(run_log):  # as it does for another of its combined banks
            _release_kept(services, run_log)
    return outcome


def awaits_refit(run_log: RunLog) -> bool:
    """Return whether the run has an alert that no refit has dealt with, so that its checkpoints stay kept."""
    return any(one.is_open and one.tried_until < 0 for one in read_alerts(run_log))


def _release_kept(services: Services, run_log: RunLog) -> None:
    for claim in run_log.claims()[-1:]:
        kept = kept_for_refit(Path(run_log.record(claim).origin.checkpoint).parent, run_log.run_id, services.settings)
        for saved in kept.held():
            kept.release(saved)
        kept.tidy()
