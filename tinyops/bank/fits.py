"""What a bank records about each scenario's fit, and about its reference models."""

from typing import Literal

from pydantic import PositiveInt

from tinyops.config import Frozen
from tinyops.stats.belief import Belief
from tinyops.stats.constants import CAUTIONS, CHANGED_REACH, STAGED_REACH

Method = Literal["staged", "adaptive", "paper", "random", "correctness"]
Weighting = Literal["subscenario", "item"]


class ReferenceModel(Frozen):
    model: str
    family: str
    """Models of one family are too alike to test one another."""
    date: str | None = None
    run: str | None = None
    step: int | None = None


class Check(Frozen):
    """How estimates fared on reference models that were held out of the fit. Errors are mean absolute, in [0, 1]."""

    held_out: Literal["families", "strongest"]
    anchors: int
    models: int
    error: float
    random_error: float
    covered: float


class Fit(Frozen):
    method: Method
    anchors: PositiveInt
    weighting: Weighting
    checks: tuple[Check, ...] = ()
    beats_random: bool = True
    """Whether the checks show that it does. If not, a `staged` or `adaptive` bank asks stratified random items."""
    caution: float = CAUTIONS[0]
    reach: float = 2.1
    """The half-width of a 95% interval that cross-validation found, in standard deviations."""
    misfit_limit: float = 1.8
    """Nothing reads this, but it is part of bank format 1 and so of every bank's content hash."""
    chance: float = 0.0
    """The score of guessing."""
    anchor_share: float = 1.0
    """gp-IRT's λ, for the one-round methods."""

    def half_width(self, belief: Belief, spread: float) -> float:
        """Return half of the 95% interval of a staged estimate with the standard deviation `spread`."""
        # A shorter reach was earned on models like the reference ones, and would not hold once they change.
        return spread * max(self.reach, STAGED_REACH + CHANGED_REACH * belief.changed)

    @property
    def picks_by_answers(self) -> bool:
        return self.method in ("staged", "adaptive")
