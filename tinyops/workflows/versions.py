"""Comparing versions of a bank, and carrying a run's history over to another."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tinyops.bank.bank import Bank
from tinyops.errors import BankError, InputError
from tinyops.procedures.measure import estimate, measure
from tinyops.results import Result
from tinyops.tracking.banks import errors_in_points
from tinyops.tracking.record import Record
from tinyops.tracking.run_log import RunLog
from tinyops.workflows.asking import BankChoice
from tinyops.workflows.evaluation import Evaluation, diagnose, estimate_metrics, flagged
from tinyops.workflows.scoring import Scoring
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


def rescore(services: Services, run_id: str, choice: BankChoice, source: str) -> tuple[str, list[Evaluation]]:
    """Estimate each step again from its stored answers, into a series of its own, whose name is returned too."""
    stored = RunLog(services.store, run_id, source)
    if not (records := stored.records()):
        raise InputError(f"The run {run_id} has no evaluations in the series {source!r}. Check --from-series.")
    askable = choice.open(services)
    if not askable.shares_protocols(records[0].bank):
        raise BankError(
            f"The run was answered under {records[0].bank['protocols']}, and this bank asks by "
            f"{askable.identity['protocols']}. Ask the checkpoints again with `tinyops watch --once --series NAME`."
        )
    scoring = Scoring.beside(services, askable, run_id, source)
    whole = {(record.step, record.origin.fingerprint): record for record in stored.records("full")}
    evaluations = []
    for record in records:
        richest = whole.get((record.step, record.origin.fingerprint), record)
        answers = list(filter(askable.would_ask, stored.answers(richest)))
        usable = {answer.item_id for answer in answers}
        known = {item: score for item, score in richest.result["answers"].items() if item in usable}
        result = _estimated(scoring, record, known, 1 + max((answer.trial for answer in answers), default=0))
        answers = [answer for answer in answers if answer.item_id in result.answers]
        diagnostics = diagnose(answers, ())
        result = flagged(result, diagnostics)
        scoring.post(
            run_id,
            record.step,
            record.origin,
            record.stamp,
            "estimate",
            result,
            estimate_metrics(result, diagnostics),
            answers,
        )
        evaluations.append(
            Evaluation(**vars(result), origin=record.origin, run_id=run_id, step=record.step, diagnostics=diagnostics)
        )
    services.outbox.send(run_id)
    return scoring.services.settings.series, evaluations


def _estimated(scoring: Scoring, record: Record, known: Mapping[str, float], samples: int) -> Result:
    """Return the estimate from the `known` scores. Where they are all there, the bank asks as it would the model."""
    bank, audit, seed = scoring.askable.bank, scoring.services.settings.audit, scoring.audit_seed(record.origin)
    if len(known) == len(bank.items):
        return measure(bank, lambda item_ids: [known[item] for item in item_ids], audit, seed, samples=samples)
    return replace(
        estimate(bank, known, samples=samples), audit=tuple(filter(known.__contains__, record.result["audit"]))
    )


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
