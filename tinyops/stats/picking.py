"""Which items to ask a model: a random opening, then those that say most under the hypotheses that are still open.

While a change is not ruled out, the best items include some that every reference model solves or fails. Once one is
likely, the choice narrows to a random sample of the whole scenario.
"""

from itertools import cycle

import numpy as np

from tinyops.stats.belief import believe
from tinyops.stats.constants import BATCH, MOST_CANDIDATES, NOVELTIES, STAGES, TINY
from tinyops.stats.prior import Prior, Scenario
from tinyops.stats.threads import one_thread


def opening_items(scenario: Scenario, count: int) -> np.ndarray:
    """Return the first items for every model: a random sample by weight, stratified by subscenario and difficulty."""
    return _in_turn(scenario, scenario.weights, np.zeros(len(scenario.weights), bool))[:count]


@one_thread()
def next_items(scenario: Scenario, scores: np.ndarray, spent: np.ndarray, count: int) -> np.ndarray:
    """Return `count` items outside the mask `spent`, for the model that gave the (items,) `scores`."""
    belief = believe(scenario, scores)
    return pick(belief.prior, belief.shares, belief.asked, spent, count)


@one_thread()
def one_round_items(scenario: Scenario, count: int) -> np.ndarray:
    """Return items for a model of which nothing is known. After the opening, typical abilities take turns to pick."""
    priors = cycle(Prior(scenario, ability, scenario.tuning.bandwidth) for ability in scenario.typical_abilities)
    chosen, everything = opening_items(scenario, opening_size(count)), np.arange(len(scenario.weights))
    while len(chosen) < min(count, len(everything)):
        prior = next(priors)
        shares, spent = np.exp(prior.log_chances(scenario.caution)), np.isin(everything, chosen)
        chosen = np.append(chosen, pick(prior, shares, chosen, spent, min(BATCH, count - len(chosen))))
    return chosen


def opening_size(anchors: int) -> int:
    """Return how many of a scenario's anchors are the same for every model."""
    return max(1, round(STAGES[0] * anchors))


def pick(prior: Prior, shares: np.ndarray, asked: np.ndarray, spent: np.ndarray, count: int) -> np.ndarray:
    """Return the items that, one after another, most reduce the variance of the score.

    The hypotheses are pooled by their `shares`. A subscenario that has no answer yet goes before the others.
    """
    scenario, shares = prior.scenario, shares.astype(np.float32)
    noise, sizes = shares @ prior.noise, np.sqrt(shares @ prior.sizes**2)
    unmet = np.bincount(scenario.subscenarios[asked], minlength=scenario.subscenarios.max() + 1) == 0
    unlike = shares @ np.maximum(prior.novelty / NOVELTIES[-1], prior.replaced > 0)
    # Where the bank says nothing about the model, a choice can only add bias, so every candidate is asked.
    most = min(MOST_CANDIDATES, int(count * scenario.tuning.choice * (shares @ (prior.replaced < 1)) / unlike))
    items = _candidates(scenario, noise, spent, unmet, count, most)

    # Pooling hides that the hypotheses' means differ, so losses and gains come in as two more patterns.
    probes = np.column_stack([prior.curve, 1 - prior.curve])
    sides = np.column_stack([1 - prior.replacement, prior.replacement]) * prior.replaced[:, None]
    variances = np.append(shares @ prior.variances, scenario.tuning.probing * shares @ sides**2 + TINY)
    rest = scenario.weights.copy()
    rest[asked] = 0
    totals = np.append(prior.totals(rest, sizes[None]), rest @ probes)

    def patterns_of(some: np.ndarray) -> np.ndarray:
        return np.hstack([prior.shared_patterns(some), scenario.departures[some] * sizes[some, None], probes[some]])

    known, patterns = patterns_of(asked).astype(float), patterns_of(items)
    covariance = np.linalg.inv((known.T / noise[asked]) @ known + np.diag(1 / variances))
    spread = patterns @ covariance.astype(np.float32)
    with_score = spread @ totals + rest[items] * noise[items]
    variance = np.einsum("ij,ij->i", spread, patterns) + noise[items]

    groups, free, chosen = scenario.subscenarios[items], np.ones(len(items), bool), []
    explained = np.zeros((min(count, len(items)), len(items)), np.float32)  # rows of a Cholesky factor
    for done in range(len(explained)):
        allowed = due if (due := unmet[groups]).any() else free
        best = int(np.where(allowed, with_score**2 / variance, -1).argmax())
        own = np.sqrt(variance[best])
        explained[done] = (patterns @ spread[best] - explained[:done, best] @ explained[:done]) / own
        with_score -= explained[done] * (with_score[best] / own)
        variance = np.maximum(variance - explained[done] ** 2, noise[items])
        free[best], unmet[groups[best]] = False, False
        chosen.append(best)
    return items[chosen]


def _candidates(
    scenario: Scenario, noise: np.ndarray, spent: np.ndarray, unmet: np.ndarray, count: int, most: int
) -> np.ndarray:
    """Return a random sample with Neyman's allocation, and an item of each `unmet` subscenario that it lacks.

    A free choice seeks out unusual items, and those mislead about a model that the bank does not know.
    """
    order = _in_turn(scenario, scenario.weights * np.sqrt(noise), spent)
    usable = len(order) if scenario.retired is None else int(np.sum(~scenario.retired[order]))
    groups, firsts = np.unique(scenario.subscenarios[order], return_index=True)
    return np.union1d(order[: max(count, min(most, usable))], order[firsts[unmet[groups]]])


def _in_turn(scenario: Scenario, sizes: np.ndarray, spent: np.ndarray) -> np.ndarray:
    """Order the unspent items so that any first few are drawn in proportion to `sizes`. Retired items come last."""
    turns, free = scenario.lots / sizes, np.flatnonzero(~spent)
    if scenario.retired is not None:
        turns = turns + scenario.retired * turns.max()
    return free[np.argsort(turns[free])]
