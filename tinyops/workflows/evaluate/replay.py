"""A run's stored answers, step by step, for estimating from them again with no model."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tinyops.errors import InputError
from tinyops.records import Answer
from tinyops.tracking.record import Record
from tinyops.tracking.run_log import RunLog
from tinyops.workflows.banks.prepare import metric_name
from tinyops.workflows.evaluate.score import Place


@dataclass(frozen=True)
class StoredStep:
    """What a run holds of one step's current weights."""

    record: Record
    """That of the estimate."""
    answers: Sequence[Answer]
    """Those behind the estimate."""
    full: Sequence[Answer]
    """The answers to every item, if `--full` asked for them."""
    opening: Collection[str]
    has_samples: bool

    @property
    def place(self) -> Place:
        return Place(self.record.run_id, self.record.step, self.record.origin, self.record.stamp)


class StoredRun:
    """The steps of one series. Each one's answers are downloaded when its turn comes."""

    def __init__(self, run_log: RunLog) -> None:
        self._log, self.records = run_log, run_log.records()
        if not self.records:
            raise InputError(
                f"The run {run_log.run_id} has no evaluations in the series {run_log.series!r}. Check --from-series."
            )

    def __iter__(self) -> Iterator[StoredStep]:
        others: dict[tuple[int, str], dict[str, Record]] = defaultdict(dict)
        for other in (*self._log.records("full"), *self._log.records("samples")):
            others[other.step, other.origin.fingerprint][other.kind] = other
        for record in self.records:
            own, answers = others[record.step, record.origin.fingerprint], self._log.answers(record)
            full = self._log.answers(own["full"]) if "full" in own else []
            opening = record.result["opening"] if "opening" in record.result else _opening(record, answers)
            yield StoredStep(record, answers, full, set(opening), "samples" in own)


def _opening(record: Record, answers: Sequence[Answer]) -> Iterator[str]:
    """Yield the opening of a record in format 1, which does not name it: the first answers, whose mean it logged."""
    anchors = [
        one for one in answers if one.right_log_probability is not None and one.item_id not in record.result["audit"]
    ]
    for scenario in {answer.scenario for answer in anchors}:
        own = [answer for answer in anchors if answer.scenario == scenario]
        means = np.cumsum([answer.right_log_probability or 0 for answer in own]) / np.arange(1, len(own) + 1)
        logged = record.metrics.get(f"{metric_name(scenario)}/right_log_probability", means[-1])
        yield from (answer.item_id for answer in own[: 1 + np.abs(means - logged).argmin()])
