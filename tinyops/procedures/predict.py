"""What a bank expects of a model on every item."""

import numpy as np

from tinyops.bank.bank import Bank
from tinyops.stats import gp_irt


def expected_scores(bank: Bank, scores: np.ndarray) -> np.ndarray:
    """Every item's expected score, from a model's (items,) scores with NaN where it has not answered.

    An answered item gets its prediction too, not its answer.
    """
    if bank.irt is not None:
        return bank.irt.predict(gp_irt.binarise(scores, bank.parameters["thresholds"]))
    expected = np.empty(len(scores))
    for part in bank.columns.values():
        expected[part] = (np.nansum(scores[part]) + 1) / (np.isfinite(scores[part]).sum() + 2)
    return expected
