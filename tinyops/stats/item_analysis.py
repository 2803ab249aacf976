"""Classical and Rasch statistics show which items are fit to judge a model by."""

import numpy as np
from scipy.special import expit

from tinyops.stats.population_fit import rasch

STATISTICS = ("answers", "solved", "difficulty", "discrimination", "information", "infit")


def analyse_items(scores: np.ndarray) -> dict[str, np.ndarray]:
    """Return each item's `STATISTICS`, from one scenario's (models, items) scores with NaN where there is no answer.

    Discrimination is the correlation with ability. Information is p(1 − p), averaged over the models. Infit is the
    squared residuals over what the Rasch model expects: above 1, an item is noisier than its difficulty explains.
    """
    ability, difficulty = rasch(scores)
    seen, given = ~np.isnan(scores), np.nan_to_num(scores)
    answers = seen.sum(axis=0)
    chance = expit(ability[:, None] - difficulty) * seen
    variance = np.sum(chance * (1 - chance), axis=0)
    solved = given.sum(axis=0) / answers
    centred = (given - solved) * seen
    ability_spread = np.maximum(ability**2 @ seen - (ability @ seen) ** 2 / answers, 0)
    discrimination = ability @ centred / np.sqrt(ability_spread * np.sum(centred**2, axis=0) + 1e-9)
    infit = np.sum((given - chance) ** 2, axis=0) / variance
    found = answers, solved, difficulty, discrimination, variance / answers, infit
    return {name: values.astype(np.float32) for name, values in zip(STATISTICS, found, strict=True)}
