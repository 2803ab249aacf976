"""A gate asks the candidate and the champion side by side."""

import numpy as np

from tinyops.bank.bank import Bank
from tinyops.procedures.measure.observations import Observations
from tinyops.procedures.measure.predict import expected_scores
from tinyops.records import Ask
from tinyops.stats.sequential import Forecast

FORECAST_TRIALS = 3
"""How many of a sampled item's own trials the bank's expectation is worth."""
SUREST = 0.01


class ModelPair:
    """A candidate and its champion. Values come in pairs: of the candidate's scores, then of candidate − champion."""

    def __init__(self, bank: Bank, ask_candidate: Ask, ask_champion: Ask, known: np.ndarray) -> None:
        """Ask the champion at once for the items in the mask `known`."""
        self._bank = bank
        self._candidate, self._champion = Observations(bank), Observations(bank)
        self._asks = {self._candidate: ask_candidate, self._champion: ask_champion}
        self._champion.ask(ask_champion, np.flatnonzero(known))
        self._known = self._champion.scores.copy()
        self.asked, self._direction = 0, -1

    def limits(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the least and the most that each item's value can be."""
        return _values(np.full(len(self._known), np.nan), self._known)

    def forecasts(self) -> tuple[Forecast, Forecast]:
        """Return the mean and variance of each item's value, given the answers so far."""
        own, other = (expected_scores(self._bank, model.scores) for model in (self._candidate, self._champion))
        # A candidate tends to be surprising where its champion was.
        surprises = np.nan_to_num(self._known - other)
        seen = surprises * (self._candidate.counts > 0)
        likeness = (seen @ np.nan_to_num(self._candidate.scores - own) + 0.5) / (seen @ seen + 2)
        candidate = _forecast(self._candidate, own + likeness * surprises)
        champion, unknown = _forecast(self._champion, other), np.isnan(self._known)
        mean = candidate.mean - np.where(unknown, champion.mean, self._known)
        return candidate, Forecast(mean, candidate.variance + unknown * champion.variance)

    def ask(self, drawn: np.ndarray, compared: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Ask the drawn items, the champion only those `compared`, and return the limits of their values."""
        self.asked += len(drawn)
        candidate, champion = np.empty(len(drawn)), self._known[drawn]
        turns = [
            (self._candidate, candidate, np.full(len(drawn), True)),
            (self._champion, champion, compared[drawn] & np.isnan(champion)),
        ]
        # Whichever answered last goes first, which halves the changes of weights on a shared GPU.
        self._direction *= -1
        for model, scores, due in turns[:: self._direction]:
            scores[due] = model.ask(self._asks[model], drawn[due])
        return _values(candidate, champion)

    def changed(self, direction: int) -> tuple[str, ...]:
        """Return the ids of the items that the candidate gained (`direction` 1) or lost (-1)."""
        changes = self._candidate.scores - self._champion.scores
        return tuple(self._bank.ids_of(np.flatnonzero(direction * changes > 0)))


def _forecast(model: Observations, expected: np.ndarray) -> Forecast:
    mean = np.clip((FORECAST_TRIALS * expected + model.totals) / (FORECAST_TRIALS + model.counts), SUREST, 1 - SUREST)
    return Forecast(mean, mean * (1 - mean))


def _values(candidate: np.ndarray, champion: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the limits of the items' values, in which a missing score could have been any."""
    own, other = (np.where(np.isnan(scores), [[0], [1]], scores) for scores in (candidate, champion))
    return own, own - other[::-1]
