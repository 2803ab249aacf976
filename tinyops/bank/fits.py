"""A bank records how each scenario was fitted and validated, and which reference models it had."""

import math
from typing import Literal

from pydantic import PositiveInt

from tinyops.config import Frozen
from tinyops.records import Method, Weighting
from tinyops.stats import survey
from tinyops.stats.constants import CAUTIONS, CHANGED_HALF_WIDTH, NORMAL_HALF_WIDTH, STAGED_HALF_WIDTH
from tinyops.stats.posterior import ScorePosterior

EARLIER_CHECKS = "The cross-validated errors are those of release 0.1's estimator, which were lower but hid changes."

HeldOut = Literal["families", "sources", "strongest"]


class ReferenceModel(Frozen):
    """One of the models whose answers a bank was fitted to."""

    model: str
    family: str
    """Models of one family are too alike to test one another."""
    date: str | None = None
    run: str | None = None
    step: int | None = None
    source: str | None = None
    """Who evaluated it. Models of one source share the errors of its prompts and graders."""
    protocol: str | None = None
    """How it was asked, in the source's own words."""


class ValidationResult(Frozen):
    """How estimates fared on reference models that were held out of the fit. Errors are mean absolute, in [0, 1]."""

    held_out: HeldOut
    anchors: int
    models: int
    error: float
    random_error: float
    covered: float


class Fit(Frozen):
    """The options of one scenario's fit, and what cross-validation found."""

    method: Method
    anchors: PositiveInt
    weighting: Weighting
    checks: tuple[ValidationResult, ...] = ()
    beats_random: bool = True
    """Whether the checks show that it does. If not, a `staged` or `adaptive` bank asks stratified random items."""
    caution: float = CAUTIONS[0]
    reach: float = 2.1  # the default is part of the content hash of a bank without reference models
    """The half-width of a 95% interval that cross-validation found, in standard deviations."""
    misfit_limit: float = 1.8
    """Nothing reads this, but it is part of bank format 1 and so of every bank's content hash."""
    chance: float = 0.0
    """The score of guessing."""
    anchor_share: float = 1.0
    """gp-IRT's λ, for the one-round methods."""

    def check(self, held_out: HeldOut = "families") -> ValidationResult | None:
        """Return what cross-validation found at the fit's own number of anchors, if it looked."""
        return next((one for one in self.checks if (one.held_out, one.anchors) == (held_out, self.anchors)), None)

    def interval(self, posterior: ScorePosterior, caution: float, sampling: float = 0.0) -> tuple[float, float]:
        """Return the 95% interval of a staged estimate, to which sampled outputs add the deviation `sampling`."""
        score, spread = posterior.under(caution)
        # A shorter reach was earned on models like the reference ones, and would not hold once they change.
        reach = max(self.reach, STAGED_HALF_WIDTH + CHANGED_HALF_WIDTH * posterior.changed)
        half_width = math.hypot(reach * spread, NORMAL_HALF_WIDTH * sampling)
        # Wilson's interval leans away from 0 and 1, which is right for a plain mean but not for a prediction.
        low, high = survey.interval(score, half_width)
        return max(0.0, min(low, score - half_width)), min(1.0, max(high, score + half_width))

    @property
    def picks_by_answers(self) -> bool:
        return self.method in ("staged", "adaptive")
