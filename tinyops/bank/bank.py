"""A bank holds items, their protocols, and what was fitted from the reference models' answers."""

import hashlib
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from tinyops.bank.about import About
from tinyops.bank.fits import Fit, ReferenceModel
from tinyops.bank.storage import REMEDY, BankFiles, BankSettings, Manifest, read_files, write_files
from tinyops.errors import BankError
from tinyops.protocols.protocol import Protocol
from tinyops.records import Item, Weighting
from tinyops.stats.anchors import AnchorSet
from tinyops.stats.constants import CAUTION_OFF_ANCHORS
from tinyops.stats.gp_irt import Irt
from tinyops.stats.picking import one_round_items, opening_items
from tinyops.stats.population import Population
from tinyops.stats.population_fit import under_weights
from tinyops.stats.prior import Scenario


def columns_by_scenario(items: Sequence[Item]) -> dict[str, np.ndarray]:
    """Return where each scenario's items stand in `items`."""
    columns: dict[str, list[int]] = {}
    for column, item in enumerate(items):
        columns.setdefault(item.scenario, []).append(column)
    return {scenario: np.array(members) for scenario, members in columns.items()}


def item_weights(items: Sequence[Item], weighting: Weighting) -> np.ndarray:
    """Return each item's share of its scenario's score."""
    parts = [(item.scenario, item.subscenario if weighting == "subscenario" else "") for item in items]
    sizes = Counter(parts)
    counts = Counter(scenario for scenario, _ in sizes)
    return np.array([1 / (sizes[part] * counts[part[0]]) for part in parts])


