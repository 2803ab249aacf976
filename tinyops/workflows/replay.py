"""A run's stored answers, step by step, for estimating from them again with no model."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from tinyops.errors import InputError
from tinyops.records import Answer
from tinyops.tracking.record import Record
from tinyops.tracking.run_log import RunLog
from tinyops.workflows.scoring import Place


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
        # A record in format 1 does not name its opening, which is among the anchors that all steps share.
        shared = set.intersection(*({*one.result["answers"]} - {*one.result["audit"]} for one in self.records))
        for record in self.records:
            own = others[record.step, record.origin.fingerprint]
            full = self._log.answers(own["full"]) if "full" in own else []
            opening = set(record.result.get("opening", shared))
            yield StoredStep(record, self._log.answers(record), full, opening, "samples" in own)
