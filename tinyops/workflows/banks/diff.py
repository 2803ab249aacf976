"""Two banks, or two versions of one, are compared for `tinyops bank diff`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tinyops.bank.bank import Bank
from tinyops.tracking.banks import errors_in_points


@dataclass(frozen=True)
class Difference:
    """One fact on which two banks differ."""

    what: str
    old: Any
    new: Any


def differences(old: Bank, new: Bank) -> list[Difference]:
    """Return what a user would want to know before moving from one bank to the other."""
    before, after = _facts(old), _facts(new)
    found = [Difference(name, before.get(name), after.get(name)) for name in before | after]
    for what, listed in _members(old, new):
        only = [sorted(set(one) - set(other)) for one, other in (listed, listed[::-1])]
        found.append(Difference(f"{what} in this one alone", *(names or None for names in only)))
    kept = (item for item in old.items if item.item_id in new.column_of)
    if changed := [item.item_id for item in kept if item != new.items[new.column_of[item.item_id]]]:
        found.append(Difference("items whose text differs", None, changed))
    return [difference for difference in found if difference.old != difference.new]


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
