"""The staged estimator picks its items here: a random opening, then those that say most about the score.

While a change is not ruled out, the best items include some that every reference model solves or fails. Once one is
likely, the choice narrows to a random sample of the whole scenario.
"""

from itertools import cycle

import numpy as np

from tinyops.stats.constants import BATCH, MOST_CANDIDATES, NOVELTIES, REDRAW_CHANCE, STAGES, TINY
from tinyops.stats.posterior import score_posterior
from tinyops.stats.prior import Prior, Scenario
from tinyops.stats.threads import one_thread


def opening_items(scenario: Scenario) -> np.ndarray:
    """Return the first items for every model: a random sample by weight, stratified by subscenario and difficulty."""
    order = _sampling_order(scenario, scenario.weights, np.zeros(len(scenario.weights), bool))
    if (spare := scenario.anchors - scenario.groups) >= 0:
        # Second items of a subscenario must leave enough of the budget for the other subscenarios.
        repeats = np.delete(np.arange(len(order)), np.unique(scenario.subscenarios[order], return_index=True)[1])
        order = np.delete(order, repeats[spare:])
    return order[: opening_size(scenario.anchors)]


@one_thread()
def next_items(scenario: Scenario, scores: np.ndarray, spent: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Return `count` items outside the mask `spent`, for the model that gave the (items,) `scores`."""
    posterior = score_posterior(scenario, scores)
    # The bank's own draw keeps checkpoints comparable, but would repeat one error for a model such as "always A".
    offset = np.random.default_rng(seed).random() if posterior.unrelated > REDRAW_CHANCE else 0
    return pick(posterior.prior, posterior.shares, posterior.asked, spent, count, offset)


@one_thread()
def one_round_items(scenario: Scenario) -> np.ndarray:
    """Return items for a model of which nothing is known. After the opening, typical abilities take turns to pick."""
    priors = cycle(Prior(scenario, ability, scenario.tuning.bandwidth) for ability in scenario.typical_abilities)
    chosen, everything = opening_items(scenario), np.arange(len(scenario.weights))
    count = min(scenario.anchors, len(everything))
    while len(chosen) < count:
        prior = next(priors)
        shares, spent = np.exp(prior.log_chances(scenario.caution)), np.isin(everything, chosen)
        chosen = np.append(chosen, pick(prior, shares, chosen, spent, min(BATCH, count - len(chosen))))
    return chosen


def opening_size(anchors: int) -> int:
    """Return how many of a scenario's anchors are the same for every model."""
    return max(1, round(STAGES[0] * anchors))


def pick(
    prior: Prior, shares: np.ndarray, asked: np.ndarray, spent: np.ndarray, count: int, offset: float = 0
) -> np.ndarray:
    """Return the items that, one after another, most reduce the variance of the score.

    The hypotheses are pooled by their `shares`. A subscenario that has no answer yet goes before the others.
    Another `offset` in [0, 1) gives another draw of candidates.
    """
    scenario, shares = prior.scenario, shares.astype(np.float32)
    noise, sizes = shares @ prior.noise, np.sqrt(shares @ prior.sizes**2)
    unmet = scenario.unmet(asked)
    unlike = shares @ np.maximum(prior.novelty / NOVELTIES[-1], prior.replaced > 0)
    # Where the bank says nothing about the model, a choice can only add bias, so every candidate is asked.
    limit = min(MOST_CANDIDATES, int(count * scenario.tuning.choice * (shares @ (prior.replaced < 1)) / unlike))
    # Neyman's allocation. A free choice would seek out unusual items, which mislead about an unfamiliar model.
    items = _candidates(
        scenario, _sampling_order(scenario, scenario.weights * np.sqrt(noise), spent, offset), unmet, count, limit
    )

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


def _candidates(scenario: Scenario, order: np.ndarray, unmet: np.ndarray, count: int, limit: int) -> np.ndarray:
    """Return from `count` to `limit` of the first items in `order`, and the first of each `unmet` subscenario."""
    usable = len(order) if scenario.retired is None else int(np.sum(~scenario.retired[order]))
    groups, firsts = np.unique(scenario.subscenarios[order], return_index=True)
    return np.union1d(order[: max(count, min(limit, usable))], order[firsts[unmet[groups]]])


def _sampling_order(scenario: Scenario, sizes: np.ndarray, spent: np.ndarray, offset: float = 0) -> np.ndarray:
    """Order the unspent items so that any first few are drawn in proportion to `sizes`. Retired items come last."""
    keys, free = (scenario.random_keys + offset) % 1 / sizes, np.flatnonzero(~spent)
    if scenario.retired is not None:
        keys = keys + scenario.retired * keys.max()
    return free[np.argsort(keys[free], stable=True)]
