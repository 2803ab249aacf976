"""The constants of the staged estimator. docs/method.md has the equations in which they stand.

Those of `Tuning` trade accuracy against the share of a change that is seen, and `benchmarks/estimates/tune.py` chooses
them. The reaches were set on the same replays, for intervals that hold 95% of altered models' scores. The others are
round numbers that set sizes, guard the arithmetic, or say when a flag is raised.
"""

from dataclasses import dataclass

ESTIMATOR_VERSION = 2
"""Logged with each result. Raise it whenever the same model would get another score."""


@dataclass(frozen=True)
class Tuning:
    """The settings that were chosen by replaying real models, as they are and with altered answers."""

    bandwidth: float = 0.21
    """How far in ability a reference model may be and still count as a neighbour."""
    far_weight: float = 0.089
    """The weight of a distant reference model, where a neighbour has 1."""
    unexplained: float = 0.6
    """The share of an item's variance that the reference models' patterns leave as noise."""
    noise_floor: float = 0.055
    """The noise that every item has, as a share of the mean, since no item is as certain as its curve."""
    ability_spread: float = 5.5
    """At novelty 1, the standard deviation of ability."""
    level_spread: float = 0.4
    """The size of a departure that a whole scenario or subscenario shares."""
    local_spread: float = 0.18
    """The size of a departure that items of like loadings, difficulty or place in the file share."""
    novel_chance: float = 0.17
    """The prior weight of the highest novelty even inside the reference range, since training can lead anywhere."""
    change_chance: float = 0.52
    """The prior weight of the hypotheses under which some answers do not follow the bank."""
    small_change: float = 0.2
    """The share of the answers that a small change replaces."""
    patchiness: float = 3.7
    """How unevenly a change falls on the items."""
    evidence_power: float = 0.29
    """The power of the likelihood in weighing hypotheses. Answers are not Gaussian, so it would be too sure at 1."""
    probing: float = 3.6
    """How much picking values the items that would reveal a change, beyond what they add to the estimate."""
    choice: float = 3.1
    """For a model that is unlike the bank, the number of random candidates for each item that is picked."""


# The hypotheses.
NOVELTIES = (0.002, 0.03, 0.5)
"""From a near copy of reference models to a model that they say little about."""
NOVELTY_SPREAD = 1.6
"""The standard deviation of the logarithm of novelty about the expected one."""
LARGE_CHANGE = 0.45
"""The share of the answers that a large change replaces."""
CAUTIONS = (0.003, 0.03, 0.2, 1.0)
"""The novelties among which cross-validation chooses the one to expect inside the reference range."""
CAUTION_OFF_ANCHORS = 0.2
"""The least novelty to expect when the items or the protocol are not the bank's."""
BUMPS = 6
"""The number of overlapping stretches into which the order of difficulty, and that of the file, are cut."""

# Picking.
STAGES = (0.16, 0.39, 0.66, 1.0)
"""The share of the budget that `staged` has asked after each round."""
BATCH = 10
"""The items per round of `adaptive`, and per turn in choosing a one-round set."""
MOST_CANDIDATES = 700
FEWEST_TO_STOP = 20
"""The fewest answers at which a narrow interval ends the asking."""
REDRAW_CHANCE = 0.25
"""The chance of no relation to the bank from which a model's items are drawn by the measurement's own seed."""
TYPICAL_QUANTILES = (0.5, 0.8, 0.2, 0.97)
"""The reference abilities that stand for a model of which nothing is known."""

# Finding the ability about which the model is linearised.
ABILITY_PRIOR = 2.5
"""The standard deviation of a weak prior about the median reference model."""
SUREST_CURVE = 0.98
"""The most that a curve is believed in that search, so that a few surprises do not move it far."""
ABILITY_STEPS, ABILITY_TOLERANCE = 3, 0.15
LINEAR_RANGE = 1.0
"""The distance in ability over which the curves are about straight. It limits each step, and the doubt."""

