"""A policy says what a candidate must show to be promoted."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from tinyops.config import Frozen, read_yaml, validating
from tinyops.errors import InputError

MEAN = "mean"
EACH = "each"
Share = Annotated[float, Field(ge=0, lt=1, strict=True)]


class Rule(Frozen):
    """One condition on a score, or on its difference from the champion's. One point is 0.01."""

    scenario: str = MEAN
    """A scenario's name, `mean` for the mean of the scenarios, or `each` for one such rule per scenario."""
    floor: Annotated[float, Field(ge=0, le=1, strict=True)] | None = None
    max_drop: Share | None = None
    min_gain: Share | None = None
    blocking: bool = True

    @model_validator(mode="after")
    def _has_one_condition(self) -> Self:
        if sum(value is not None for value in (self.floor, self.max_drop, self.min_gain)) != 1:
            raise ValueError("a rule needs exactly one of floor, max_drop and min_gain")
        return self

    @property
    def compares(self) -> bool:
        """Whether it is about candidate − champion, and not about the candidate's score."""
        return self.floor is None

    @property
    def threshold(self) -> float:
        return self.floor or (self.min_gain or 0) - (self.max_drop or 0.0)

    @property
    def condition(self) -> str:
        """In points."""
        return f"{'difference >' if self.compares else 'score >='} {100 * self.threshold:g}"

    @property
    def claim(self) -> str:
        return f"{self.scenario}: {self.condition}"


class Policy(Frozen):
    """A gate's rules, with its error rate and budget."""

    rules: tuple[Rule, ...] = (Rule(max_drop=0.01),)
    alpha: Annotated[float, Field(gt=0, lt=0.5)] = 0.05
    """The most that the chance of a wrong pass may be, and likewise that of a wrong fail."""
    budget: PositiveInt | None = None
    """The most answers to ask of the candidate, over all scenarios."""
    advisory_budget: PositiveInt = 200
    """The most answers to ask for the advisory rules alone, once the blocking ones have passed."""
    batch: PositiveInt = 8
    """The fewest items to ask at once. Batches are larger while the verdict is far off.

    Unless this is given, `tinyops gate` fills the engine where outputs are long.
    """
    whole_champion: bool | None = None
    """Whether the champion answers every item first. That is paid once, and each candidate then needs fewer.

    By default it does in the scenarios where the first log-likelihoods show the candidate to be its relative.
    """
    sampled: bool = False
    """Whether the same item can get another score, although its protocol sets no temperature."""
    accepted_flags: tuple[Literal["cut_off", "truncated"], ...] = ()
    """The limits that are part of what is measured, as the token limit is for a reasoning model."""

    @model_validator(mode="after")
    def _can_block(self) -> Self:
        if not any(rule.blocking for rule in self.rules):
            raise ValueError("a policy needs a blocking rule, or every candidate would pass")
        return self

    def rules_for(self, scenarios: Sequence[str], has_champion: bool) -> list[Rule]:
        """Return the rules with `each` spelt out, having checked that they can be judged."""
        if unknown := {rule.scenario for rule in self.rules} - {MEAN, EACH, *scenarios}:
            raise InputError(
                f"The policy has a rule for {min(unknown)!r}, which the bank lacks. "
                f"Choose from: {', '.join([*scenarios, MEAN, EACH])}."
            )
        if not has_champion and not any(rule.blocking and not rule.compares for rule in self.rules):
            raise InputError("There is no champion to compare with, and the policy has no blocking floor. Add one.")
        rules = (
            rule.model_copy(update={"scenario": scenario})
            for rule in self.rules
            for scenario in (scenarios if rule.scenario == EACH else [rule.scenario])
        )
        return list(dict.fromkeys(rules))


PolicyRef = Policy | dict[str, object] | str | Path


def load_policy(ref: PolicyRef) -> Policy:
    """Return a checked policy, from a YAML file or a dictionary."""
    if isinstance(ref, Policy | dict):
        with validating("The policy"):
            return Policy.model_validate(ref)
    with validating(ref):
        return Policy.model_validate(read_yaml(Path(ref)))
