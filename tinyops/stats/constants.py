"""These are the staged estimator's tuned settings, and the constants that several modules share.

docs/method.md has the equations in which they stand. Those of `Tuning` trade accuracy against the share of a change
that is seen, and `benchmarks/estimates/tune.py` chooses them. The intervals' half-widths were set on the same replays,
to hold 95% of altered models' scores. The others, like those that a module keeps for itself, are round numbers that set
sizes, guard the arithmetic, or say when a flag is raised.
"""

from dataclasses import dataclass

ESTIMATOR_VERSION = 2
"""This is logged with each result. Raise it whenever the same model would get another score."""


@dataclass(frozen=True)
class Tuning:
    """These settings were chosen by replaying real models, as they are and with altered answers."""

    bandwidth: float = 0.21
    """How far in ability a reference model may be and still count as a neighbour."""
    far_weight: float = 0.089
    """The weight of a distant reference model, where a neighbour has 1."""
    unexplained: float = 0.6
    """The share of an item's variance that the reference models' patterns leave as noise."""
    noise_floor: float = 0.055
    """The noise that every item has, as a share of the mean, since no item is as certain as its curve."""
    ability_spread: float = 5.5
    """The standard deviation of ability, at novelty 1."""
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
"""Novelty is how far a model may depart from the reference models: from a near copy to one that they barely predict."""
CAUTIONS = (0.003, 0.03, 0.2, 1.0)
"""The novelties among which cross-validation chooses the one to expect inside the reference range."""
CAUTION_OF_ONE_SOURCE = 0.03
"""The least of them where one named source evaluated all reference models, so that no fold shows its own errors."""
CAUTION_OFF_ANCHORS = 0.2
"""The least novelty to expect when the items or the protocol are not the bank's."""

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

# Guards.
LEAST_CHANCE = 0.001
"""How close to 0 or 1 an item's chance may come."""
TINY = 1e-6
"""This keeps a divisor from being 0."""

# What is reported.
NORMAL_HALF_WIDTH = 1.96
"""The half-width of a normal distribution's 95% interval, in standard deviations."""
STAGED_HALF_WIDTH = 2.1
"""The half-width of a staged estimate's interval, in standard deviations. Cross-validation may only widen it."""
CHANGED_HALF_WIDTH = 0.65
"""The extra half-width for a model that has surely changed, whose answers are noisier than its hypothesis says."""
SHARED_ERROR = 0.15
"""The correlation allowed for between scenarios' errors, in the interval of their mean."""
BETWEEN_SUBSCENARIOS = 0.2
"""A generous standard deviation of subscenarios' scores, for a survey in which some have no answer."""
FLAG_CHANCE, FEWEST_OF_EACH = 0.9, 5
"""The chance of a change from which a result is flagged, if it has that many right answers and wrong ones."""
UNRELATED_CHANCE = 0.5
"""The chance of no relation to the bank from which that flag is `misaligned`."""
GUESSING_MARGIN = 0.1
"""A model within this of the score of guessing is expected to follow no pattern."""
MOST_UNANSWERED = 0.25
"""The share of an anchor set that may lack an answer while the answers still count as the set's."""

# Cross-validation.
HALF_WIDTH_QUANTILE, HALF_WIDTH_PER_MEAN = 0.96, 2.7
"""A half-width is the mean of this quantile of the standardised errors, and of this multiple of their mean."""
PRIOR_TRIALS = 30
"""How many held-out models `STAGED_HALF_WIDTH` is worth."""
SIGNIFICANT_ERRORS = 1.5
"""The standard errors by which one mean error must be under another to count as lower."""
