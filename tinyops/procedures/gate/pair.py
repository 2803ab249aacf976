"""A gate asks the candidate and the champion side by side."""

import numpy as np

from tinyops.bank.bank import Bank
from tinyops.procedures.gate.relative import RelativeForecast
from tinyops.procedures.measure.observations import Observations
from tinyops.procedures.measure.predict import expected_scores
from tinyops.records import Ask
from tinyops.stats.sequential import Forecast

FORECAST_TRIALS = 3
"""How many of a sampled item's own trials the bank's expectation is worth."""
SUREST = 0.01
SUREST_OF_RELATIVE = 0.002
"""The nearest that a forecast comes to certainty, from the bank and from the champion's log-likelihoods."""
MOST_FOR_RELATIVE = 2000
"""The largest scenario that the champion answers in full, unasked, because the candidate is its relative."""


class ModelPair:
    """A candidate and its champion. Values come in pairs: of the candidate's scores, then of candidate − champion."""

    def __init__(
        self, bank: Bank, ask_candidate: Ask, ask_champion: Ask, knowable: np.ndarray, whole: bool | None
    ) -> None:
        """Pair two models. `knowable` masks the items that the champion may answer ahead of the draws.

        It answers them at once if `whole` is true, and with None once the candidate proves to be its relative.
        """
        self._bank, self._knowable, self._whole = bank, knowable, whole
        self._candidate, self._champion = Observations(bank), Observations(bank)
        self._asks = {self._candidate: ask_candidate, self._champion: ask_champion}
        self._champion.ask(ask_champion, np.flatnonzero(knowable & bool(whole)))
        self._known = self._champion.scores.copy()
        self._relatives = [
            RelativeForecast(bank, scenario, self._candidate, self._champion)
            for scenario, part in bank.columns.items()
            if knowable[part].all() and (whole or (whole is None and len(part) <= MOST_FOR_RELATIVE))
        ]
        self.asked, self._direction = 0, -1

    @property
    def champion_asked(self) -> int:
        """How many answers the champion has given."""
        return int(np.maximum(self._champion.counts, self._champion.asked).sum())

    def ask_ahead(self, compared: np.ndarray) -> None:
        """Have the champion answer the `compared` items of each scenario in which the candidate is its relative."""
        for one in self._relatives:
            rest = one.columns[(compared & ~self._champion.asked)[one.columns]]
            if len(rest) and one.chances() is not None:
                self._known[rest] = self._champion.ask(self._asks[self._champion], rest)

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
        candidate = self._sharpened(_forecast(self._candidate, own + likeness * surprises))
        champion, unknown = _forecast(self._champion, other), np.isnan(self._known)
        mean = candidate.mean - np.where(unknown, champion.mean, self._known)
        return candidate, Forecast(mean, candidate.variance + unknown * champion.variance, candidate.sharp)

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

    def _sharpened(self, candidate: Forecast) -> Forecast:
        """Return the candidate's forecast, taken from the champion's log-likelihoods wherever they give one."""
        chances = np.full(len(self._known), np.nan)
        for one in self._relatives:
            if (found := one.chances()) is not None:
                chances[one.columns] = found.clip(SUREST_OF_RELATIVE, 1 - SUREST_OF_RELATIVE)
        mean = np.where(sharp := np.isfinite(chances), chances, candidate.mean)
        return Forecast(mean, mean * (1 - mean), sharp)


def _forecast(model: Observations, expected: np.ndarray) -> Forecast:
    mean = np.clip((FORECAST_TRIALS * expected + model.totals) / (FORECAST_TRIALS + model.counts), SUREST, 1 - SUREST)
    return Forecast(mean, mean * (1 - mean))


def _values(candidate: np.ndarray, champion: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the limits of the items' values, in which a missing score could have been any."""
    own, other = (np.where(np.isnan(scores), [[0], [1]], scores) for scores in (candidate, champion))
    return own, own - other[::-1]
