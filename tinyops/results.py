"""What a measurement found."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any

FLAGS = {
    "above_range": "The model is stronger than every reference model, so the estimate leans less on the bank.",
    "below_range": "The model is weaker than every reference model, so the estimate leans less on the bank.",
    "missing_answers": "Some of the items asked got no answer. They are left out, and the interval is wider for it.",
}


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

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"flags": list(self.flags)}


@dataclass(frozen=True)
class Result(Mapping[str, Estimate]):
    """An estimate for each scenario, by name."""

    scenarios: Mapping[str, Estimate]
    mean: Estimate
    answers: Mapping[str, float]
    """Scores by item id, without the missing ones."""
    audit: tuple[str, ...] = ()
    """Ids of the audit items. They check the estimate, so they are no part of it."""

    def __getitem__(self, scenario: str) -> Estimate:
        return self.scenarios[scenario]

    def __iter__(self) -> Iterator[str]:
        return iter(self.scenarios)

    def __len__(self) -> int:
        return len(self.scenarios)

    def to_dict(self) -> dict[str, Any]:
        return {
            "scenarios": {name: found.to_dict() for name, found in self.items()},
            "mean": self.mean.to_dict(),
            "answers": dict(self.answers),
            "audit": list(self.audit),
        }
