"""The staged estimator: a Gaussian belief about one model's answers to a scenario, and the items that sharpen it most.

    answers = curves(ability) + familiar patterns + unfamiliar patterns + noise

Familiar patterns are those of reference models of like ability. Unfamiliar ones are smooth in what is known of the
items, and grow with the model's novelty, which is inferred from its answers. docs/method.md has the reasons.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg.lapack import dposv

from tinyops.stats.population import GRID, Population, ability_of, at, residual_scale
from tinyops.stats.threads import one_thread

NOVELTIES = np.array([0.002, 0.03, 0.2, 1.0])
"""From a near copy of reference models to a model that they say little about."""
LEAST_CAUTION = 0.003
NOVELTY_SPREAD = 1.2
EVIDENCE = 0.4
"""The power of the likelihood in weighing novelties. Answers are not Gaussian, so it would be too sure at 1."""
BANDWIDTH = 0.4
FAR_WEIGHT = 0.04
UNFAMILIAR = (1.5, 0.5, 0.12)
"""Standard deviations at novelty 1: of ability, then of like items and of subscenarios, in units of an item's noise."""
UNEXPLAINED = 0.75
"""The share of an item's variance that is taken as noise."""
ITEM_TRUST = 0.6
"""The patterns hold some noise, which cancels in a score but not in the prediction of one item."""
MOST_CANDIDATES = 1500
GOLDEN_RATIO = (1 + 5**0.5) / 2


@dataclass(frozen=True)
class Scenario:
    population: Population
    weights: np.ndarray  # (items,) which sum to 1
    subscenarios: np.ndarray  # (items,) numbered from 0
    caution: float = LEAST_CAUTION
    """The novelty to expect of a model inside the reference range."""
    seed: int = 0
    retired: np.ndarray | None = None  # (items,) mask of those to pick only when no others are left

    @cached_property
    def groups(self) -> int:
        return int(self.subscenarios.max()) + 1

    @cached_property
    def lots(self) -> np.ndarray:
        """A number in (0, 1) per item, such that those below any cut are a sample stratified by difficulty."""
        rng = np.random.default_rng(self.seed)
        ease = at(self.population.curves, self.population.known_range[1])
        places = np.lexsort((rng.random(len(ease)), ease, self.subscenarios)).argsort()
        return (rng.random() + places * GOLDEN_RATIO) % 1

    @one_thread()
    def believe(self, scores: np.ndarray, tolerance: float = 0.1) -> "Belief":
        """From (items,) scores with NaN where there is none. The order in which they came does not matter."""
        asked = np.flatnonzero(~np.isnan(scores))
        given, abilities = scores[asked], self.population.abilities
        chance = np.clip(self.population.curves[:, asked], 0.02, 0.98)
        fit = np.log(chance) @ given + np.log(1 - chance) @ (1 - given) - ((GRID - np.median(abilities)) / 2.5) ** 2 / 2
        posterior = _normalised(fit)
        ability = posterior @ GRID
        doubt = min(np.sqrt(posterior @ (GRID - ability) ** 2), 1.0)
        for _ in range(3):
            belief = Belief(Prior(self, ability, doubt), asked, given)
            step = np.clip(ability_of(belief.score) - ability, -1, 1)
            if abs(step) < tolerance:
                break
            ability += step
            doubt = min(belief.spread / max(self.weights @ at(self.population.slopes, ability), 1e-3), 1.0)
        return belief

    @one_thread()
    def next_items(self, scores: np.ndarray, spent: np.ndarray, count: int) -> np.ndarray:
        """`count` items outside the mask `spent`, for the model that gave `scores`."""
        belief = self.believe(scores, tolerance=0.3)
        novelty = float(belief.shares @ NOVELTIES**0.4) ** 2.5
        return belief.prior.pick(novelty, belief.asked, spent, count)

    @one_thread()
    def common_items(self, count: int) -> np.ndarray:
        """Items for a model of unknown ability, best first: levels across and above the range take turns to pick."""
        population = self.population
        levels = [*np.quantile(population.abilities, [0.5, 0.9, 0.15]), population.known_range[1] + 0.7]
        priors = [Prior(self, level, 0.4) for level in levels]
        spent, chosen = np.zeros(len(self.weights), bool), np.zeros(0, int)
        for turn, done in enumerate(range(0, count, 5)):
            chosen = np.append(chosen, priors[turn % len(priors)].pick(0.05, chosen, spent, min(5, count - done)))
            spent[chosen] = True
        return chosen


