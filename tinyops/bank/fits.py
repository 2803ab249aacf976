"""What a bank records about each scenario's fit, and about its reference models."""

from typing import Literal

from pydantic import PositiveInt

from tinyops.config import Frozen
from tinyops.stats.population import ability_of
from tinyops.stats.staged import LEAST_CAUTION, Belief

DEFAULT_REACH = 2.1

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
    reach: float = DEFAULT_REACH
    """Half of the 95% interval, in standard deviations."""
    misfit_limit: float = 1.8
    chance: float = 0.0
    """The score of guessing."""
    anchor_share: float = 1.0
    """gp-IRT's λ, for the one-round methods."""

    def half_width(self, belief: Belief, spread: float) -> float:
        """A short reach was earned on models like the reference ones, so it holds only inside their range."""
        lowest, highest = belief.prior.scenario.population.known_range
        inside = lowest <= ability_of(belief.score) <= highest
        return spread * (self.reach if inside else max(self.reach, DEFAULT_REACH))

    @property
    def picks_by_answers(self) -> bool:
        return self.method in ("staged", "adaptive")
