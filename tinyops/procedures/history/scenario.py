"""One scenario's scores along a run are estimated by the best of three models that its answers allow.

With log-likelihoods and a baseline, they are kriged (`MarginModel`). Otherwise a bank that picks items estimates each
step, and without one the run is a rotating panel.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import compress

import numpy as np

from tinyops.bank.bank import Bank
from tinyops.procedures.history.step import Step
from tinyops.procedures.measure.scenario_answers import ScenarioAnswers
from tinyops.stats.constants import NORMAL_HALF_WIDTH
from tinyops.stats.history.detours import detours
from tinyops.stats.history.levels import Levels
from tinyops.stats.history.margins import FEWEST_IN_PANEL, MarginModel
from tinyops.stats.history.rotation import overlap_correlations, survey_levels


@dataclass(frozen=True)
class Margins:
    """A `MarginModel` of the baseline's items, at the steps that were asked the panel."""

    model: MarginModel
    positions: np.ndarray
    steps: list[int]
    weights: np.ndarray
    left_out: float
    """The share of the scenario's items that the baseline was not asked."""
    failed: float
    """The share of those asked that it gave no answer to."""

    def levels(self) -> Levels:
        """Return the steps' scores."""
        levels = self.model.levels(self.weights, self.left_out)
        # The items that failed are never asked again, and could have any mean.
        return replace(levels, covariance=levels.covariance + self.failed**2 / 12)

    def around_loss(self) -> list[int]:
        """Return the steps on either side of the shock that has lowered the last step's score most, if there is one."""
        return [self.steps[link.before], self.steps[link.ahead[0]]] if (link := self.model.largest_loss) else []


class ScenarioHistory:
    """The statistics of one scenario, for any selection of a run's steps."""

    def __init__(self, bank: Bank, scenario: str) -> None:
        self.bank, self.scenario = bank, scenario
        self.weights, self.groups = bank.weights[bank.columns[scenario]], bank.subscenarios[scenario][1]
        self.has_bank = bank.picks_items(scenario)
        """Whether reference models help to estimate a checkpoint alone."""
        # The model that estimates one step is the one that picks the next step's items.
        self._last_margins = lru_cache(maxsize=1)(lambda steps, around: self._margins(dict(steps), around))

    def baseline(self, steps: Mapping[int, Step]) -> int | None:
        """Return the step that was asked many more items of this scenario than the others, if there is one."""
        return next((number for number, step in steps.items() if self.scenario in step.design.extended), None)

    def margins(self, steps: Mapping[int, Step], around: int) -> Margins | None:
        """Return the model of the log-likelihoods, if the steps have what it needs. `around` names the panel."""
        return self._last_margins(tuple(steps.items()), around)

    def _margins(self, steps: Mapping[int, Step], around: int) -> Margins | None:
        if (baseline := self.baseline(steps)) is None or not (choices := steps[baseline].choices(self.scenario)):
            return None
        positions, own = steps[baseline].answers[self.scenario].positions, steps[around].answers[self.scenario]
        panel = np.isin(positions, own.positions[own.is_in_panel])
        rows = {number: step.answers[self.scenario].lined_up(positions, choices) for number, step in steps.items()}
        kept = [number for number, (_, values) in rows.items() if np.isfinite(values[panel, 0]).sum() > panel.sum() / 2]
        if baseline not in kept or around not in kept:
            return None
        scores, values = (np.stack([rows[number][part] for number in kept], axis=1) for part in (0, 1))
        if (shared := np.isfinite(values[:, :, 0]).all(axis=1)).sum() < FEWEST_IN_PANEL:
            return None
        stays = ~detours(values[shared] / choices.divisors[shared, None], choices.present[shared])
        stays |= np.isin(kept, (baseline, around))
        scores, values, kept = scores[:, stays], values[:, stays], list(compress(kept, stays))
        groups, left_out = self.groups[positions], 1 - len(positions) / len(self.weights)
        weights = np.bincount(self.groups, self.weights)[groups] / np.bincount(groups)[groups]
        model, failed = (
            MarginModel(choices, values, scores, kept.index(baseline)),
            steps[baseline].failed(self.scenario),
        )
        return Margins(model, positions, kept, weights / weights.sum(), left_out, failed / (failed + len(positions)))

    def from_scores(self, steps: Mapping[int, Step]) -> tuple[list[int], Levels]:
        """Return the steps that have answers, and their scores as the answers' scores alone give them."""
        known = {number: step for number, step in steps.items() if self.scenario in step.alone}
        answers = [step.answers[self.scenario] for step in known.values()]
        positions = np.unique(np.concatenate([one.positions for one in answers]))
        scores = np.full((len(positions), len(known)), np.nan)
        for column, one in zip(scores.T, answers, strict=True):
            column[np.searchsorted(positions, one.positions[~one.is_targeted])] = one.scores[~one.is_targeted]
        sampling = np.array([self._sampling_deviation(step) for step in known.values()])
        if not self.has_bank or self.baseline(known) is not None:
            levels = survey_levels(scores, positions, self.weights, self.groups)
            return list(known), replace(levels, covariance=levels.covariance + np.diag(sampling**2))
        found = [step.alone[self.scenario] for step in known.values()]
        totals = np.array([(one.high - one.low) / (2 * NORMAL_HALF_WIDTH) for one in found])
        deviations = np.sqrt(np.maximum(totals**2 - sampling**2, 0))
        covariance = overlap_correlations(scores) * np.outer(deviations, deviations) + np.diag(sampling**2)
        return list(known), Levels(np.array([one.score for one in found]), covariance)

    def _sampling_deviation(self, step: Step) -> float:
        scores, own = np.full(len(self.weights), np.nan), step.answers[self.scenario]
        scores[own.positions] = own.scores
        return ScenarioAnswers(self.bank, self.scenario, scores, {}, step.samples, None).sampling_deviation
