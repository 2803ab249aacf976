"""A bank: items, their protocols, and what was fitted from the reference models' answers."""

import hashlib
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np

from tinyops.protocols.protocol import Protocol
from tinyops.records import Item
from tinyops.stats.gp_irt import Irt

Weighting = Literal["subscenario", "item"]


def columns_by_scenario(items: Sequence[Item]) -> dict[str, np.ndarray]:
    columns: dict[str, list[int]] = {}
    for column, item in enumerate(items):
        columns.setdefault(item.scenario, []).append(column)
    return {scenario: np.array(members) for scenario, members in columns.items()}


def item_weights(items: Sequence[Item], weighting: Weighting) -> np.ndarray:
    """Each item's share of its scenario's score."""
    parts = [(item.scenario, item.subscenario if weighting == "subscenario" else "") for item in items]
    sizes = Counter(parts)
    counts = Counter(scenario for scenario, _ in sizes)
    return np.array([1 / (sizes[part] * counts[part[0]]) for part in parts])


@dataclass(frozen=True, eq=False, repr=False)
class Bank:
    items: tuple[Item, ...]
    protocols: Mapping[str, Protocol]
    method: str
    anchors: int
    """The most items that a measurement asks of one scenario, audit items aside."""
    weighting: Weighting
    seed: int
    models: tuple[str, ...]
    parameters: Mapping[str, np.ndarray]
    anchor_sets: Mapping[str, np.ndarray]
    about: Mapping[str, Any] = field(default_factory=dict)
    """Any JSON: the parent version, credit, the source of the text, `private`."""
    other_protocol: tuple[str, ...] = ()
    """The scenarios that `under` gave a protocol other than the one that the reference models answered by."""

    @cached_property
    def irt(self) -> Irt | None:
        """The items' parameters. None for a bank without reference models."""
        names = ("discrimination", "difficulty", "typical_ability")
        return Irt(*(self.parameters[name] for name in names)) if self.models else None

    def under(self, protocols: Mapping[str, Protocol]) -> "Bank":
        """The same bank, run under other protocols for some scenarios."""
        changed = {
            scenario
            for scenario, protocol in protocols.items()
            if scenario not in self.protocols or protocol.digest != self.protocols[scenario].digest
        }
        other = tuple(sorted(changed.union(self.other_protocol))) if self.models else ()
        return replace(self, protocols={**self.protocols, **protocols}, other_protocol=other)

    def fixed_anchors(self) -> tuple[str, ...]:
        """The best items to ask in one round, as another harness must."""
        return tuple(self.items[column].item_id for column in np.flatnonzero(self.anchor_sets["weights"]))

    @cached_property
    def columns(self) -> dict[str, np.ndarray]:
        """Where each scenario's items stand in `items`."""
        return columns_by_scenario(self.items)

    @cached_property
    def column_of(self) -> dict[str, int]:
        return {item.item_id: column for column, item in enumerate(self.items)}

    @cached_property
    def weights(self) -> np.ndarray:
        return item_weights(self.items, self.weighting)

    @property
    def scenarios(self) -> tuple[str, ...]:
        return tuple(self.columns)

    @property
    def settings(self) -> dict[str, Any]:
        names = ("method", "anchors", "weighting", "seed", "models", "about", "other_protocol")
        return {name: getattr(self, name) for name in names}

    @cached_property
    def digest(self) -> str:
        """A hash of the content, whichever library versions wrote the files."""
        protocols = {scenario: protocol.digest for scenario, protocol in self.protocols.items()}
        items = [(item.item_id, item.scenario, item.subscenario, dict(item.fields)) for item in self.items]
        content = hashlib.sha256(json.dumps([self.settings, protocols, items], sort_keys=True).encode())
        for arrays in (self.parameters, self.anchor_sets):
            for name, array in sorted(arrays.items()):
                content.update(f"{name} {array.dtype} {array.shape}".encode() + array.tobytes())
        return content.hexdigest()[:12]

    def save(self, folder: str | Path) -> None:
        """Write the bank as `folder`, which may be new, empty or another bank."""
        from tinyops.bank.storage import write_bank

        write_bank(self, Path(folder))

    def __repr__(self) -> str:
        return f"Bank({', '.join(self.scenarios)}: {len(self.items)} items, {self.anchors} {self.method} anchors)"
