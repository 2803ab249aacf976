"""An estimator gets one scenario's answers, together with what the bank makes of them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tinyops.bank.bank import Bank
from tinyops.stats.constants import (
    BATCH,
    FEWEST_OF_EACH,
    FLAG_CHANCE,
    GUESSING_MARGIN,
    MOST_UNANSWERED,
    UNRELATED_CHANCE,
)
from tinyops.stats.picking import opening_size
from tinyops.stats.posterior import ScorePosterior, score_posterior


@dataclass(frozen=True)
class ScenarioAnswers:
    """A model's answers in one scenario. Arrays have an entry for each of its items, at its position."""

    bank: Bank
    scenario: str
    scores: np.ndarray
    """NaN where there is no answer."""
    log_likelihoods: dict[int, tuple[float, ...]]
    """Those of each choice, by position, where the model gave them."""
    samples: int
    """How many trials each score is the average of."""
    p_irt: float | None
    """The IRT model's estimate, where the reference models answered under the same protocol."""

    @cached_property
    def answered(self) -> np.ndarray:
        """The positions that have a score."""
        return np.flatnonzero(~np.isnan(self.scores))

    @property
    def given(self) -> np.ndarray:
        """The scores at those positions."""
        return self.scores[self.answered]

    @property
    def weights(self) -> np.ndarray:
        return self.bank.weights[self.bank.columns[self.scenario]]

    @cached_property
    def posterior(self) -> ScorePosterior:
        """The posterior over the model's scores on all items. It needs reference models."""
        return score_posterior(self.bank.staged[self.scenario], self.scores)

    @cached_property
    def sampling_deviation(self) -> float:
        """The standard deviation that sampled outputs would leave even if every item were asked."""
        given = self.given
        if self.samples > 1:
            variance = (np.sum(given * (1 - given)) + 0.25) / (len(given) + 1) / (self.samples - 1)
        else:  # one trial shows no variance, so it is taken to be the most that the mean allows
            mean = (given.sum() + 0.5) / (len(given) + 1)
            variance = mean * (1 - mean) * (self.scenario in self.bank.sampled_scenarios)
        return float(np.sqrt(variance * self.weights @ self.weights))

    @cached_property
    def is_plain_sample(self) -> bool:
        """Whether the reference models had no part in which items were answered."""
        bank, scenario = self.bank, self.scenario
        if len(self.answered) == len(self.scores) or not bank.picks_items(scenario):
            return True
        # Under another protocol, items that the bank did not pick are taken at face value.
        is_drawn = self._covers(bank.stored_anchors(scenario, "random").positions)
        return scenario in bank.other_protocol and (is_drawn or not self._covers_opening)

    @property
    def design_flags(self) -> tuple[str, ...]:
        """The flag of answers that were not asked as the bank asks, if it applies."""
        if self.scenario in self.bank.other_protocol:
            return ("other_protocol",)
        return () if self._covers_opening else ("not_anchors",)

    @property
    def pattern_flags(self) -> tuple[str, ...]:
        """`misfit` for answers unlike the bank's, or `misaligned` for unrelated ones that beat guessing."""
        if not self.bank.is_calibrated(self.scenario):
            return ()
        given, posterior, chance = self.given, self.posterior, self.bank.fits[self.scenario].chance
        if posterior.changed < FLAG_CHANCE or min(given.sum(), (1 - given).sum()) < FEWEST_OF_EACH:
            return ()
        is_guessing = chance and posterior.score - posterior.spread < chance + GUESSING_MARGIN
        if posterior.unrelated > UNRELATED_CHANCE and not is_guessing:
            return ("misaligned",)
        # A plain sample's estimate does not lean on the bank, so misfit is no news.
        return () if self.is_plain_sample else ("misfit",)

    @cached_property
    def _covers_opening(self) -> bool:
        """Whether the answers are to items that the bank chose, under this estimator or an earlier one."""
        bank, scenario = self.bank, self.scenario
        if self._covers(bank.opening(scenario)):
            return True
        first = min(BATCH, opening_size(bank.fits[scenario].anchors))
        return bank.has_earlier_anchors(scenario) and self._covers(
            bank.stored_anchors(scenario, "fixed").positions[:first]
        )

    def _covers(self, positions: np.ndarray) -> bool:
        return bool(np.isnan(self.scores[positions]).mean() < MOST_UNANSWERED)
