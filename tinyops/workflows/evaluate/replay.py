"""A run's stored answers are summarised and published again, with no model. `regrade` and `rescore` both do this."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from tinyops.errors import InputError
from tinyops.procedures.history.step import Step
from tinyops.progress import task
from tinyops.records import Answer
from tinyops.results import Design
from tinyops.tracking.record import Record
from tinyops.tracking.run_log import RunLog
from tinyops.workflows.banks.prepare import PreparedBank, metric_name
from tinyops.workflows.evaluate.publish import publish
from tinyops.workflows.evaluate.summarise import Evaluation, step_of, summarise
from tinyops.workflows.evaluate.transcript import Place, Transcript, answers_to
from tinyops.workflows.services import Services


class StoredRun:
    """The steps of one series, each with its estimate's record. A step's answers are downloaded when its turn comes."""

    def __init__(self, run_log: RunLog) -> None:
        self.log, self.records = run_log, run_log.records()
        if not self.records:
            raise InputError(
                f"The run {run_log.run_id} has no evaluations in the series {run_log.series!r}. Check --from-series."
            )

    def __iter__(self) -> Iterator[tuple[Record, Transcript]]:
        others: dict[tuple[int, str], dict[str, Record]] = defaultdict(dict)
        for other in (*self.log.records("full"), *self.log.records("samples")):
            others[other.step, other.origin.fingerprint][other.kind] = other
        # In the order of logging, so that each comes after the steps that it was estimated with.
        for record in sorted(self.records, key=lambda record: record.time):
            own, answers = others[record.step, record.origin.fingerprint], self.log.answers(record)
            full = self.log.answers(own["full"]) if "full" in own else []
            ids = record.result.opening if record.tinyops_record_format > 1 else _opening(record, answers)
            place, opening = Place(record.run_id, record.step, record.stamp), answers_to(ids, answers)
            yield (
                record,
                Transcript(
                    record.origin,
                    place,
                    answers,
                    record.result.audit,
                    opening,
                    full,
                    "samples" in own,
                    design=record.result.design,
                ),
            )


def replay(
    services: Services, prepared: PreparedBank, stored: StoredRun, revise: Callable[[Record, Transcript], Transcript]
) -> tuple[str, list[Evaluation]]:
    """Publish each step as `revise` leaves it, and return the new series' name and its evaluations.

    Unless the user has named another series, it is named after the bank.
    """
    series, source = services.settings.series, stored.log.series
    series = prepared.identity.series_beside(source) if series in (source, "tinyops") else series
    services = Services(services.settings.model_copy(update={"series": series}))
    run_log, evaluations = services.run_log(stored.log.run_id), []
    run_log.check_bank(prepared.identity, run_log.pinned_bank())
    steps: dict[int, Step] = {}
    with task("Steps", len(stored.records)) as advance:
        for record, transcript in stored:
            transcript = revise(record, transcript)
            used = transcript.design.steps if transcript.design else ()
            transcript = replace(transcript, others={number: steps[number] for number in used if number in steps})
            steps[record.step] = step_of(prepared.bank, transcript.answers, transcript.design or Design())
            evaluations.append(summarise(prepared.bank, transcript))
            publish(services, prepared, transcript, evaluations[-1])
            services.outbox.send(record.run_id)
            advance(1)
    return series, sorted(evaluations, key=lambda evaluation: evaluation.step)


def _opening(record: Record, answers: Sequence[Answer]) -> Iterator[str]:
    """Yield the opening of a record in format 1, which does not name it: the first answers, whose mean it logged."""
    anchors = [
        one for one in answers if one.right_log_probability is not None and one.item_id not in record.result.audit
    ]
    for scenario in {answer.scenario for answer in anchors}:
        own = [answer for answer in anchors if answer.scenario == scenario]
        means = np.cumsum([answer.right_log_probability or 0 for answer in own]) / np.arange(1, len(own) + 1)
        logged = record.metrics.get(f"{metric_name(scenario)}/right_log_probability", means[-1])
        yield from (answer.item_id for answer in own[: 1 + np.abs(means - logged).argmin()])
