"""The page of a training run or of a bank is put together from MLflow, and written as one HTML file."""

from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tinyops.errors import InputError, TrackingError, UnreachableError, first_line
from tinyops.procedures.measure.estimate import mean_of
from tinyops.progress import log
from tinyops.reports.bank_page import bank_page
from tinyops.reports.run_page import run_page
from tinyops.reports.standings import Scored, Standings
from tinyops.results import Result
from tinyops.workflows.banks.resolve import BankLike, resolve_bank
from tinyops.workflows.services import Services

if TYPE_CHECKING:
    from tinyops.tracking.record import Record
    from tinyops.tracking.run_log import RunLog

_DOWNLOADS_AT_ONCE = 8


def report_run(services: Services, run_id: str, out: Path | None = None) -> dict[str, Any]:
    """Write the page, log it to the run, and return where it is and what it found."""
    from tinyops.tracking import run_facts
    from tinyops.tracking.alerts import last_checked, read_alerts

    _check_name(out)
    run, run_log = services.store.run(run_id), services.run_log(run_id)
    series, gaps = run_log.series, run_facts.gaps(run, run_log.series)
    if not (checkpoints := _scored(run_log)):
        remedy = f"Score a checkpoint with `tinyops eval --run-id {run_id}`."
        if others := run_facts.scored_series(run):
            remedy = f"Give --series one of: {', '.join(others)}."
        elif gaps:
            remedy = "Step {} is marked {}: {}".format(*gaps[-1])
        raise InputError(f"The run {run_id} has no scores under {series}/. {remedy}")
    standings = Standings(checkpoints)
    facts = {"name": run.info.run_name or run_id, "run_id": run_id, "series": series, "bank": run_log.pinned_bank()}
    verdicts = run_facts.gate_verdicts(services.store, run, {one.origin.fingerprint: one.step for one in checkpoints})
    facts |= {"alerts": read_alerts(run_log), "drift_checked": last_checked(run_log), "verdicts": verdicts}
    page = run_page(standings, run_facts.loss_history(services.store, run), gaps, facts)
    written = _write(out or Path(f"report-{run_id[:8]}.html"), page)
    try:
        artifact = run_facts.log_report(run_log, page)
    except (TrackingError, UnreachableError) as error:  # such as a login that may only read
        log.warning("The page is not logged to the run. %s", error)
        artifact = None
    best = {"step": standings.best.step, **standings.compared(standings.best).mean.to_dict()}
    best["full"] = standings.best.full and standings.best.full.mean.score
    return {"path": written, "run_id": run_id, "artifact": artifact, "best": best, "tied": standings.tied}


def report_bank(services: Services, ref: BankLike, out: Path | None = None) -> dict[str, Any]:
    """Write a bank's page, and return where it is."""
    _check_name(out)
    bank, fixed_ref = resolve_bank(services, ref)
    return {
        "path": _write(out or Path(f"bank-{bank.digest[:8]}.html"), bank_page(bank, str(fixed_ref))),
        "bank": str(fixed_ref),
    }


def _scored(run_log: RunLog) -> list[Scored]:
    """Return the run's scored steps. A full evaluation counts only while its weights are still the step's."""
    claims = run_log.current_claims()
    weights = {(claim.step, claim.fingerprint) for claim in claims.values()}
    full_claims = [claim for claim in run_log.claims("full") if (claim.step, claim.fingerprint) in weights]
    with ThreadPoolExecutor(_DOWNLOADS_AT_ONCE) as threads:
        estimates = list(threads.map(run_log.record, claims.values()))
        fulls = {record.step: record for record in threads.map(run_log.record, full_claims)}
    revisions = defaultdict(list)
    for later in sorted(estimates, key=lambda record: -record.time):
        for step in {step for own in later.result.hindsight.values() for step in own}:
            revisions[step].append(later)
    return [
        Scored(
            record.step,
            record.origin,
            _in_hindsight(record, revisions[record.step]),
            fulls[record.step].result if record.step in fulls else None,
            partial(run_log.answers, fulls.get(record.step, record)),
        )
        for record in estimates
    ]


def _in_hindsight(record: Record, revisions: Sequence[Record]) -> Result:
    """Return a step's result with each score as the records that were logged after it know it best."""
    scenarios = dict(record.result)
    for name, found in record.result.items():
        known = [one.result.hindsight.get(name, {}).get(record.step) for one in revisions if one.time > record.time]
        if best := min(filter(None, known), key=lambda one: round(one.high - one.low, 4), default=None):
            scenarios[name] = replace(found, **vars(best))
    if scenarios == record.result.scenarios:
        return record.result
    return replace(record.result, scenarios=scenarios, mean=mean_of(scenarios, *record.result.mean.flags))


def _check_name(out: Path | None) -> None:
    # This also keeps a slip from overwriting some other file.
    if out and out.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--out is {out}. Give a file name that ends in .html.")


def _write(out: Path, page: str) -> str:
    try:
        (out := out.expanduser().absolute()).parent.mkdir(parents=True, exist_ok=True)
        out.write_text(page, encoding="utf-8")
    except OSError as error:
        raise InputError(f"Cannot write {out}: {error.strerror or first_line(error)}. Give another --out.") from error
    return str(out)