@dataclass(frozen=True, eq=False, repr=False)
class Bank:
    """All that is needed to estimate a benchmark's scores from a few answers.

    An item's *column* is its place in `items`, and its *position* is its place among its scenario's items.
    """

    items: tuple[Item, ...]
    protocols: Mapping[str, Protocol]
    fits: Mapping[str, Fit]
    seed: int
    references: tuple[ReferenceModel, ...] = ()
    parameters: Mapping[str, np.ndarray] = field(default_factory=dict)
    """The IRT model's by name, and each scenario's `Population` as `<scenario>/<name>`."""
    anchor_sets: Mapping[str, np.ndarray] = field(default_factory=dict)
    """`<scenario>/<fixed or random>/<positions or weights>`."""
    about: About = field(default_factory=About)
    other_protocol: tuple[str, ...] = ()
    """The scenarios that `under` gave a protocol other than the one that the reference models answered by."""
    seeds: Mapping[str, int] = field(default_factory=dict)
    """In a combined bank, the seed of each scenario's own bank, so that it is asked the same items as there."""

    @cached_property
    def columns(self) -> dict[str, np.ndarray]:
        """Where each scenario's items stand in `items`."""
        return columns_by_scenario(self.items)

    @cached_property
    def column_of(self) -> dict[str, int]:
        return {item.item_id: column for column, item in enumerate(self.items)}

    def item(self, item_id: str) -> Item:
        """Return the item with this id."""
        return self.items[self.column_of[item_id]]

    def ids_of(self, columns: np.ndarray) -> list[str]:
        """Return the ids of the items in these columns."""
        return [self.items[column].item_id for column in columns]

    @cached_property
    def weights(self) -> np.ndarray:
        weights = np.empty(len(self.items))
        for scenario, part in self.columns.items():
            weights[part] = item_weights([self.items[column] for column in part], self.fits[scenario].weighting)
        return weights

    @cached_property
    def subscenarios(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """By scenario: the names, and each item's place among them."""
        names = np.array([item.subscenario for item in self.items])
        return {scenario: np.unique(names[part], return_inverse=True) for scenario, part in self.columns.items()}

    @cached_property
    def weighted_by_subscenario(self) -> tuple[str, ...]:
        """The scenarios in which subscenarios of unequal size count equally."""
        return tuple(name for name, part in self.columns.items() if np.ptp(self.weights[part]) > 0)

    @cached_property
    def retired(self) -> np.ndarray:
        """A mask of `about["retired"]`: items that count in the score, but are anchors only if too few others are."""
        listed = set(self.about.get("retired", ()))
        return np.array([item.item_id in listed for item in self.items])

    @property
    def scenarios(self) -> tuple[str, ...]:
        return tuple(self.columns)

    @property
    def models(self) -> tuple[str, ...]:
        return tuple(reference.model for reference in self.references)

    @property
    def anchors(self) -> int:
        """The most items that a measurement asks of one scenario, audit items aside."""
        return max(fit.anchors for fit in self.fits.values())

    @property
    def method(self) -> str:
        return "+".join(dict.fromkeys(self.fits[scenario].method for scenario in self.columns))

    @property
    def weighting(self) -> Weighting:
        """The weighting of the first scenario. Only combined banks can have several."""
        return self.fits[self.scenarios[0]].weighting

    @cached_property
    def irt(self) -> Irt | None:
        """The items' parameters. None for a bank without reference models."""
        return Irt(*(self.parameters[f.name] for f in fields(Irt))) if "difficulty" in self.parameters else None

    @cached_property
    def staged(self) -> dict[str, Scenario]:
        """The model of each scenario that has reference models."""
        return {
            scenario: Scenario(
                self._population(scenario),
                self.weights[part],
                self.subscenarios[scenario][1],
                max(self.fits[scenario].caution, CAUTION_OFF_ANCHORS * (scenario in self.other_protocol)),
                self.seeds.get(scenario, self.seed),
                self.retired[part],
                self.fits[scenario].anchors,
            )
            for scenario, part in self.columns.items()
            if f"{scenario}/scores" in self.parameters
        }

    def _population(self, scenario: str) -> Population:
        fitted = Population(*(self.parameters[f"{scenario}/{f.name}"] for f in fields(Population)))
        is_reweighted = scenario in self.about.get("reweighted", ())
        return under_weights(fitted, self.weights[self.columns[scenario]]) if is_reweighted else fitted

    def reference_scores(self, scenario: str) -> dict[str, float]:
        """Return the true score of each reference model that answered the scenario."""
        if scenario not in self.staged:
            return {}
        rows, scores = self.parameters[f"{scenario}/models"], self.staged[scenario].population.scores
        return {self.references[row].model: float(score) for row, score in zip(rows, scores, strict=True)}

    @property
    def private(self) -> bool:
        return bool(self.about.get("private"))

    @property
    def sampled_scenarios(self) -> list[str]:
        """The scenarios whose protocol draws its outputs at random."""
        return [name for name, protocol in self.protocols.items() if getattr(protocol.scoring, "temperature", 0)]

    def long_scenarios(self, tokens: int) -> list[str]:
        """Return the scenarios whose protocol lets an output run to at least so many tokens."""
        return [name for name, one in self.protocols.items() if getattr(one.scoring, "max_tokens", 0) >= tokens]

    def is_calibrated(self, scenario: str) -> bool:
        """Return whether reference models answered the scenario, under the protocol that it has now."""
        return scenario in self.staged and scenario not in self.other_protocol

    def picks_items(self, scenario: str) -> bool:
        """Return whether reference models help to choose the scenario's items. If not, random ones are asked."""
        fit = self.fits[scenario]
        return scenario in self.staged and (fit.beats_random or not fit.picks_by_answers)

    def anchor_set(self, scenario: str) -> AnchorSet:
        """Return the scenario's items for asking in one round."""
        if not self.picks_items(scenario):
            return self.stored_anchors(scenario, "random")
        if not self.has_earlier_anchors(scenario):
            return self.stored_anchors(scenario, "fixed")
        positions = one_round_items(self.staged[scenario])
        return AnchorSet(positions, np.zeros(len(positions)))

    def stored_anchors(self, scenario: str, name: str) -> AnchorSet:
        """Return the scenario's `fixed` or `random` set, as it stands in the bank's files."""
        return AnchorSet(*(self.anchor_sets[f"{scenario}/{name}/{array}"] for array in ("positions", "weights")))

    def opening(self, scenario: str) -> np.ndarray:
        """Return the positions that every model is asked first."""
        fit = self.fits[scenario]
        if self.picks_items(scenario) and fit.picks_by_answers:
            return opening_items(self.staged[scenario])
        return self.stored_anchors(scenario, "fixed" if self.picks_items(scenario) else "random").positions

    def has_earlier_anchors(self, scenario: str) -> bool:
        """Return whether release 0.1 picked the stored `fixed` set, whose picks hide changes."""
        if not (self.picks_items(scenario) and self.fits[scenario].picks_by_answers):
            return False
        opening, stored = self.opening(scenario), self.stored_anchors(scenario, "fixed").positions
        return not np.isin(opening, stored).all()

    def fixed_anchors(self) -> tuple[str, ...]:
        """Return the ids of the best items to ask in one round, as another harness must."""
        chosen = np.concatenate([part[self.anchor_set(scenario).positions] for scenario, part in self.columns.items()])
        return tuple(self.ids_of(np.sort(chosen)))

    def under(self, protocols: Mapping[str, Protocol]) -> Bank:
        """Return the same bank with other protocols for some scenarios."""
        changed = {
            scenario
            for scenario, protocol in protocols.items()
            if scenario not in self.protocols or protocol.digest != self.protocols[scenario].digest
        }
        other = tuple(sorted(changed.intersection(self.staged).union(self.other_protocol)))
        return replace(self, protocols={**self.protocols, **protocols}, other_protocol=other)

    @property
    def settings(self) -> BankSettings:
        return BankSettings(**{name: getattr(self, name) for name in BankSettings.model_fields})

    @cached_property
    def digest(self) -> str:
        """A hash of the content, whichever library versions wrote the files."""
        protocols = {scenario: protocol.digest for scenario, protocol in self.protocols.items()}
        items = [(item.item_id, item.scenario, item.subscenario, dict(item.fields)) for item in self.items]
        settings = self.settings.model_dump(exclude_none=True)
        content = hashlib.sha256(json.dumps([settings, protocols, items], sort_keys=True).encode())
        for arrays in (self.parameters, self.anchor_sets):
            for name, array in sorted(arrays.items()):
                content.update(f"{name} {array.dtype} {array.shape}".encode() + array.tobytes())
        return content.hexdigest()[:12]

    def save(self, folder: str | Path) -> None:
        """Write the bank as `folder`, which may be new, empty or another bank. `tinyops.load_bank` reads it."""
        manifest = Manifest(digest=self.digest, settings=self.settings, protocols=self.protocols, seeds=self.seeds)
        write_files(BankFiles(manifest, self.items, self.parameters, self.anchor_sets), Path(folder))

    def __repr__(self) -> str:
        return f"Bank({', '.join(self.scenarios)}: {len(self.items)} items, {self.anchors} {self.method} anchors)"


def read_bank(folder: str | Path) -> Bank:
    """Read the bank in `folder`, and check it against its content hash."""
    files = read_files(Path(folder))
    manifest = files.manifest
    rest: dict[str, Any] = vars(manifest.settings) | {"parameters": files.parameters, "anchor_sets": files.anchor_sets}
    bank = Bank(tuple(files.items), manifest.protocols, seeds=manifest.seeds, **rest)
    if bank.digest != manifest.digest:
        raise BankError(f"The bank in {folder} does not match its content hash, so it was changed. {REMEDY}")
    return bank
