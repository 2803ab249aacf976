"""A transcript holds a model's answers on their way to a result. It comes from a model, or from a run's records."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from tinyops.procedures.history.step import Step
from tinyops.records import Answer, Origin
from tinyops.results import Design


@dataclass(frozen=True)
class Place:
    """The run and step at which a checkpoint's records are logged."""

    run_id: str
    step: int
    stamp: str = ""
    """As in `Record.stamp`."""
    is_alone: bool = False
    """Whether the run will have no other step, so that a history would be of no use."""


@dataclass(frozen=True)
class Transcript:
    """All that one checkpoint answered."""

    origin: Origin
    place: Place
    answers: Sequence[Answer]
    """Every trial of every item that counts in the estimate."""
    audit: Sequence[str] = ()
    """The ids of the audit items among them."""
    opening: Sequence[Answer] = ()
    """The answers to the items that every checkpoint is asked first."""
    full: Sequence[Answer] = ()
    """The answers to every item, if the true scores were wanted."""
    has_samples: bool = False
    """Whether items were asked several times, for Bayes@N."""
    counts: Mapping[str, float] = field(default_factory=dict)
    """Further metrics, such as a judge's calls."""
    seconds: Mapping[str, float] = field(default_factory=dict)
    """The time that a worker spent in `load` and in `model`."""
    design: Design | None = None
    """How the run's history picked the items, if it did."""
    others: Mapping[int, Step] = field(default_factory=dict)
    """The run's other steps that it is estimated with."""
    work: Mapping[str, int] = field(default_factory=dict)
    """As in `Record.work`."""


def answers_to(item_ids: Iterable[str], answers: Iterable[Answer]) -> list[Answer]:
    """Return those of the answers that are to these items."""
    wanted = set(item_ids)
    return [answer for answer in answers if answer.item_id in wanted]
