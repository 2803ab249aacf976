"""An item that is scored by likelihood is right when its right choice has the highest normalised log-likelihood."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Choices:
    """What is fixed about some items' choices. Arrays are (items, choices), padded to the most choices of any item."""

    present: np.ndarray
    """A mask that leaves out the padding."""
    right: np.ndarray
    """A mask of each item's right choice."""
    lengths: np.ndarray
    """The number of characters in each choice's text."""
    divisors: np.ndarray
    """What each log-likelihood is divided by before the highest is taken."""

    def margins(self, log_likelihoods: np.ndarray) -> np.ndarray:
        """Return the right choice's lead over the best wrong one, from (..., items, choices) log-likelihoods."""
        values = log_likelihoods / self.divisors
        return values[..., self.right] - np.where(self.present & ~self.right, values, -np.inf).max(axis=-1)
