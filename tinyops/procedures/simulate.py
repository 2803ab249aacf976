"""Responses can be drawn from a bank, for made-up models or for its reference models."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from tinyops.bank.bank import Bank
from tinyops.errors import BankError
from tinyops.stats.population import ability_of, at


def simulate(bank: Bank, scores: Sequence[float], seed: int = 0) -> pd.DataFrame:
    """Draw right-or-wrong responses of a made-up model for each expected score, which it has in every scenario."""
    if missing := bank.columns.keys() - bank.staged.keys():
        raise BankError(f"The bank has no reference models for {min(missing)!r}. Fit it to some to simulate from it.")
    chances = np.empty((len(scores), len(bank.items)), np.float32)
    for scenario, part in bank.columns.items():
        chances[:, part] = at(bank.staged[scenario].population.curves, ability_of(np.asarray(scores)))
    labels = pd.DataFrame({"model": [f"simulated {number}" for number in range(len(scores))]})
    return _drawn(bank, labels, chances, seed)


def simulate_references(bank: Bank, seed: int = 0) -> pd.DataFrame:
    """Draw stand-ins for the reference models' responses, with their labels, scores and main patterns."""
    labels = pd.DataFrame([one.model_dump(exclude={"family"}, exclude_none=True) for one in bank.references])
    return _drawn(bank, labels, expected_references(bank), seed)


def expected_references(bank: Bank) -> np.ndarray:
    """Return the reference models' (models, items) expected scores, NaN in a scenario that one did not answer."""
    chances = np.full((len(bank.references), len(bank.items)), np.nan, np.float32)
    for scenario, model in bank.staged.items():
        expected = model.population.expected()
        for _ in range(8):  # clipping moves a model's score, so move it back
            expected += (model.population.scores - np.clip(expected, 0, 1) @ model.weights)[:, None]
        chances[np.ix_(bank.parameters[f"{scenario}/models"], bank.columns[scenario])] = expected
    return np.clip(chances, 0, 1)


def _drawn(bank: Bank, labels: pd.DataFrame, chances: np.ndarray, seed: int) -> pd.DataFrame:
    right = np.random.default_rng(seed).random(chances.shape, dtype=np.float32) < chances
    cells = pd.DataFrame(np.where(np.isnan(chances), chances, right), columns=list(bank.column_of))
    return pd.concat([labels, cells], axis=1)
