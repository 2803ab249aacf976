"""A bank predicts a model's score on every item from its answers to a few."""

import numpy as np

from tinyops.bank.bank import Bank
from tinyops.stats.posterior import score_posterior


def expected_scores(bank: Bank, scores: np.ndarray) -> np.ndarray:
    """Return every item's expected score, from a model's (items,) scores with NaN where it has not answered.

    An answered item gets its prediction too, not its answer.
    """
    expected = np.empty(len(scores))
    for scenario, part in bank.columns.items():
        if scenario in bank.staged:
            expected[part] = score_posterior(bank.staged[scenario], scores[part]).expected()
        else:
            expected[part] = (np.nansum(scores[part]) + 1) / (np.isfinite(scores[part]).sum() + 2)
    return expected
