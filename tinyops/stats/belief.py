"""The posterior of a model's score on a scenario, given its answers to some items."""

import numpy as np
from scipy.linalg.lapack import dposv
from scipy.special import softmax

from tinyops.stats.constants import (
    ABILITY_PRIOR,
    ABILITY_STEPS,
    ABILITY_TOLERANCE,
    ITEM_TRUST,
    LEAST_SPREAD,
    LINEAR_RANGE,
    SUREST_CURVE,
)
from tinyops.stats.population import GRID, ability_of
from tinyops.stats.prior import Prior, Scenario
from tinyops.stats.threads import one_thread


class Belief:
    """A mixture of one normal law for each of the prior's hypotheses, from the scores `given` on the items `asked`."""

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
            pull, precision = residuals @ patterns, patterns.T @ patterns + np.diag(1 / variances)
            root, solved, _ = dposv(precision.T, np.column_stack([pull, totals[hypothesis]]), lower=True)
            misfit = residuals @ residuals - pull @ solved[:, 0]
            volume = np.log(root.diagonal()).sum() + np.log(variances).sum() / 2 + np.log(deviation).sum()
            found.append((-volume - misfit / 2, *totals[hypothesis] @ solved, misfit / max(len(asked), 1)))
            solutions.append(solved)
        self._evidence, moved, variance, self._misfits = np.array(found).T
        self._coefficients, self._influence = np.moveaxis(np.array(solutions), 2, 0)
        self._scores = scenario.weights[asked] @ given + prior.means @ self.rest + moved
        self._variances = variance + prior.noise @ self.rest**2
        self.shares = self._shares(scenario.caution)
        """Each hypothesis's posterior chance."""
        self.score, self.spread = self.under(scenario.caution)

    @property
    def changed(self) -> float:
        """The chance that some of the model's answers do not follow the bank."""
        return float(self.shares @ (self.prior.replaced > 0))

    @property
    def unrelated(self) -> float:
        """The chance that none of them do."""
        return float(self.shares @ (self.prior.replaced == 1))

    def under(self, caution: float) -> tuple[float, float]:
        """Return the score and its standard deviation, for a bank of this caution."""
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
def believe(scenario: Scenario, scores: np.ndarray) -> Belief:
    """Return the belief that follows from (items,) scores with NaN where there is none, in whatever order they came."""
    asked, population = np.flatnonzero(~np.isnan(scores)), scenario.population
    given, chance = scores[asked], np.clip(population.curves[:, asked], 1 - SUREST_CURVE, SUREST_CURVE)
    fit = np.log(chance) @ given + np.log(1 - chance) @ (1 - given)
    posterior = softmax(fit - ((GRID - scenario.typical_abilities[0]) / ABILITY_PRIOR) ** 2 / 2)
    ability = posterior @ GRID
    doubt = min(np.sqrt(posterior @ (GRID - ability) ** 2), LINEAR_RANGE)
    # The prior is linear about one ability, so it is moved until that agrees with the score.
    for _ in range(ABILITY_STEPS):
        belief = Belief(Prior(scenario, ability, doubt), asked, given)
        step = np.clip(ability_of(belief.score) - ability, -LINEAR_RANGE, LINEAR_RANGE)
        if abs(step) < ABILITY_TOLERANCE:
            break
        ability += step
    return belief
