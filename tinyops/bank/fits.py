"""What a bank records about each scenario's fit, and about its reference models."""

from typing import Literal

from pydantic import PositiveInt

from tinyops.config import Frozen
from tinyops.stats.staged import LEAST_CAUTION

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
    caution: float = LEAST_CAUTION
    reach: float = 2.1
    """Half of the 95% interval, in standard deviations."""
    misfit_limit: float = 1.8
    chance: float = 0.0
    """The score of guessing."""
    anchor_share: float = 1.0
    """gp-IRT's λ, for the one-round methods."""

    @property
    def picks_by_answers(self) -> bool:
        return self.method in ("staged", "adaptive")
