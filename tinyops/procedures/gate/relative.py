"""A candidate that is a relative of its champion is forecast from the champion's log-likelihoods."""

from functools import cached_property

import numpy as np

from tinyops.bank.bank import Bank
from tinyops.procedures.measure.choices import choices_of
from tinyops.procedures.measure.observations import Observations
from tinyops.stats.choices import Choices
from tinyops.stats.relatives import forecast_movement

FEWEST_SHARED = 12
"""Both models must have answered this many of a scenario's items before their movement is judged."""
MOST_NOISE = 0.7
"""The two are relatives while the unexplained movement is under this share of how far apart the choices lie."""


class RelativeForecast:
    """The forecast of one scenario from the log-likelihoods that the two models have given so far."""

    def __init__(self, bank: Bank, scenario: str, candidate: Observations, champion: Observations) -> None:
        self._bank, self._scenario, self._models = bank, scenario, (champion, candidate)
        self.columns = bank.columns[scenario]

    def chances(self) -> np.ndarray | None:
        """Return the candidate's chance of being right on each item, with NaN where the champion has not answered.

        It is None unless the answers so far show the two to be relatives.
        """
        champion, candidate = (model.log_likelihoods for model in self._models)
        shared = np.isin(self.columns, list(candidate.keys() & champion.keys()))
        if shared.sum() < FEWEST_SHARED or not self._choices:
            return None
        own, relative = (self._table(self._choices, given) for given in (champion, candidate))
        if np.isfinite(own + relative).all(axis=1).sum() < FEWEST_SHARED:
            return None
        movement = forecast_movement(self._choices, own, relative)
        return movement.chances if movement.noise < MOST_NOISE else None

    @cached_property
    def _choices(self) -> Choices | None:
        return choices_of(self._bank, self._scenario, np.arange(len(self.columns)))

    def _table(self, choices: Choices, given: dict[int, tuple[float, ...]]) -> np.ndarray:
        """Return (items, choices) log-likelihoods, with NaN for an item that lacks a finite one for each choice."""
        table = np.zeros(choices.present.shape)
        rows = [given.get(column, ()) for column in self.columns.tolist()]
        fits = np.array([len(row) for row in rows]) == choices.present.sum(axis=1)
        table[choices.present & fits[:, None]] = np.concatenate([[], *(rows[n] for n in np.flatnonzero(fits))])
        table[~(fits & np.isfinite(table).all(axis=1))] = np.nan
        return table
