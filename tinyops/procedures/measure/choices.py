"""A bank's protocols say how the log-likelihoods of an item's choices become its score."""

import numpy as np

from tinyops.bank.bank import Bank
from tinyops.errors import InputError
from tinyops.protocols.likelihood import Likelihood, TrueMass
from tinyops.protocols.prompts import Prompter
from tinyops.stats.choices import Choices


def choices_of(bank: Bank, scenario: str, positions: np.ndarray) -> Choices | None:
    """Return the choices of the scenario's items at these positions, or None unless the likeliest one is the answer."""
    protocol = bank.protocols.get(scenario)
    if not protocol or not isinstance(protocol.scoring, Likelihood) or isinstance(protocol.scoring, TrueMass):
        return None
    prompter = Prompter(protocol.model_copy(update={"shots": 0}))
    try:
        options = [prompter(bank.items[column]).options for column in bank.columns[scenario][positions]]
    except InputError:  # the bank holds only the hashes of its text
        return None
    if any(len(own) < 2 or sum(option.right for option in own) != 1 for own in options):  # as a task's may be
        return None
    counts = np.array([len(own) for own in options])
    present = np.arange(counts.max()) < counts[:, None]
    right, (lengths, divisors) = np.zeros(present.shape, bool), np.ones((2, *present.shape))
    right[present] = [option.right for own in options for option in own]
    lengths[present] = [max(len(option.continuation), 1) for own in options for option in own]
    divisors[present] = [protocol.scoring.divisor(option) for own in options for option in own]
    return Choices(present, right, lengths, divisors)
