"""The prior says what to expect of a model's answers to a scenario, under each of a few hypotheses about the model.

    answers = mean + familiar patterns + ability + departures + noise

Familiar patterns are those of reference models of like ability. Departures are what no reference model showed: they
are shared by items of one subscenario, of like difficulty or loadings, or near each other in the file. A hypothesis
says how large they are, and what share of the answers training has replaced by wrong, right or unrelated ones.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.special import softmax

from tinyops.stats.constants import CAUTIONS, LEAST_CHANCE, NOVELTIES, Tuning
from tinyops.stats.population import Population, ability_of, at, residual_scale

NOVELTY_SPREAD = 1.6
"""The standard deviation of the logarithm of novelty about the expected one."""
LARGE_CHANGE = 0.45
"""The share of the answers that a large change replaces."""
BUMPS = 6
"""The number of overlapping stretches into which the order of difficulty, and that of the file, are cut."""
TYPICAL_QUANTILES = (0.5, 0.8, 0.2, 0.97)
"""The quantiles of the reference abilities that stand for a model of which nothing is known."""
LEAST_DISPERSION = 0.01
RIDGE, RELATIVE_RIDGE = 1e-2, 1e-5
"""These are added to the diagonal of the familiar patterns' covariance, which may be singular."""
GOLDEN_RATIO = (1 + 5**0.5) / 2


@dataclass(frozen=True)
class Scenario:
    """A scenario holds what the staged estimator knows of one benchmark: its items and its reference models."""

    population: Population
    weights: np.ndarray  # (items,) which sum to 1
    subscenarios: np.ndarray  # (items,) numbered from 0
    caution: float = CAUTIONS[0]
    """The novelty to expect of a model inside the reference range."""
    seed: int = 0
    retired: np.ndarray | None = None  # (items,) mask of those to pick only when no others are left
    anchors: int = 100
    """How many items a model is asked."""
    tuning: Tuning = field(default_factory=Tuning)

    @cached_property
    def groups(self) -> int:
        """Return the number of subscenarios."""
        return int(self.subscenarios.max()) + 1

    def unmet(self, asked: np.ndarray) -> np.ndarray:
        """Return a mask of the subscenarios that must still be asked. None must if the anchors cannot reach all."""
        return (np.bincount(self.subscenarios[asked], minlength=self.groups) == 0) & (self.groups <= self.anchors)

    @cached_property
    def typical_abilities(self) -> np.ndarray:
        return np.quantile(self.population.abilities, TYPICAL_QUANTILES)

    @cached_property
    def ease(self) -> np.ndarray:
        """Return each item's mean chance of a right answer over the reference range."""
        return at(self.population.curves, self.typical_abilities).mean(axis=0)

    @cached_property
    def random_keys(self) -> np.ndarray:
        """Return a uniform number per item. Those under any cut form a sample stratified by subscenario and ease."""
        rng = np.random.default_rng(self.seed)
        places = np.lexsort((rng.random(len(self.ease)), self.ease, self.subscenarios)).argsort()
        return (rng.random() + places * GOLDEN_RATIO) % 1

    @cached_property
    def departures(self) -> np.ndarray:
        """Return the (items, departures) patterns in which a model may differ from every reference model."""
        size, groups = len(self.weights), self.groups
        broad = [np.ones((size, 1)), *([np.eye(groups, dtype=np.float32)[self.subscenarios]] if groups > 1 else [])]
        local = [
            self.population.likeness,
            _bumps(self.ease.argsort(stable=True).argsort() / size),
            _bumps(np.arange(size) / size),
        ]
        scaled = np.hstack(broad) * self.tuning.level_spread, np.hstack(local) * self.tuning.local_spread
        return np.hstack(scaled, dtype=np.float32)


