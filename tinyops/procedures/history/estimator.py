"""A step is asked and estimated with the help of other steps. Whoever calls this keeps the steps."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import chain

import numpy as np

from tinyops.bank.bank import Bank
from tinyops.procedures.history.findings import Findings, mean_change
from tinyops.procedures.history.picking import Plan, baseline_items, panel_of, plan_for
from tinyops.procedures.history.scenario import ScenarioHistory
from tinyops.procedures.history.step import Step
from tinyops.procedures.measure.estimate import mean_of, win_rate
from tinyops.procedures.measure.measure import ask_round, ask_rounds
from tinyops.procedures.measure.observations import Observations
from tinyops.progress import log
from tinyops.records import Ask
from tinyops.results import Change, Design, Result
from tinyops.stats.threads import one_thread

FALSE_FALLS, EARLY_LOOKS = 0.05, 12
"""The chance that a run ever reports a fall that it did not have. Half of it is spent on this many first steps."""


class RunEstimator:
    """The picking and estimating behind a `History`. The arguments are its own, and only `ask` needs the numbers."""

    def __init__(self, bank: Bank, seed: int = 0, audit: int = 0, baseline_items: int = 0) -> None:
        self._bank, self._seed, self._audit, self._baseline_items = bank, seed, audit, baseline_items
        self._scenarios = {name: ScenarioHistory(bank, name) for name in bank.scenarios}

    def ask(
        self,
        ask: Ask,
        step: int,
        others: Mapping[int, Step],
        seed: int,
        samples: int = 1,
        one_round: Collection[str] = (),
    ) -> Step:
        """Ask a checkpoint the items that the `others` call for. `seed` draws those that are new at each step.

        `samples` and `one_round` are as in `measure`.
        """
        bank, others, observed = self._bank, dict(sorted(others.items())), Observations(self._bank)
        plans = self._plans(step, others, seed)
        planned = {name: np.concatenate([plan.untargeted, plan.targeted]) for name, plan in plans.items()}
        pools = {name: plan.audit_pool for name, plan in plans.items() if plan.audit_pool is not None}
        audited = ask_rounds(observed, ask, self._audit, seed, planned=planned, audit_pools=pools, one_round=one_round)
        targeted = self._ids({name: plan.targeted for name, plan in plans.items()})
        design = Design(tuple(bank.ids_of(audited)), self._panel, targeted)
        measured = Step(bank, observed.evidence(), design, samples)
        lacking = (one for one in self._scenarios.values() if one.baseline(others) is None)
        more = {one.scenario: baseline_items(one, measured, self._baseline_items, self._seed) for one in lacking}
        if not (more := {name: positions for name, positions in more.items() if len(positions)}):
            return measured
        log.warning(
            "Step %d is asked %d more items of %s, once, so that other steps can be measured against it. "
            "To skip this, set baseline_items to 0.",
            *(step, sum(map(len, more.values())), ", ".join(more)),
        )
        ask_round(observed, ask, np.concatenate([bank.columns[name][positions] for name, positions in more.items()]))
        return Step(bank, observed.evidence(), replace(design, extended=tuple(more)), samples)

    @one_thread()
    def result(self, step: int, steps: Mapping[int, Step], looks: int) -> Result:
        """Return the result at `step` from these steps, of a run that has `looks` others."""
        steps = dict(sorted(steps.items()))
        own, findings = steps[step], self.findings(steps, step)
        found, earlier = {name: one.estimate() for name, one in findings.items()}, [n for n in steps if n < step]
        alpha = FALSE_FALLS * EARLY_LOOKS / ((looks + EARLY_LOOKS) * (looks + EARLY_LOOKS - 1)) / len(findings)
        baselines = tuple(sorted({n for one in self._scenarios.values() if (n := one.baseline(steps)) is not None}))
        falls = {name: list(one.falls(alpha)) for name, one in findings.items()}
        peaks = {name: step if falls[name] else one.peak for name, one in findings.items()}
        shocks = tuple(sorted({n for one in findings.values() if one.margins for n in one.margins.around_loss()}))
        return replace(
            own.alone,
            scenarios=found,
            mean=mean_of(found, *(["missing_scenarios"] if own.alone.unanswered else [])),
            answers=own.scores,
            audit=own.design.audit,
            win_rate=win_rate(self._bank, found),
            opening=own.design.panel,
            since_start=change_between(findings, earlier[0], step) if earlier else None,
            since_previous=change_between(findings, earlier[-1], step) if earlier else None,
            falls=tuple(chain(*falls.values())),
            hindsight={name: one.hindsight() for name, one in findings.items()},
            inferred={item: score for one in findings.values() for item, score in self._inferred(one).items()},
            design=replace(
                own.design, steps=tuple(steps), baselines=baselines, looks=looks, peaks=peaks, shocks=shocks
            ),
        )

    def findings(self, steps: Mapping[int, Step], around: int) -> dict[str, Findings]:
        """Return what these sorted steps say, for each scenario in which the step `around` has answers."""
        return {name: Findings(self._scenarios[name], steps, around) for name in steps[around].alone}

    @cached_property
    def _panel(self) -> tuple[str, ...]:
        return self._ids({name: panel_of(one) for name, one in self._scenarios.items()})

    @one_thread()
    def _plans(self, step: int, others: Mapping[int, Step], seed: int) -> dict[str, Plan]:
        if not others:
            return {}
        nearest, rng = min(others, key=lambda number: abs(number - step)), np.random.default_rng([seed, 1])
        return {name: plan for name, one in self._scenarios.items() if (plan := plan_for(one, others, nearest, rng))}

    def _inferred(self, findings: Findings) -> dict[str, float]:
        """Return what the bank's own anchors would have scored, by which drift checks can still judge the bank."""
        if not (margins := findings.margins):
            return {}
        scenario = findings.history.scenario
        known = np.isin(margins.positions, _anchors_of(self._bank)[scenario])
        outcomes = margins.model.likeliest_scores(margins.steps.index(findings.around))[known]
        return dict(zip(self._ids({scenario: margins.positions[known]}), outcomes.tolist(), strict=True))

    def _ids(self, positions: Mapping[str, np.ndarray]) -> tuple[str, ...]:
        bank = self._bank
        return tuple(item for name, own in positions.items() for item in bank.ids_of(bank.columns[name][own]))


@one_thread()
def change_between(findings: Mapping[str, Findings], earlier: int, later: int) -> Change | None:
    """Return the change between two steps, or None if no scenario has a score at both."""
    changes = {name: one.change(earlier, later) for name, one in findings.items() if earlier in one.numbers}
    return mean_change(earlier, changes) if changes else None


@lru_cache(maxsize=4)
def _anchors_of(bank: Bank) -> dict[str, np.ndarray]:
    return {name: bank.anchor_set(name).positions for name in bank.scenarios}
