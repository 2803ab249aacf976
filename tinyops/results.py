"""A measurement's result has an estimate for each scenario."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field
from functools import cache
from typing import Any

from pydantic import TypeAdapter

FLAGS = {
    "above_range": "The model is stronger than every reference model, so the estimate leans less on the bank.",
    "below_range": "The model is as weak as the weakest reference models, or weaker. It may be guessing.",
    "misfit": "The model answers unlike the reference models, so the estimate leans less on the bank.",
    "misaligned": "The answers bear no relation to the items' difficulties. If they are from a file, check its ids.",
    "other_protocol": "The protocol is not the bank's, so the estimate leans less on the bank.",
    "not_anchors": "The answers are not to the bank's anchors. The interval holds unless they were picked by result.",
    "fast_moving": "The run moved so far since its other checkpoints that they hardly help. Score it more often.",
    "cut_off": "Over 5% of the outputs hit the token limit, so the score may be too low. Raise max_tokens.",
    "truncated": "Some prompts lost their start to fit the model's context. Fewer shots would avoid that.",
    "missing_answers": "Some of the items asked got no answer. They are left out, and the interval is wider for it.",
    "missing_scenarios": "Some of the bank's scenarios have no answers, so this is the mean of the others only.",
}


def weighting_notes(scenarios: Iterable[str]) -> list[str]:
    """Return the sentence that goes with the scores of scenarios that are weighted by subscenario, if there are any."""
    names = ", ".join(dict.fromkeys(scenarios))
    return [f"In {names}, each subscenario counts equally, whatever its number of items."] if names else []


@dataclass(frozen=True, slots=True)
class Estimate:
    """A score in [0, 1] with its 95% interval."""

    score: float
    low: float
    high: float
    asked: int
    """How many answers it rests on."""
    flags: tuple[str, ...] = ()
    """Keys of `FLAGS`."""
    anchor_mean: float | None = None
    """The weighted mean of the answers alone. This and the next are the two parts of gp-IRT."""
    p_irt: float | None = None
    effective_sample_size: float | None = None
    """The effective size of the weighted anchors, as a share of their number: 1 when all count equally."""
    subscenarios: Mapping[str, float] = field(default_factory=dict)
    """Scores, where the scenario has several. They rest on few answers each, and have no interval."""
    estimator: str | None = None
    """What made the score, as `staged/2`, `gp-irt/2`, `survey/2` or `history/2`. A mean has none, nor has 0.1."""
    weighting: str | None = None
    """`item`, or `subscenario` where those count equally and differ in size. None where `estimator` is."""

    def to_dict(self) -> dict[str, Any]:
        """Return the estimate as JSON."""
        return asdict(self) | {"flags": list(self.flags)}


@dataclass(frozen=True)
class Interval:
    """A score or a difference of scores, with its 95% interval."""

    score: float
    low: float
    high: float

    @property
    def as_change(self) -> str:
        """The difference and its interval in points, with their signs."""
        return f"{100 * self.score:+.1f} ({100 * self.low:+.1f} to {100 * self.high:+.1f})"


@dataclass(frozen=True)
class Change(Interval):
    """How the mean score has changed since an earlier step."""

    since: int
    scenarios: Mapping[str, Interval]

    def __str__(self) -> str:
        return f"{self.as_change} since step {self.since}"


@dataclass(frozen=True)
class Fall(Interval):
    """A drop between two steps that chance does not explain. Its size is positive."""

    scenario: str
    since: int
    step: int

    def __str__(self) -> str:
        size = f"{100 * self.score:.1f} points ({100 * self.low:.1f} to {100 * self.high:.1f})"
        return f"{self.scenario} fell {size} since step {self.since}"


@dataclass(frozen=True)
class Design:
    """How a run's history picked a step's items and what it knew, which is enough to repeat the estimate."""

    audit: tuple[str, ...] = ()
    panel: tuple[str, ...] = ()
    """The ids of the items that every step is asked."""
    targeted: tuple[str, ...] = ()
    """The ids of those picked by how other steps answered them."""
    extended: tuple[str, ...] = ()
    """The scenarios in which this step was asked many more items, as the run's baseline."""
    steps: tuple[int, ...] = ()
    """The steps that the estimate rests on."""
    baselines: tuple[int, ...] = ()
    """Those of them that are a baseline."""
    looks: int = 0
    """How many other steps the run had."""
    peaks: Mapping[str, int] = field(default_factory=dict)
    """By scenario, the best step since the last fall, against which a slow decline shows."""
    shocks: tuple[int, ...] = ()
    """The steps on either side of each scenario's largest sudden loss, which later steps must allow for."""

    @property
    def landmarks(self) -> set[int]:
        """The steps that the next one rests on, however long ago they were."""
        return {*self.baselines, *self.peaks.values(), *self.shocks}


@dataclass(frozen=True)
class Result(Mapping[str, Estimate]):
    """An estimate for each scenario, by name."""

    scenarios: Mapping[str, Estimate]
    mean: Estimate
    answers: Mapping[str, float]
    """Scores by item id, without the missing ones."""
    audit: tuple[str, ...] = ()
    """Ids of the audit items. They count in the estimate, and check what the anchors alone would have said."""
    unanswered: tuple[str, ...] = ()
    """The bank's scenarios that have no answer, and so no estimate."""
    win_rate: float | None = None
    """The share of reference models that it beats, averaged over the scenarios."""
    opening: tuple[str, ...] = ()
    """Ids of the items that every model is asked first."""
    since_start: Change | None = None
    """The change since the run's first step. This and the following fields are set by a `History`."""
    since_previous: Change | None = None
    falls: tuple[Fall, ...] = ()
    hindsight: Mapping[str, Mapping[int, Interval]] = field(default_factory=dict)
    """By scenario, the scores of the other steps nearby, now that this one is known."""
    inferred: Mapping[str, float] = field(default_factory=dict)
    """The likeliest scores of the bank's anchors, where other items were asked in their place."""
    design: Design | None = None

    def __getitem__(self, scenario: str) -> Estimate:
        return self.scenarios[scenario]

    def __iter__(self) -> Iterator[str]:
        return iter(self.scenarios)

    def __len__(self) -> int:
        return len(self.scenarios)

    @property
    def weighted_by_subscenario(self) -> list[str]:
        """The scenarios whose score is not the plain mean of their items."""
        return [name for name, found in self.items() if found.weighting == "subscenario"]

    @property
    def with_mean(self) -> dict[str, Estimate]:
        """The scenarios' estimates, followed by their mean."""
        return {**self, "mean": self.mean}

    def to_dict(self) -> dict[str, Any]:
        """Return the result as JSON."""
        return _json_form().dump_python(self, mode="json")


@cache
def _json_form() -> TypeAdapter[Result]:
    return TypeAdapter(Result)