class Prior:
    """A prior holds the hypotheses about a model of about `ability`, give or take `ability_std`, before it answers.

    The first hypotheses are the `NOVELTIES`, under which every answer follows the bank. Under the others a share of
    the answers is `replaced` by answers that average `replacement`: wrong ones, right ones, or unrelated ones.
    """

    def __init__(self, scenario: Scenario, ability: float, ability_std: float) -> None:
        self.scenario, population, tuning = scenario, scenario.population, scenario.tuning
        self.curve, self._slope = at(population.curves, ability), at(population.slopes, ability)
        self._scale = residual_scale(self.curve)
        lowest, highest = population.known_range
        self._beyond = max(0.0, ability + ability_std / 2 - highest, lowest - ability)
        shift, self._root, dispersion = self._neighbours(ability, ability_std)

        score, sizes = float(scenario.weights @ self.curve), (tuning.small_change, LARGE_CHANGE)
        changed_novelty = max(self._expected_novelty(scenario.caution), NOVELTIES[1])
        hypotheses = [
            *((novelty, 0, 0) for novelty in NOVELTIES),
            *((changed_novelty, size, replacement) for size in sizes for replacement in (0, 1)),
            (NOVELTIES[-1], 1, score),
        ]
        self.novelty, self.replaced, self.replacement = np.array(hypotheses, np.float32).T

        # From here on, arrays are (hypotheses, items).
        novelty, replaced, replacement = self.novelty[:, None], self.replaced[:, None], self.replacement[:, None]
        kept, added = 1 - replaced, replaced * replacement
        # Each hypothesis starts from the ability that gives the same score once its share is replaced.
        intact = at(population.curves, ability_of((score - added) / np.maximum(kept, LEAST_CHANCE))[:, 0])
        self.curves = added + kept * intact
        self.means = self.curves + kept * shift
        intact_chance = np.clip(intact + shift / 2, LEAST_CHANCE, 1 - LEAST_CHANCE)
        chance = np.clip(added + kept * intact_chance, LEAST_CHANCE, 1 - LEAST_CHANCE)
        explained = kept * (1 - tuning.unexplained * dispersion) * intact_chance * (1 - intact_chance)
        noise = chance * (1 - chance) - explained
        self.noise = noise + tuning.noise_floor * noise.mean(axis=1, keepdims=True)
        patches = tuning.patchiness**2 * replaced * kept * (replacement - intact) ** 2
        self.sizes = np.sqrt(novelty * self.noise + patches)
        """How far each item moves with a departure."""
        variances = np.hstack([kept**2 + LEAST_CHANCE, tuning.ability_spread**2 * novelty, np.ones_like(kept)])
        self.variances = np.repeat(variances, [len(self._root), 1, scenario.departures.shape[1]], axis=1)
        """The (hypotheses, patterns) variances of the patterns' coefficients."""

    def log_chances(self, caution: float) -> np.ndarray:
        """Return the logarithm of each hypothesis's prior chance, for a bank of this caution."""
        distances = np.log(np.divide(NOVELTIES, self._expected_novelty(caution))) / NOVELTY_SPREAD
        tuning, changes = self.scenario.tuning, len(self.novelty) - len(NOVELTIES)
        unchanged = softmax(-(distances**2) / 2) * (1 - tuning.change_chance)
        unchanged[-1] += tuning.novel_chance
        return np.log(np.r_[unchanged, np.full(changes, tuning.change_chance / changes)] / (1 + tuning.novel_chance))

    def shared_patterns(self, items: np.ndarray) -> np.ndarray:
        """Return the (items, patterns) that all hypotheses share: the familiar ones, then ability."""
        population = self.scenario.population
        familiar = np.hstack([population.shapes[items], population.loadings[items] * self._scale[items, None]])
        return np.column_stack([familiar @ self._root, self._slope[items]])

    def totals(self, weights: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """Return the weighted sum of every pattern over the items, for each row of (rows, items) `sizes`."""
        population, weights = self.scenario.population, weights.astype(np.float32)
        familiar = np.hstack([weights @ population.shapes, (weights * self._scale) @ population.loadings])
        shared = np.append(familiar @ self._root, weights @ self._slope)
        return np.hstack([np.tile(shared, (len(sizes), 1)), (sizes * weights) @ self.scenario.departures])

    def combined(self, coefficients: np.ndarray) -> np.ndarray:
        """Return the sum over hypotheses of every item's patterns times (hypotheses, patterns) `coefficients`."""
        shared, own = np.split(coefficients.astype(np.float32), [len(self._root) + 1], axis=1)
        familiar, ability = shared.sum(axis=0)[:-1], shared.sum(axis=0)[-1]
        departures = np.sum(self.sizes * (own @ self.scenario.departures.T), axis=0)
        return self._familiar(self._root @ familiar) + ability * self._slope + departures

    def _expected_novelty(self, caution: float) -> float:
        return min(caution + self._beyond, 1.0)

    def _neighbours(self, ability: float, ability_std: float) -> tuple[np.ndarray, np.ndarray, float]:
        """Return nearby reference models' mean residuals, a root of their factors' covariance, and their dispersion."""
        population, tuning = self.scenario.population, self.scenario.tuning
        near = np.exp(-((population.abilities - ability) ** 2) / (tuning.bandwidth**2 + ability_std**2) / 2)
        shares = population.votes * (near + tuning.far_weight)
        shares = (shares / shares.sum()).astype(np.float32)
        # A distant model lends its residual patterns, but not its distance.
        offsets = at(population.shape_factors, population.abilities) - at(population.shape_factors, ability)
        offsets *= np.sqrt(near / (near + tuning.far_weight), dtype=np.float32)[:, None]
        factors = np.hstack([offsets, population.factors])
        centre = shares @ factors
        factors -= centre
        covariance = ((factors.T * shares) @ factors).astype(float)
        ridge = RIDGE + RELATIVE_RIDGE * covariance.diagonal().max()
        root = np.linalg.cholesky(covariance + ridge * np.eye(len(centre))).astype(np.float32)
        # Beyond the range, fractional scores may be as dispersed as right-or-wrong ones.
        dispersion = max(float(shares @ population.dispersion), LEAST_DISPERSION) ** (1 / (1 + float(self._beyond)))
        return self._familiar(centre), root, dispersion

    def _familiar(self, factors: np.ndarray) -> np.ndarray:
        population = self.scenario.population
        shapes, residuals = np.split(factors, [population.shapes.shape[1]])
        return population.shapes @ shapes + self._scale * (population.loadings @ residuals)


def _bumps(places: np.ndarray) -> np.ndarray:
    """Return (items, BUMPS) features of unit length, which are alike for items at nearby places in [0, 1]."""
    bumps = np.exp(-((places[:, None] * (BUMPS - 1) - np.arange(BUMPS)) ** 2))
    return bumps / np.linalg.norm(bumps, axis=1, keepdims=True)
