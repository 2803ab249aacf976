"""A run's stored outputs are graded again under another protocol or other extractors, with no model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from tinyops.answering.grading import Grading
from tinyops.bank.ref import BankRef
from tinyops.errors import GradingError, InputError
from tinyops.procedures.measure.observations import MOST_MISSING
from tinyops.protocols.catalog import load_protocol
from tinyops.protocols.generation import Generation
from tinyops.protocols.prompts import Prompt
from tinyops.records import Answer
from tinyops.settings import Settings
from tinyops.tracking.record import Record
from tinyops.tracking.run_log import RunLog
from tinyops.workflows.banks.prepare import BankOptions, PreparedBank
from tinyops.workflows.banks.resolve import resolve_bank
from tinyops.workflows.evaluate.replay import StoredRun, replay
from tinyops.workflows.evaluate.summarise import Evaluation
from tinyops.workflows.evaluate.transcript import Transcript
from tinyops.workflows.services import Services


def regrade(
    services: Services, run_id: str, choice: BankOptions, scenario: str | None = None, source: str = "tinyops"
) -> tuple[str, list[Evaluation]]:
    """Grade each step of the series `source` under `choice`, and return the new series' name and evaluations.

    With `scenario`, the protocol is for that one alone.
    """
    services.outbox.send_leftovers()  # or else a step that still waits would be left out
    stored = StoredRun(RunLog(services.store, run_id, source))
    logged = stored.records[0].bank
    choice = replace(choice, weighting=logged.lasting_weighting, earlier=logged)
    prepared = _open(services, choice, scenario, logged.ref)
    return replay(services, prepared, stored, partial(_regraded, services.settings, prepared))


def _open(services: Services, choice: BankOptions, scenario: str | None, pinned_ref: BankRef) -> PreparedBank:
    """Prepare the run's own bank, unless another is given, keeping the shots that it holds."""
    if scenario and choice.protocol:
        choice = replace(choice, protocol={scenario: choice.protocol})  # type: ignore[dict-item]
    is_bare = pinned_ref.kind in ("items", "object")
    if choice.bank is None and (choice.items is not None or (choice.task and is_bare)):
        return choice.open(services)
    if choice.bank is None and is_bare:
        raise InputError(
            f"The run was evaluated on {pinned_ref}. Give them again with --items or --task, or give --bank."
        )
    built_in = BankRef(kind="combined", parts=tuple(one for one in pinned_ref.banks if one.kind == "built-in"))
    bank, ref = resolve_bank(services, choice.bank or pinned_ref, built_in)
    if (given := choice.protocol) and choice.fewshot is None:
        named = given if isinstance(given, Mapping) else dict.fromkeys(bank.scenarios, given)
        protocols = {name: load_protocol(one) for name, one in named.items()}
        for name in protocols.keys() & bank.protocols.keys():
            shots = bank.protocols[name].model_dump(include={"shots", "examples"})
            protocols[name] = protocols[name].model_copy(update=shots)
        choice = replace(choice, protocol=protocols)
    return replace(replace(choice, bank=bank).open(services), ref=ref)


def _regraded(settings: Settings, prepared: PreparedBank, record: Record, stored: Transcript) -> Transcript:
    grading, distinct = Grading(settings), {(one.item_id, one.trial): one for one in (*stored.answers, *stored.full)}
    graded = dict(zip(distinct, _grade(grading, prepared, [*distinct.values()], record.step), strict=True))
    answers, opening, full = (
        [graded[one.item_id, one.trial] for one in some] for some in (stored.answers, stored.opening, stored.full)
    )
    return replace(stored, answers=answers, opening=opening, full=full, counts=grading.counts)


def _grade(grading: Grading, prepared: PreparedBank, answers: Sequence[Answer], step: int) -> list[Answer]:
    prompts = [_prompt_behind(answer, prepared, step) for answer in answers]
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


def _prompt_behind(answer: Answer, prepared: PreparedBank, step: int) -> Prompt:
    if not prepared.would_ask(answer):
        raise InputError(
            f"Item {answer.item_id!r} is gone, or has another prompt or decoding than it had at step {step}. "
            "Change only the grading, or run the model again with `tinyops eval`."
        )
    prompt = prepared.prompt_for(answer.item_id)
    if not (answer.prompt or prompt.options):
        raise InputError("The run holds no outputs, since its bank is private. Use `tinyops eval`, which caches them.")
    return prompt


def _rescored(prompt: Prompt, answer: Answer) -> Answer:
    scoring, answer = prompt.protocol.scoring, replace(answer, scenario=prompt.item.scenario)
    if isinstance(scoring, Generation):
        return answer
    return replace(answer, **scoring.outcome(prompt.options, np.array(answer.log_likelihoods)))
