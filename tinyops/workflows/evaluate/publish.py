"""An evaluation is published as records with metrics, which wait in the outbox until MLflow has them."""

from collections.abc import Collection, Mapping
from dataclasses import fields
from typing import get_args

from tinyops.procedures.measure.sampling import Samples
from tinyops.results import Estimate, Result
from tinyops.tracking.record import Kind, Record
from tinyops.tracking.run_log import count_metric
from tinyops.workflows.banks.prepare import PreparedBank, metric_name
from tinyops.workflows.evaluate.diagnostics import Diagnostics
from tinyops.workflows.evaluate.summarise import Evaluation
from tinyops.workflows.evaluate.transcript import Transcript
from tinyops.workflows.services import Services


def publish(
    services: Services,
    prepared: PreparedBank,
    transcript: Transcript,
    evaluation: Evaluation,
    kinds: Collection[Kind] = get_args(Kind),
) -> None:
    """Put a record of each of the `kinds` that the evaluation has into the outbox. `Outbox.send` delivers them."""
    estimate = Result(*(getattr(evaluation, field.name) for field in fields(Result)))
    parts = {"estimate": (estimate, estimate_metrics(estimate, evaluation.diagnostics) | dict(transcript.counts))}
    if evaluation.samples:
        parts["samples"] = estimate, _named({name: _sample_metrics(one) for name, one in evaluation.samples.items()})
    if full := evaluation.full:
        parts["full"] = full, _named({name: {"full": found.score} for name, found in full.with_mean.items()})
    for kind in filter(parts.__contains__, kinds):
        (result, metrics), answers = parts[kind], transcript.full if kind == "full" else transcript.answers
        record = Record(
            run_id=evaluation.run_id,
            step=evaluation.step,
            stamp=transcript.place.stamp,
            origin=transcript.origin,
            series=services.settings.series,
            kind=kind,
            bank=prepared.identity,
            result=result,
            metrics=metrics | {count_metric(kind): len(answers)},
            seconds=transcript.seconds if kind == "estimate" else {},
            work=transcript.work if kind == "estimate" else {},
        )
        services.outbox.put(record, answers, prepared.bank.private)


def estimate_metrics(result: Result, diagnostics: Diagnostics) -> dict[str, float]:
    """Return the metrics that stand for an estimate, named within their series."""
    metrics = {name: _score_metrics(found, diagnostics.get(name, {})) for name, found in result.with_mean.items()}
    for kind, change in {"change_since_start": result.since_start, "change": result.since_previous}.items():
        for name, found in {**change.scenarios, "mean": change}.items() if change else ():
            metrics[name] |= {kind: found.score, f"{kind}_low": found.low, f"{kind}_high": found.high}
    return _named(metrics)


def _score_metrics(found: Estimate, diagnostics: Mapping[str, float]) -> dict[str, float]:
    # A flag's metric repeats the score, so that it marks the point on the score's chart.
    flags = {"flagged": bool(found.flags)} | {f"flags/{flag}": found.score for flag in found.flags}
    # Hardly any run has truncated prompts, and the others need no chart of zeros.
    notable = {name: value for name, value in diagnostics.items() if name != "truncated" or value}
    return {"gp_irt": found.score, "low": found.low, "high": found.high, **flags, **notable}


def _sample_metrics(found: Samples) -> dict[str, float]:
    bayes = {"bayes_at_n": found.bayes.mean, "bayes_at_n_low": found.bayes.low, "bayes_at_n_high": found.bayes.high}
    return bayes | {"avg_at_n": found.average} | {f"pass_at_{k}": value for k, value in found.pass_at.items()}


def _named(by_scenario: Diagnostics) -> dict[str, float]:
    return {f"{metric_name(part)}/{name}": float(x) for part, own in by_scenario.items() for name, x in own.items()}
