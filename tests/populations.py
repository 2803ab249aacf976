"""A made-up world of models and items with known parameters, and banks fitted in it."""

from functools import cache

import numpy as np
import pandas as pd
from scipy.special import expit

from tests.replay import item_table
from tinyops.procedures.fit.fit_bank import fit_bank

ITEMS = item_table(maths=[150, 250], prose=200)
WRONG_KEYS = [3, 50, 420]
ANCHORS = 40
_rng = np.random.default_rng(0)
DIFFICULTY = _rng.normal(0, 1.5, len(ITEMS))
SLOPES = np.column_stack([_rng.lognormal(0, 0.3, len(ITEMS)), _rng.normal(0, 0.4, (len(ITEMS), 2))])
SLOPES[WRONG_KEYS, 0], DIFFICULTY[WRONG_KEYS] = -1.5, 0
DIFFICULTY[[7, 8]] = 50, -50


def chances(abilities, seed):
    styles = np.random.default_rng(seed).normal(size=(len(abilities), 2))
    return expit(np.column_stack([abilities, styles]) @ SLOPES.T - DIFFICULTY)


def answers(abilities, seed):
    expected = chances(abilities, seed)
    return (np.random.default_rng([seed, 1]).random(expected.shape) < expected).astype(float)


def responses(models=80):
    table = pd.DataFrame(answers(np.linspace(-1.5, 1.5, models), 0), columns=ITEMS.item_id.to_numpy())
    return table.assign(model=[f"team{number % 16}/model{number}" for number in range(models)])


def true_scores(row):
    return {"maths": (row[:150].mean() + row[150:400].mean()) / 2, "prose": row[400:].mean()}


@cache
def fitted(method="staged"):
    return fit_bank(responses(), ITEMS, ANCHORS, method, weighting="subscenario")
