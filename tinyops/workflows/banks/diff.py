"""Comparing versions of a bank, and carrying a run's history over to another."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tinyops.bank.bank import Bank
from tinyops.errors import BankError
from tinyops.procedures.measure.measure import measure
from tinyops.results import Result
from tinyops.stats.constants import ESTIMATOR_VERSION
from tinyops.tracking.banks import errors_in_points
from tinyops.tracking.run_log import RunLog
from tinyops.workflows.banks.prepare import BankOptions
from tinyops.workflows.evaluate.publish import Evaluation
from tinyops.workflows.evaluate.replay import StoredRun, StoredStep
from tinyops.workflows.evaluate.score import Scoring
from tinyops.workflows.evaluate.summarise import answers_to, summarise
from tinyops.workflows.services import Services


@dataclass(frozen=True)
class Difference:
    what: str
    old: Any
    new: Any


def differences(old: Bank, new: Bank) -> list[Difference]:
    """What a user would want to know before moving from one bank to the other."""
    before, after = _facts(old), _facts(new)
    found = [Difference(name, before.get(name), after.get(name)) for name in before | after]
    for what, listed in _members(old, new):
        only = [sorted(set(one) - set(other)) for one, other in (listed, listed[::-1])]
        found.append(Difference(f"{what} in this one alone", *(names or None for names in only)))
    kept = (item for item in old.items if item.item_id in new.column_of)
    if changed := [item.item_id for item in kept if item != new.items[new.column_of[item.item_id]]]:
        found.append(Difference("items whose text differs", None, changed))
    return [difference for difference in found if difference.old != difference.new]


def rescore(services: Services, run_id: str, choice: BankOptions, source: str) -> tuple[str, list[Evaluation]]:
    """Estimate each step again from its stored answers, into a series of its own, whose name is returned too."""
    stored = StoredRun(run_log := RunLog(services.store, run_id, source))
    records = stored.records
    # A bank that is given here has a weighting of its own, which only one that the user asked for outranks.
    prepared = replace(choice, weighting=records[0].bank.get("weighting")).open(services)
    if not prepared.shares_protocols(records[0].bank):
        raise BankError(
            f"The run was answered under {records[0].bank['protocols']}, and this bank asks by "
            f"{prepared.identity['protocols']}. Ask the checkpoints again with `tinyops watch --once --series NAME`."
        )
    if "extractors" in prepared.identity:  # the stored grades are taken as they are
        run_log.check_extractors(prepared.identity, records[0].bank)
    scoring = Scoring.beside(services, prepared, run_id, source)
    evaluations = [_rescore_step(scoring, step) for step in stored]
    services.outbox.send(run_id)
    return scoring.services.settings.series, evaluations


def _rescore_step(scoring: Scoring, step: StoredStep) -> Evaluation:
    prepared, logged = scoring.prepared, Result.from_dict(step.record.result)
    answers, full = (list(filter(prepared.would_ask, some)) for some in (step.answers, step.full))
    opening = answers_to(step.opening, answers)
    whole = summarise(prepared.bank, full) if len({one.item_id for one in full}) == len(prepared.bank.items) else None
    scenario_of = {answer.item_id: answer.scenario for answer in answers}
    audit = tuple(item for item in logged.audit if item in scenario_of)
    is_unchanged = step.record.bank["digest"] == prepared.bank.digest and all(
        str(found.estimator).endswith(f"/{ESTIMATOR_VERSION}") for found in logged.values()
    )
    if whole and not is_unchanged:  # every answer is there, so the bank can ask as it would ask the model
        count = max(Counter(map(scenario_of.get, audit)).values(), default=0)
        seed, known = scoring.audit_seed(step.record.origin), whole.result.answers
        asked = measure(prepared.bank, lambda item_ids: [known.get(item, math.nan) for item in item_ids], count, seed)
        answers, audit = answers_to(asked.answers, full), asked.audit
    return scoring.publish(step.place, summarise(prepared.bank, answers, audit, opening), whole, step.has_samples)


def _facts(bank: Bank) -> dict[str, Any]:
    facts: dict[str, Any] = {"digest": bank.digest, "reference models": len(bank.models), "seed": bank.seed}
    errors = errors_in_points(bank)
    for scenario, fit in bank.fits.items():
        scores, protocol = bank.reference_scores(scenario).values(), bank.protocols.get(scenario)
        own = fit.model_dump(include={"method", "anchors", "weighting", "beats_random"}) | {
            "items": len(bank.columns[scenario]),
            "protocol": protocol and f"{protocol.name} {protocol.digest}",
            "reference range": f"{100 * min(scores):.1f} to {100 * max(scores):.1f}" if scores else None,
            "cross-validated error": errors.get(scenario),
        }
        facts |= {f"{scenario}: {name}": value for name, value in own.items()}
    return facts


def _members(old: Bank, new: Bank) -> Iterator[tuple[str, tuple[Sequence[str], Sequence[str]]]]:
    yield "reference models", (old.models, new.models)
    yield "items", (list(old.column_of), list(new.column_of))
    yield "one-round anchors", (old.fixed_anchors(), new.fixed_anchors())
