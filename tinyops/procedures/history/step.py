"""A history keeps each checkpoint's answers as a `Step`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from tinyops.bank.bank import Bank
from tinyops.procedures.measure.choices import choices_of
from tinyops.procedures.measure.estimate import estimate
from tinyops.records import Evidence
from tinyops.results import Design, Result
from tinyops.stats.choices import Choices

LEAST_AGREEMENT = 0.95
"""The share of a baseline's scores that must follow from its log-likelihoods for those to be used."""


@dataclass(frozen=True)
class Answers:
    """One checkpoint's answers in one scenario. Each array has an entry for each item that got a score."""

    positions: np.ndarray
    scores: np.ndarray
    log_likelihoods: np.ndarray
    """(items, choices), padded with zeros. An item for which none were given has NaN."""
    is_targeted: np.ndarray
    is_in_panel: np.ndarray

    def lined_up(self, positions: np.ndarray, choices: Choices) -> tuple[np.ndarray, np.ndarray]:
        """Return the scores and log-likelihoods at these sorted positions, with NaN where there are none."""
        scores, values = np.full(len(positions), np.nan), np.full(choices.present.shape, np.nan)
        known, width = np.isin(self.positions, positions), min(self.log_likelihoods.shape[1], values.shape[1])
        rows = np.searchsorted(positions, self.positions[known])
        scores[rows], values[rows] = self.scores[known], 0
        values[rows, :width] = self.log_likelihoods[known, :width]
        return scores, values


@dataclass(eq=False)
class Step:
    """One checkpoint's evidence, with the way in which its items were picked."""

    bank: Bank
    evidence: Mapping[str, Evidence]
    design: Design
    samples: int = 1
    """How many trials each score is the average of."""
    _choices: dict[str, Choices | None] = field(default_factory=dict, init=False)

    @cached_property
    def alone(self) -> Result:
        """The estimate from this checkpoint alone, without the items that were picked by other steps' answers."""
        untargeted = self.evidence.keys() - set(self.design.targeted)
        return estimate(self.bank, {item: self.evidence[item] for item in untargeted}, samples=self.samples)

    @property
    def scores(self) -> dict[str, float]:
        """The scores by item id, without the missing ones."""
        return {item: float(one) for item, one in self.evidence.items() if not np.isnan(one.score)}

    @cached_property
    def answers(self) -> dict[str, Answers]:
        """The answers in each scenario."""
        scored = [self.bank.column_of[item] for item in self.scores]
        return {name: self._answers(part, np.isin(part, scored)) for name, part in self.bank.columns.items()}

    def failed(self, scenario: str) -> int:
        """Return how many of a scenario's items were asked and got no score."""
        return sum(self.bank.item(item).scenario == scenario for item in self._unscored)

    @cached_property
    def _unscored(self) -> set[str]:
        return self.evidence.keys() - self.scores.keys()

    def choices(self, scenario: str) -> Choices | None:
        """Return the answered items' choices, if the scores follow from the log-likelihoods by the bank's protocol."""
        if scenario not in self._choices:
            answers = self.answers[scenario]
            has_values = not np.isnan(answers.log_likelihoods).all()
            found = choices_of(self.bank, scenario, answers.positions) if has_values else None
            self._choices[scenario] = found if found and _agreement(answers, found) >= LEAST_AGREEMENT else None
        return self._choices[scenario]

    def _answers(self, part: np.ndarray, is_scored: np.ndarray) -> Answers:
        ids = self.bank.ids_of(part[is_scored])
        given = [self.evidence[item].log_likelihoods for item in ids]
        values = np.zeros((len(ids), max((len(own) for own in given if own), default=1)))
        for row, own in zip(values, given, strict=True):
            row[: len(own) if own else None] = own or np.nan
        values[~np.isfinite(values).all(axis=1)] = np.nan
        scores, lists = np.array([self.evidence[item].score for item in ids]), (self.design.targeted, self.design.panel)
        masks = (np.array([item in listed for item in ids], bool) for listed in map(set, lists))
        return Answers(np.flatnonzero(is_scored), scores, values, *masks)


def _agreement(answers: Answers, choices: Choices) -> float:
    scores, values = answers.lined_up(answers.positions, choices)
    margins = choices.margins(values)
    return float(np.mean(((margins > 0) == scores) | (margins == 0), where=np.isfinite(margins)))
