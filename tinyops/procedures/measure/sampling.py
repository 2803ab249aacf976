"""A model whose answers are sampled is measured by asking each item several times."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import zip_longest
from typing import Any

import numpy as np

from tinyops.bank.bank import Bank
from tinyops.errors import InputError
from tinyops.procedures.measure.measure import measure
from tinyops.records import Evidence
from tinyops.results import Result
from tinyops.stats.bayes import Posterior, pass_at_k, posterior_from_counts

AskInTrial = Callable[[Sequence[str], int], Sequence[float | Evidence]]
"""An `Ask` that also takes the number of the trial."""
Trials = Mapping[str, Sequence[float | Evidence]]
"""Each item's score in every trial."""


@dataclass(frozen=True)
class Samples:
    """What repeated trials say of a scenario's asked items. It is no estimate of the whole scenario."""

    items: int
    trials: int
    bayes: Posterior
    average: float
    pass_at: Mapping[int, float]
    """Pass@k for k = 1, 2, 4, ... and the most that every item allows. Empty unless all scores are 0 or 1."""

    def to_dict(self) -> dict[str, Any]:
        """Return the statistics as JSON."""
        return asdict(self)


def measure_sampled(
    bank: Bank,
    ask_in_trial: AskInTrial,
    samples: int,
    sample_width: float | None = None,
    measure: Callable[..., Result] = measure,
    **options: Any,
) -> tuple[Result, dict[str, Samples]]:
    """Run `measure`, with `options`, on each item's average over `samples` trials.

    With `sample_width`, a scenario gets no more trials once its Bayes@N interval is that narrow.
    """
    if samples < 1:
        raise InputError(f"The number of samples must be at least 1, not {samples}.")
    if sample_width is not None and not 0 < sample_width <= 1:
        raise InputError(f"The wanted width must be above 0 and at most 1, not {sample_width}. 5 points is 0.05.")
    wanted = dict.fromkeys(bank.scenarios, samples if sample_width is None else 1)
    trials: dict[str, list[float | Evidence]] = {}

    def ask(ids: Sequence[str]) -> list[Evidence]:
        needs = {item: wanted[bank.item(item).scenario] for item in ids}
        for trial in range(max(needs.values(), default=0)):
            if due := [item for item, need in needs.items() if len(trials.setdefault(item, [])) == trial < need]:
                for item, score in zip(due, ask_in_trial(due, trial), strict=True):
                    trials[item].append(score)
        return [average(trials[item]) for item in ids]

    while True:
        fewest = min(wanted[scenario] for scenario in bank.sampled_scenarios or wanted)
        result = measure(bank, ask, samples=fewest, **options)
        found = summarise_trials(bank, {item: trials[item] for item in result.answers if item not in result.audit})
        wide = [
            scenario
            for scenario, one in found.items()
            if wanted[scenario] < samples and one.bayes.high - one.bayes.low > (sample_width or 0)
        ]
        if not wide:
            return result, found
        for scenario in wide:
            wanted[scenario] += 1


@dataclass
class FreshTrials:
    """This is an `ask` of which every call is a new trial. `ahead` is told the (item, trial) pairs of later calls."""

    ask_in_trial: AskInTrial
    ahead: Callable[[list[tuple[str, int]]], object] = lambda trials: None
    _calls: int = 0

    def __call__(self, ids: Sequence[str]) -> Sequence[float | Evidence]:
        self._calls += 1
        return self.ask_in_trial(ids, self._calls - 1)

    def prefetch(self, calls: Sequence[Sequence[str]]) -> None:
        self.ahead([(item, trial) for trial, ids in enumerate(calls, self._calls) for item in ids])


def average(trials: Sequence[float | Evidence]) -> Evidence:
    """Return an item's mean over the trials that have a score, with the first one's log-likelihoods."""
    scores = np.array(trials, dtype=float)
    mean = np.nan if np.isnan(scores).all() else float(np.nanmean(scores))
    return Evidence(mean, trials[0].log_likelihoods if isinstance(trials[0], Evidence) else None)


def summarise_trials(bank: Bank, trials: Trials) -> dict[str, Samples]:
    """Return Bayes@N, avg@N and Pass@k for each scenario that has a score in `trials`."""
    by_scenario: dict[str, list[np.ndarray]] = {}
    for item, own in trials.items():
        if not np.isnan(scores := np.array(own, dtype=float)).all():
            by_scenario.setdefault(bank.item(item).scenario, []).append(scores)
    return {
        scenario: _summarise(np.array(list(zip_longest(*rows, fillvalue=np.nan)), dtype=float).T)
        for scenario, rows in by_scenario.items()
    }


def _summarise(scores: np.ndarray) -> Samples:
    # Partial credit counts as that share of a right trial, which can only overstate the spread.
    right, wrong = np.nansum(scores, axis=1), np.nansum(1 - scores, axis=1)
    seen = ~np.isnan(scores)
    fewest = int(seen.sum(axis=1).min())
    sizes = sorted({fewest, *(2**power for power in range(fewest.bit_length()))})
    return Samples(
        items=len(scores),
        trials=scores.shape[1],
        bayes=posterior_from_counts(np.column_stack([wrong, right]), np.array([0.0, 1.0])),
        average=float(np.nanmean(scores, axis=1).mean()),
        pass_at={k: pass_at_k(scores, k) for k in sizes} if np.isin(scores[seen], (0, 1)).all() else {},
    )
