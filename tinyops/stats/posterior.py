"""Answers to some of a scenario's items give a posterior distribution of the model's score on all of them."""

import numpy as np
from scipy.linalg.lapack import dposv
from scipy.special import softmax

from tinyops.stats.population import GRID, ability_of
from tinyops.stats.prior import Prior, Scenario
from tinyops.stats.threads import one_thread

ABILITY_PRIOR = 2.5
"""The standard deviation of a weak prior on ability, centred on the median reference model."""
SUREST_CURVE = 0.98
"""The most that a curve is believed in the search for the ability, so that a few surprises do not move it far."""
ABILITY_STEPS, ABILITY_TOLERANCE = 3, 0.15
LINEAR_RANGE = 1.0
"""The distance in ability over which the curves are about straight. It limits each step, and `ability_std`."""
LEAST_SPREAD = 0.7
"""The least standard deviation of a score, in answers. So n equal answers leave room for 3/n: the rule of three."""
ITEM_TRUST = 0.6
"""The share of the patterns that counts in predicting one item. They hold noise, which cancels only in a score."""


class ScorePosterior:
    """A posterior is a mixture of normal distributions for the score, one for each of the prior's hypotheses.

    It is conditioned on the scores `given` to the items at the positions `asked`.
    """

    def __init__(self, prior: Prior, asked: np.ndarray, given: np.ndarray) -> None:
        self.prior, self.asked, scenario = prior, asked, prior.scenario
        self.rest = scenario.weights.copy()
        """The weights of the items that have no answer."""
        self.rest[asked] = 0
        self._shared, self._departures = prior.shared_patterns(asked), scenario.departures[asked]
        totals, found, solutions = prior.totals(self.rest, prior.sizes), [], []
        for hypothesis, variances in enumerate(prior.variances.astype(float)):
            patterns, deviation = self._standardised(hypothesis)
            residuals = (given - prior.means[hypothesis, asked]) / deviation
            projection, precision = residuals @ patterns, patterns.T @ patterns + np.diag(1 / variances)
            root, solved, _ = dposv(precision.T, np.column_stack([projection, totals[hypothesis]]), lower=True)
            misfit = residuals @ residuals - projection @ solved[:, 0]
            log_volume = np.log(root.diagonal()).sum() + np.log(variances).sum() / 2 + np.log(deviation).sum()
            found.append((-log_volume - misfit / 2, *totals[hypothesis] @ solved, misfit / max(len(asked), 1)))
            solutions.append(solved)
        self._evidence, adjustment, variance, self._misfits = np.array(found).T
        self._coefficients, self._influence = np.moveaxis(np.array(solutions), 2, 0)
        self._scores = scenario.weights[asked] @ given + prior.means @ self.rest + adjustment
        self._variances = variance + prior.noise @ self.rest**2
        self.shares = self._shares(scenario.caution)
        """Each hypothesis's posterior chance."""
        self.score, self.spread = self.under(scenario.caution)

    @property
    def changed(self) -> float:
        """Return the probability that some of the model's answers do not follow the bank."""
        return float(self.shares @ (self.prior.replaced > 0))

    @property
    def unrelated(self) -> float:
        """Return the probability that none of the model's answers follow the bank."""
        return float(self.shares @ (self.prior.replaced == 1))

    def under(self, caution: float) -> tuple[float, float]:
        """Return the score and its standard deviation, if `caution` is the novelty expected of a model."""
        shares = self._shares(caution)
        score = shares @ self._scores
        variance = shares @ (self._variances + (self._scores - score) ** 2) * max(1, shares @ self._misfits)
        least = LEAST_SPREAD * self.rest.sum() / max(len(self.asked), 1)
        return float(np.clip(score, 0, 1)), float(max(np.sqrt(variance), least))

    def anchor_weights(self) -> np.ndarray:
        """Return how much the estimate moves with each answer."""
        weights = self.prior.scenario.weights[self.asked]
        for hypothesis, share in enumerate(self.shares):
            patterns, deviation = self._standardised(hypothesis)
            weights = weights + share * (patterns @ self._influence[hypothesis]) / deviation
        return weights

    @one_thread()
    def expected(self) -> np.ndarray:
        """Return every item's expected score."""
        prior, curve = self.prior, self.shares @ self.prior.curves
        departures = self.shares @ prior.means - curve + prior.combined(self._coefficients * self.shares[:, None])
        level = prior.scenario.weights @ departures
        return np.clip(curve + level + ITEM_TRUST * (departures - level), 0, 1)

    def _shares(self, caution: float) -> np.ndarray:
        return softmax(self.prior.scenario.tuning.evidence_power * self._evidence + self.prior.log_chances(caution))

    def _standardised(self, hypothesis: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the asked items' patterns in units of their noise, and that noise's standard deviation."""
        deviation = np.sqrt(self.prior.noise[hypothesis, self.asked], dtype=float)
        departures = self._departures * self.prior.sizes[hypothesis, self.asked, None]
        return np.hstack([self._shared, departures]) / deviation[:, None], deviation


@one_thread()
def score_posterior(scenario: Scenario, scores: np.ndarray) -> ScorePosterior:
    """Return the posterior of a model's score, from its (items,) scores with NaN where it was not asked."""
    asked, population = np.flatnonzero(~np.isnan(scores)), scenario.population
    given, chance = scores[asked], np.clip(population.curves[:, asked], 1 - SUREST_CURVE, SUREST_CURVE)
    fit = np.log(chance) @ given + np.log(1 - chance) @ (1 - given)
    density = softmax(fit - ((GRID - scenario.typical_abilities[0]) / ABILITY_PRIOR) ** 2 / 2)
    ability = density @ GRID
    ability_std = min(np.sqrt(density @ (GRID - ability) ** 2), LINEAR_RANGE)
    # The prior is linear about one ability, so it is moved until that agrees with the score.
    for _ in range(ABILITY_STEPS):
        posterior = ScorePosterior(Prior(scenario, ability, ability_std), asked, given)
        step = np.clip(ability_of(posterior.score) - ability, -LINEAR_RANGE, LINEAR_RANGE)
        if abs(step) < ABILITY_TOLERANCE:
            break
        ability += step
    return posterior