# Guards.
LEAST_DISPERSION = 0.01
LEAST_CHANCE = 0.001
"""How close to 0 or 1 an item's chance may come."""
LEAST_VARIANCE = 0.02
"""Added to an item's variance when residuals are standardised, so that a lucky answer does not set a pattern."""
TINY = 1e-6
"""Keeps a divisor from being 0."""
RIDGE, RELATIVE_RIDGE = 1e-2, 1e-5
"""Added to the covariance of the familiar patterns, which may be singular."""

# What is reported.
NORMAL_REACH = 1.96
"""Half of a normal law's 95% interval, in standard deviations."""
STAGED_REACH = 2.1
"""The same for a staged estimate. Cross-validation may only lengthen it."""
CHANGED_REACH = 0.65
"""Added to that for a model that has surely changed, since its answers are noisier than its hypothesis says."""
LEAST_SPREAD = 0.7
"""In answers. It makes n like answers leave room for 3/n of others, which is the rule of three."""
SHARED_ERROR = 0.15
"""The correlation allowed for between scenarios' errors, in the interval of their mean."""
BETWEEN_SUBSCENARIOS = 0.2
"""A generous standard deviation of subscenarios' scores, for a survey in which some have no answer."""
ITEM_TRUST = 0.6
"""The patterns hold some noise, which cancels in a score but not in the prediction of one item."""
FLAG_CHANCE, FEWEST_OF_EACH = 0.9, 5
"""The chance of a change from which a result is flagged, if it has that many right answers and wrong ones."""
UNRELATED_CHANCE = 0.5
"""The chance of no relation to the bank from which that flag is `misaligned`."""
GUESSING_MARGIN = 0.1
"""A model within this of the score of guessing is expected to follow no pattern."""
MOST_UNANSWERED = 0.25
"""The share of an anchor set that may lack an answer while the answers still count as the set's."""

# Cross-validation.
REACH_QUANTILE, REACH_PER_MEAN = 0.96, 2.7
"""A reach is the mean of this quantile of the standardised errors, and of what their mean implies under heavy tails."""
PRIOR_TRIALS = 30
"""How many held-out models `STAGED_REACH` is worth."""
CLEARLY = 1.5
"""The standard errors by which one mean error must be under another to count as lower."""

# Fitting the reference models. These are part of every stored bank.
FACTORS = 64
SHAPES, SHAPE_ABILITIES = 5, 12
"""The size of the basis for how the curves change with ability, and the number of abilities that it is made from."""
SCORE_MARGIN = 0.005
"""Keeps the ability of a score of 0 or 1 finite."""
TRUSTED_QUANTILE = 0.97
"""The top of the reference range. The few strongest models are too few to vouch for their own level."""
KNOT_SPACING = 1.0
CURVE_SPREADS = {"level": 2.0, "slope": 0.4, "bend": 0.6}
"""The first prior of an item's curve, which is then learned from all the items."""
OFF_RANGE_VARIANCE = 1.0
"""Of an item's logit, per squared unit of ability beyond the reference range. It flattens extrapolated curves."""
LEAST_EIGENVALUE = 1e-4
"""As a share of the largest. Smaller ones are rounding error."""
NEWTON_STEPS, LONGEST_STEP, LARGEST_LOGIT = 8, 1.5, 12
RASCH_STEPS, RASCH_PRECISION = 12, 0.1
COMPARED_MODELS, COPY_CORRELATION, COPY_POWER = 500, 0.2, 0.7
"""A model's vote falls, by this power, with the number of others whose residuals correlate that much with its own."""
LIKENESS_FEATURES, LIKENESS_CENTRES = 32, 200
LIKENESS_LEVELS = {0.9: 1.0, 0.3: 0.6}
"""By quantile of ability, the weight of an item's difficulty there in its likeness to others."""
LIKENESS_LOADINGS, LOADING_WEIGHT = 4, 0.4