class Prior:
    """What to expect of a model of about this ability, before its answers are counted."""

    def __init__(self, scenario: Scenario, ability: float, doubt: float) -> None:
        self.scenario, population = scenario, scenario.population
        self.curve, self._slope = at(population.curves, ability), at(population.slopes, ability)
        self._scale = residual_scale(self.curve)

        near = np.exp(-((population.abilities - ability) ** 2) / (BANDWIDTH**2 + doubt**2) / 2)
        shares = population.votes * (near + FAR_WEIGHT)
        shares = (shares / shares.sum()).astype(np.float32)
        lowest, highest = population.known_range
        beyond = max(0.0, ability + doubt / 2 - highest, lowest - ability)
        self.strangeness = float(beyond + 0.04 / (population.votes @ near + 3))

        # A distant model lends its residual patterns, but not its distance.
        offsets = at(population.shape_factors, population.abilities) - at(population.shape_factors, ability)
        offsets *= np.sqrt(near / (near + FAR_WEIGHT), dtype=np.float32)[:, None]
        factors = np.hstack([offsets, population.factors])
        centre = shares @ factors
        factors -= centre
        covariance = ((factors.T * shares) @ factors).astype(float)
        ridge = 1e-2 + 1e-5 * covariance.diagonal().max()
        self._root = np.linalg.cholesky(covariance + ridge * np.eye(len(centre))).astype(np.float32)
        self.shift = self._familiar(centre)

        chance = np.clip(self.curve + self.shift / 2, 0.001, 0.999)
        noise = chance * (1 - chance)
        dispersion = max(float(shares @ population.dispersion), 0.01) ** (1 / (1 + beyond))
        self.noise = (noise + noise.mean() * float(0.08 + 0.1 * min(beyond, 1.5))) * float(UNEXPLAINED * dispersion)
        self._deviation = np.sqrt(self.noise)
        self._unfamiliar = np.repeat(UNFAMILIAR, [1, 1 + population.likeness.shape[1], scenario.groups])

    def variances(self, novelty: float) -> np.ndarray:
        """Of the patterns' coefficients."""
        unfamiliar = self._unfamiliar**2 * novelty
        return np.concatenate([np.full(len(self._root), 1 / (1 + 2 * novelty)), unfamiliar])

    def patterns(self, items: np.ndarray) -> np.ndarray:
        """(items, patterns): the familiar ones, then ability, level, likeness and subscenario."""
        population, deviation = self.scenario.population, self._deviation[items, None]
        familiar = np.hstack([population.shapes[items], population.loadings[items] * self._scale[items, None]])
        groups = np.eye(self.scenario.groups, dtype=np.float32)[self.scenario.subscenarios[items]]
        likeness = population.likeness[items] * deviation
        return np.hstack([familiar @ self._root, self._slope[items, None], deviation, likeness, groups * deviation])

    def totals(self, weights: np.ndarray) -> np.ndarray:
        """`weights @ patterns(all items)`, without forming them."""
        population, weights = self.scenario.population, weights.astype(np.float32)
        familiar = np.hstack([weights @ population.shapes, (weights * self._scale) @ population.loadings])
        deviation = weights * self._deviation
        unfamiliar = weights @ self._slope, deviation.sum(), deviation @ population.likeness
        return np.hstack([familiar @ self._root, *unfamiliar, np.bincount(self.scenario.subscenarios, deviation)])

    def combined(self, coefficients: np.ndarray) -> np.ndarray:
        """`patterns(all items) @ coefficients`, without forming them."""
        population, cuts = self.scenario.population, [len(self._root), len(self._root) + 2, -self.scenario.groups]
        familiar, (ability, level), likeness, groups = np.split(coefficients.astype(np.float32), cuts)
        alike = level + population.likeness @ likeness + groups[self.scenario.subscenarios]
        return self._familiar(self._root @ familiar) + ability * self._slope + self._deviation * alike

    def _familiar(self, factors: np.ndarray) -> np.ndarray:
        population = self.scenario.population
        shapes, residuals = np.split(factors, [population.shapes.shape[1]])
        return population.shapes @ shapes + self._scale * (population.loadings @ residuals)

    def _candidates(self, novelty: float, spent: np.ndarray, count: int) -> np.ndarray:
        """A stratified sample with Neyman's allocation, which shrinks to twice `count` as novelty grows.

        A free choice seeks out unusual items, and those mislead about a model that the bank does not know.
        """
        free, retired = np.flatnonzero(~spent), self.scenario.retired
        turns = (self.scenario.lots / (self.scenario.weights * self._deviation))[free]
        last = np.zeros(len(free), bool) if retired is None else retired[free]
        most = min(MOST_CANDIDATES, int(count * (1 + novelty**-2.2)), int(np.sum(~last)))
        return free[np.argsort(np.where(last, turns + turns.max(), turns))[: max(count, most)]]

    def pick(self, novelty: float, asked: np.ndarray, spent: np.ndarray, count: int) -> np.ndarray:
        """Greedily, the items that most reduce the variance of the score."""
        weights, items = self.scenario.weights, self._candidates(novelty, spent, count)
        known = self.patterns(asked).astype(float)
        precision = (known.T / self.noise[asked]) @ known + np.diag(1 / self.variances(novelty))
        covariance = np.linalg.inv(precision).astype(np.float32)
        patterns, noise = self.patterns(items), self.noise[items]
        spread = patterns @ covariance
        with_score = spread @ self.totals(_without(weights, asked)).astype(np.float32)
        with_score += weights[items] * noise
        variance = np.einsum("ij,ij->i", spread, patterns) + noise
        chosen = []
        for _ in range(min(count, len(items))):
            best = int((with_score**2 / variance).argmax())
            chosen.append(best)
            direction, own = covariance @ patterns[best], variance[best]
            shared = patterns @ direction
            with_score -= shared * (with_score[best] / own)
            variance -= shared**2 / own
            covariance -= direction[:, None] * (direction / own)
            variance[best], with_score[best] = -1, 1  # a negative gain, so that it is not picked again
        return items[chosen]


