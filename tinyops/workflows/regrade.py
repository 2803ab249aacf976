"""Grading a run's stored outputs again, with no model."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from tinyops.answering.grading import Grading
from tinyops.errors import GradingError, InputError
from tinyops.procedures.measure import MOST_MISSING, estimate
from tinyops.procedures.sampling import averages, summarise
from tinyops.progress import task
from tinyops.protocols.catalog import load_protocol
from tinyops.protocols.generation import Generation
from tinyops.protocols.prompts import Prompt
from tinyops.records import Answer
from tinyops.tracking.record import Record
from tinyops.tracking.run_log import RunLog
from tinyops.workflows.asking import AskableBank, BankChoice
from tinyops.workflows.banks import resolve_bank
from tinyops.workflows.evaluation import Evaluation, diagnose, estimate_metrics, flagged, full_metrics, sample_metrics
from tinyops.workflows.scoring import Scoring
from tinyops.workflows.services import Services


def regrade(
    services: Services, run_id: str, choice: BankChoice, scenario: str | None = None, source: str = "tinyops"
) -> tuple[str, list[Evaluation]]:
    """Grade each step of the series `source` under `choice`, and return the new series' name and evaluations.

    With `scenario`, the protocol is for that one alone.
    """
    stored = RunLog(services.store, run_id, source)
    if not (pinned := stored.pinned_bank()):
        raise InputError(f"The run {run_id} has no evaluations in the series {source!r}. Check --from-series.")
    scoring = Scoring.beside(services, _open(services, choice, scenario, pinned["ref"]), run_id, source)

    evaluations: dict[tuple[int, str], list[Record]] = defaultdict(list)
    for record in (record for kind in ("estimate", "samples", "full") for record in stored.records(kind)):
        evaluations[record.step, record.origin.fingerprint].append(record)
    current = [records for records in evaluations.values() if records[0].kind == "estimate"]
    regraded = []
    with task("Grading", len(current)) as advance:
        for records in current:
            regraded.append(_regrade_step(scoring, {one.kind: (one, stored.answers(one)) for one in records}))
            advance(1)
    return scoring.services.settings.series, regraded


def _open(services: Services, choice: BankChoice, scenario: str | None, pinned_ref: str) -> AskableBank:
    """The run's own bank unless another is given, with the shots that it holds."""
    if scenario and choice.protocol:
        choice = replace(choice, protocol={scenario: choice.protocol})  # type: ignore[dict-item]
    if choice.items is not None and choice.bank is None:
        return choice.open(services)
    if choice.bank is None and " in " in pinned_ref and not pinned_ref.startswith("/"):
        raise InputError(f"The run was evaluated on {pinned_ref}. Give them again with --items, or give --bank.")
    bank, ref = resolve_bank(services, choice.bank or pinned_ref)
    if (given := choice.protocol) and choice.fewshot is None:
        named = given if isinstance(given, Mapping) else dict.fromkeys(bank.scenarios, given)
        protocols = {name: load_protocol(one) for name, one in named.items()}
        for name in protocols.keys() & bank.protocols.keys():
            shots = bank.protocols[name].model_dump(include={"shots", "examples"})
            protocols[name] = protocols[name].model_copy(update=shots)
        choice = replace(choice, protocol=protocols)
    return replace(replace(choice, bank=bank).open(services), ref=ref)


def _regrade_step(scoring: Scoring, stored: Mapping[str, tuple[Record, list[Answer]]]) -> Evaluation:
    bank, record = scoring.askable.bank, stored["estimate"][0]
    distinct = {(answer.item_id, answer.trial): answer for _, answers in stored.values() for answer in answers}
    grading = Grading(scoring.services.settings)
    graded = dict(zip(distinct, _grade(grading, scoring.askable, [*distinct.values()], record.step), strict=True))
    results, diagnostics, samples = {}, {}, {}
    for kind, (old, answers) in stored.items():
        answers = [graded[answer.item_id, answer.trial] for answer in answers]
        audit = tuple(old.result["audit"])
        every: dict[str, list[float]] = defaultdict(list)
        for answer in sorted(answers, key=lambda answer: answer.trial):
            every[answer.item_id].append(answer.score)
        trials = {item: every[item] for item in every.keys() - audit}
        result = estimate(bank, dict.fromkeys(every, np.nan) | averages(every), samples=max(map(len, every.values())))
        diagnostics[kind] = diagnose(answers, trials)
        result = results[kind] = flagged(replace(result, audit=audit), diagnostics[kind])
        if kind == "samples":
            samples = {name: found for name, found in summarise(bank, trials).items() if found.trials > 1}
        metrics = {
            "estimate": estimate_metrics(result, diagnostics[kind]) | grading.counts,
            "samples": sample_metrics(samples),
            "full": full_metrics(result),
        }
        scoring.post(old.run_id, old.step, old.origin, old.stamp, kind, result, metrics[kind], answers)
    scoring.services.outbox.send(record.run_id)
    return Evaluation(
        **vars(results["estimate"]),
        origin=record.origin,
        run_id=record.run_id,
        step=record.step,
        diagnostics=diagnostics["estimate"],
        full=results.get("full"),
        samples=samples,
    )


def _grade(grading: Grading, askable: AskableBank, answers: Sequence[Answer], step: int) -> list[Answer]:
    prompts = [_prompt_behind(answer, askable, step) for answer in answers]
    answers = [_rescored(prompt, answer) for prompt, answer in zip(prompts, answers, strict=True)]
    graded = grading.grade(prompts, answers)
    for scenario in {answer.scenario for answer in graded}:
        own = [answer for answer in graded if answer.scenario == scenario]
        if len(failed := [answer for answer in own if answer.failure]) > MOST_MISSING * len(own):
            raise GradingError(
                f"Grading failed for {len(failed)} of {len(own)} answers of {scenario!r} at step {step}, "
                f"too many for a score: {failed[0].failure}."
            )
    return graded


def _prompt_behind(answer: Answer, askable: AskableBank, step: int) -> Prompt:
    if not askable.would_ask(answer):
        raise InputError(
            f"Item {answer.item_id!r} is gone, or has another prompt or decoding than it had at step {step}. "
            "Change only the grading, or run the model again with `tinyops eval`."
        )
    prompt = askable.prompt_for(answer.item_id)
    if not (answer.prompt or prompt.options):
        raise InputError("The run holds no outputs, since its bank is private. Use `tinyops eval`, which caches them.")
    return prompt


def _rescored(prompt: Prompt, answer: Answer) -> Answer:
    scoring, answer = prompt.protocol.scoring, replace(answer, scenario=prompt.item.scenario)
    if isinstance(scoring, Generation):
        return answer
    return replace(answer, **scoring.outcome(prompt.options, np.array(answer.log_likelihoods)))
