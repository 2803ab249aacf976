"""A run's other checkpoints decide which items the next one is asked."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from tinyops.procedures.history.scenario import Margins, ScenarioHistory
from tinyops.procedures.history.step import Step
from tinyops.stats.history.margins import FEWEST_IN_PANEL
from tinyops.stats.survey import stratified_sample

PANEL_SHARE = 0.24
"""The share of the anchors that every step is asked."""
GUARD_SHARE, GUARDED_CHANCE = 0.3, 0.8
"""This share is drawn from the items that are this likely to be right. A sudden fall can show only there."""
FRESH_SHARE = 0.4
"""With scores alone, this share is new at each step, as the audit items are."""
LEAST_FRACTIONAL = 0.2
"""Scores are fine enough to be worth a baseline if this share of them lies strictly between 0 and 1."""
DEVIATION_PER_ERROR = 1.6
"""A standard deviation that tinyops reports is about this many times the mean absolute error."""


@dataclass(frozen=True)
class Plan:
    """The positions to ask of one scenario, audit items aside."""

    untargeted: np.ndarray
    targeted: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    """Those picked by what they answered at other steps, which are therefore no random sample."""
    audit_pool: np.ndarray | None = None
    """The positions that audit items are drawn from, if not all."""


def panel_of(history: ScenarioHistory) -> np.ndarray:
    """Return the positions that every step is asked. A checkpoint that is measured alone is asked them too."""
    bank, scenario = history.bank, history.scenario
    if (fit := bank.fits[scenario]).picks_by_answers and history.has_bank:
        return bank.opening(scenario)
    return _spread(history, bank.anchor_set(scenario).positions, _panel_size(fit.anchors))


def _panel_size(anchors: int) -> int:
    return max(round(PANEL_SHARE * anchors), min(FEWEST_IN_PANEL + 2, anchors // 2), 1)


def _spread(history: ScenarioHistory, positions: np.ndarray, count: int) -> np.ndarray:
    """Return up to `count` of the positions, spread evenly over the subscenarios."""
    count, in_order = min(count, len(positions)), positions[np.argsort(history.groups[positions], stable=True)]
    return in_order[(2 * np.arange(count) + 1) * len(positions) // max(2 * count, 1)]


def plan_for(
    history: ScenarioHistory, steps: Mapping[int, Step], nearest: int, rng: np.random.Generator
) -> Plan | None:
    """Return what to ask next to the step `nearest`, or None where the bank should pick as it does for a lone model."""
    if history.bank.fits[history.scenario].anchors >= len(history.weights):
        return None
    if margins := history.margins(steps, nearest):
        return None if _bank_is_better(history, margins, nearest) else _targeted(history, margins, nearest, rng)
    return None if history.has_bank and history.baseline(steps) is None else _rotated(history, steps, nearest, rng)


def baseline_items(history: ScenarioHistory, step: Step, most: int, seed: int) -> np.ndarray:
    """Return the further positions that make `step` the run's baseline, or none where that would not pay."""
    bank, scenario, answers = history.bank, history.scenario, step.answers[history.scenario]
    if (count := min(most, len(history.weights)) - len(answers.positions)) <= 0 or not len(answers.positions):
        return np.zeros(0, int)
    is_judged = scenario in bank.protocols and getattr(bank.protocols[scenario].scoring, "judge", None)
    is_fine = not is_judged and np.mean((answers.scores > 0) & (answers.scores < 1)) >= LEAST_FRACTIONAL
    if answers.is_in_panel.sum() < FEWEST_IN_PANEL or not (is_fine or step.choices(scenario)):
        return np.zeros(0, int)
    others = np.setdiff1d(np.arange(len(history.weights)), answers.positions)
    return _drawn(others, history.weights, history.groups, count, np.random.default_rng(seed))


def _bank_is_better(history: ScenarioHistory, margins: Margins, nearest: int) -> bool:
    """Return whether the run moves so fast that the bank's own picks would do better, by its cross-validated error."""
    fit = history.bank.fits[history.scenario]
    if not (history.has_bank and (check := fit.check("sources") or fit.check())):
        return False
    return margins.levels().level(margins.steps.index(nearest))[1] > DEVIATION_PER_ERROR * check.error


def _targeted(history: ScenarioHistory, margins: Margins, nearest: int, rng: np.random.Generator) -> Plan:
    """Pick the panel, a sample of the items that seem safely right, and those that are most in doubt."""
    anchors, panel, positions = history.bank.fits[history.scenario].anchors, panel_of(history), margins.positions
    # A bank's opening is too small to show how the steps move together.
    spare = np.intersect1d(
        np.setdiff1d(history.bank.stored_anchors(history.scenario, "random").positions, panel), positions
    )
    panel = np.concatenate([panel, _spread(history, spare, _panel_size(anchors) - len(panel))])
    chances, free = margins.model.forecast(margins.steps.index(nearest)), ~np.isin(positions, panel)
    # Items that a shock flipped stay in the draw. Otherwise, once their answers are old, the rest would seem typical.
    safest = np.maximum(chances, loss.still) if (loss := margins.model.largest_loss) else chances
    safe = np.flatnonzero(free & (safest > GUARDED_CHANCE))
    guard = _drawn(safe, margins.weights, chances, min(round(GUARD_SHARE * anchors), anchors - len(panel)), rng)
    free[guard] = False
    doubts = chances * (1 - chances) * margins.weights**2
    doubtful = np.flatnonzero(free)[np.argsort(-doubts[free], stable=True)][: anchors - len(panel) - len(guard)]
    return Plan(panel, positions[np.concatenate([guard, doubtful])], positions)


def _rotated(history: ScenarioHistory, steps: Mapping[int, Step], nearest: int, rng: np.random.Generator) -> Plan:
    """Pick the panel, those of the nearest step's items that have been asked least, and new ones."""
    anchors, panel = history.bank.fits[history.scenario].anchors, panel_of(history)
    weights, groups = history.weights, history.groups
    asked = np.concatenate([step.answers[history.scenario].positions for step in steps.values()])
    times, last = np.bincount(asked, minlength=len(weights)), steps[nearest].answers[history.scenario]
    earlier = np.setdiff1d(last.positions[~last.is_targeted], panel)
    count = min(len(earlier), max(0, round((1 - FRESH_SHARE) * anchors) - len(panel)))
    most_times = np.sort(times[earlier])[count - 1] if count else 0
    chosen = np.concatenate([panel, earlier[times[earlier] < most_times]])
    ties = _drawn(
        earlier[times[earlier] == most_times], np.ones(len(weights)), groups, len(panel) + count - len(chosen), rng
    )
    chosen = np.concatenate([chosen, ties])
    # New items go where the others have left a subscenario short.
    totals = np.bincount(groups, weights)
    short = np.maximum(totals * anchors - np.bincount(groups[chosen], minlength=len(totals)), 0.01) / totals
    others = np.setdiff1d(np.arange(len(weights)), chosen)
    return Plan(np.concatenate([chosen, _drawn(others, weights * short[groups], groups, anchors - len(chosen), rng)]))


def _drawn(
    pool: np.ndarray, weights: np.ndarray, order: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Draw up to `count` of the `pool` by weight, spread evenly along `order`."""
    if count <= 0 or not len(pool):
        return np.zeros(0, int)
    shares = weights[pool] / weights[pool].sum()
    return pool[stratified_sample(shares, np.zeros(len(pool), int), order[pool], count, rng).positions]