class Belief:
    """The score's posterior: a mixture of one normal for each novelty."""

    def __init__(self, prior: Prior, asked: np.ndarray, given: np.ndarray) -> None:
        self.prior, self.asked, weights = prior, asked, prior.scenario.weights
        rest, noise = _without(weights, asked), prior.noise[asked]
        patterns, totals = prior.patterns(asked).astype(float), prior.totals(rest)
        self._precise = patterns.T / noise
        information, own_variance = self._precise @ patterns, rest**2 @ prior.noise
        curve, shift = rest @ prior.curve, rest @ prior.shift
        found, solutions = [], []
        for novelty in NOVELTIES:
            variances = prior.variances(novelty)
            residuals = given - prior.curve[asked] - prior.shift[asked] * _kinship(novelty)
            pull = self._precise @ residuals
            root, solved, _ = dposv(information + np.diag(1 / variances), np.column_stack([pull, totals]))
            misfit = residuals**2 @ (1 / noise) - pull @ solved[:, 0]
            evidence = -np.log(root.diagonal()).sum() - (np.log(variances).sum() + misfit) / 2
            moved, variance = totals @ solved
            score = weights[asked] @ given + curve + shift * _kinship(novelty) + moved
            found.append((evidence, score, variance + own_variance, misfit / max(len(asked), 1)))
            solutions.append(solved)
        self._evidence, self._scores, self._variances, misfits = np.array(found).T
        self.shares = self._shares(prior.scenario.caution)
        self._coefficients, self._influence = np.tensordot(self.shares, solutions, 1).T
        self.misfit = float(self.shares @ misfits)
        """The mean squared standardised residual: up to about 1 for a model that fits."""
        self.score, self.spread = self.under(prior.scenario.caution)

    def under(self, caution: float) -> tuple[float, float]:
        """The score and its standard deviation."""
        shares = self._shares(caution)
        score = shares @ self._scores
        variance = shares @ (self._variances + (self._scores - score) ** 2) * max(1, self.misfit)
        return float(np.clip(score, 0, 1)), float(np.sqrt(variance))

    def _shares(self, caution: float) -> np.ndarray:
        expected = min(caution + self.prior.strangeness, 1)
        return _normalised(EVIDENCE * self._evidence - (np.log(NOVELTIES / expected) / NOVELTY_SPREAD) ** 2 / 2)

    def anchor_weights(self) -> np.ndarray:
        """How much the estimate moves with each answer."""
        return self.prior.scenario.weights[self.asked] + self._influence @ self._precise

    @one_thread()
    def expected(self) -> np.ndarray:
        """Every item's expected score."""
        departures = self.prior.shift * (self.shares @ _kinship(NOVELTIES)) + self.prior.combined(self._coefficients)
        level = self.prior.scenario.weights @ departures
        return np.clip(self.prior.curve + level + ITEM_TRUST * (departures - level), 0, 1)


def _kinship(novelty: Any) -> Any:
    """How much of its neighbours' mean departure from the curves a model shares."""
    return 1 / (1 + 5 * novelty)


def _without(weights: np.ndarray, items: np.ndarray) -> np.ndarray:
    rest = weights.copy()
    rest[items] = 0
    return rest


def _normalised(log_weights: np.ndarray) -> np.ndarray:
    weights = np.exp(log_weights - log_weights.max())
    return weights / weights.sum()
