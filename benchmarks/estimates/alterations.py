"""Ways in which training changes a model, as changes to a row of real answers."""

from collections.abc import Callable

import numpy as np

Alteration = Callable[[np.ndarray], np.ndarray]
CHANCE = {"arc_challenge": 0.25, "musr": 0.37, "mmlu_pro": 0.1, "bbh": 0.3}
"""The score of guessing, by scenario. It is 0 where the answers are written out."""


def alterations(
    ease: np.ndarray, subscenarios: np.ndarray, chance: float, rng: np.random.Generator
) -> dict[str, Alteration]:
    """Return the changes that the estimator is tuned on, for one scenario's (items,) arrays."""
    size = len(ease)
    rank, place = ease.argsort().argsort() / size, np.arange(size) / size

    def some(share: float) -> np.ndarray:
        return rng.random(size) < share

    def one_part() -> np.ndarray:
        return subscenarios == rng.choice(np.unique(subscenarios))

    return {
        "guesses on 25%": lambda row: np.where(some(0.25), some(chance), row),
        "guesses on all": lambda row: some(chance or 0.1).astype(float),
        "memorised 20%": lambda row: np.where(some(0.2), 1, row),
        "memorised 8%": lambda row: np.where(some(0.08), 1, row),
        "solves a third of the hardest": lambda row: np.where((rank < 1 / 3) & some(1 / 3), 1, row),
        "fails 40% of the easiest": lambda row: np.where((rank > 2 / 3) & some(0.4), 0, row),
        "fails half of the middling": lambda row: np.where((abs(rank - 0.5) < 1 / 6) & some(0.5), 0, row),
        "fails a stretch of the file": lambda row: np.where((place + rng.random()) % 1 < 0.25, 0, row),
        "halves its errors in one subscenario": lambda row: np.where(one_part() & some(0.5), 1, row),
        "fails 60% of one subscenario": lambda row: np.where(one_part() & some(0.6), 0, row),
    }


def untuned_alterations(
    ease: np.ndarray, subscenarios: np.ndarray, chance: float, rng: np.random.Generator
) -> dict[str, Alteration]:
    """Return changes that no setting was chosen on."""
    size = len(ease)
    rank = ease.argsort().argsort() / size

    def some(share: float | np.ndarray) -> np.ndarray:
        return rng.random(size) < share

    def every_third_block() -> np.ndarray:
        return (np.arange(size) // 25 + rng.integers(3)) % 3 == 0

    return {
        "answers unparsed on 30%": lambda row: np.where(some(0.3), 0, row),
        "15% of grades flipped": lambda row: np.where(some(0.15), 1 - row, row),
        "cut off more, the harder the item": lambda row: np.where(some(0.8 * (1 - rank)), 0, row),
        "memorised every third block of 25": lambda row: np.where(every_third_block(), 1, row),
        "gains on hard items, loses on easy": lambda row: np.where(some(0.4), rank < 0.7, row),
        "guesses on 60%": lambda row: np.where(some(0.6), some(chance), row),
    }
