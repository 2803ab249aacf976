"""A detour is a checkpoint that leaves its run's path, to which later ones return, as in a spike of the loss.

Its answers say nothing about the others', so it is left out of their model.
"""

import numpy as np

DETOUR = 4
"""A detour is this many times further, in squared distance, from an earlier and a later step than they are apart."""
LEAST_DISTANCE = 0.3
"""That distance is also at least this share of the variance between an item's choices."""


def detours(values: np.ndarray, present: np.ndarray) -> np.ndarray:
    """Return a mask of the steps that are detours, from (items, steps, choices) values and an (items, choices) mask."""
    centred = (values - np.mean(values, axis=2, where=present[:, None], keepdims=True)) * present[:, None]
    products = np.tensordot(centred, centred, ([0, 2], [0, 2]))
    sizes, steps = products.diagonal(), np.arange(len(products))
    distances = sizes + sizes[:, None] - 2 * products
    before, step, after = np.ix_(steps, steps, steps)
    least = np.maximum(DETOUR * distances[before, after], LEAST_DISTANCE * sizes[before])
    is_far = np.minimum(distances[before, step], distances[step, after]) > least
    return np.asarray(np.any(is_far & (before < step) & (step < after), axis=(0, 2)))
