"""Measuring a model whose answers are sampled, by asking each item several times."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import count, zip_longest
from typing import Any

import numpy as np

from tinyops.bank.bank import Bank
from tinyops.errors import InputError
from tinyops.procedures.measure.measure import measure
from tinyops.protocols.protocol import Protocol
from tinyops.records import Ask
from tinyops.results import Result
from tinyops.stats.bayes import Posterior, pass_at_k, posterior_from_counts

AskForTrial = Callable[[int], Ask]
Trials = Mapping[str, Sequence[float]]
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
        return asdict(self)


def measure_sampled(
    bank: Bank, ask_for_trial: AskForTrial, samples: int, sample_width: float | None = None, **options: Any
) -> tuple[Result, dict[str, Samples]]:
    """`measure`, with `options`, on each item's average over `samples` trials.

    With `sample_width`, a scenario gets no more trials once its Bayes@N interval is that narrow.
    """
    if samples < 1:
        raise InputError(f"The number of samples must be at least 1, not {samples}.")
    if sample_width is not None and not 0 < sample_width <= 1:
        raise InputError(f"The wanted width must be above 0 and at most 1, not {sample_width}. 5 points is 0.05.")
    wanted = dict.fromkeys(bank.scenarios, samples if sample_width is None else 1)
    trials: dict[str, list[float]] = {}

    def ask(ids: Sequence[str]) -> list[float]:
        needs = {item: wanted[bank.items[bank.column_of[item]].scenario] for item in ids}
        for trial in range(max(needs.values(), default=0)):
            if due := [item for item, need in needs.items() if len(trials.setdefault(item, [])) == trial < need]:
                for item, score in zip(due, ask_for_trial(trial)(due), strict=True):
                    trials[item].append(float(score))
        found = averages({item: trials[item] for item in ids})
        return [found.get(item, np.nan) for item in ids]

    while True:
        fewest = min(wanted[scenario] for scenario in sampled_scenarios(bank.protocols) or wanted)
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


def sampled_scenarios(protocols: Mapping[str, Protocol]) -> list[str]:
    return [scenario for scenario, protocol in protocols.items() if getattr(protocol.scoring, "temperature", 0)]


def fresh_trials(ask_for_trial: AskForTrial) -> Ask:
    """An `ask` of which every call is a new trial."""
    numbers = count()
    return lambda ids: ask_for_trial(next(numbers))(ids)


def averages(trials: Trials) -> dict[str, float]:
    """Each item's mean over the trials that have a score. Items with none are left out."""
    return {item: float(np.nanmean(scores)) for item, scores in trials.items() if not np.isnan(scores).all()}


def summarise_trials(bank: Bank, trials: Trials) -> dict[str, Samples]:
    """Bayes@N, avg@N and Pass@k of each scenario that has a score in `trials`."""
    by_scenario: dict[str, list[Sequence[float]]] = {}
    for item in averages(trials):
        by_scenario.setdefault(bank.items[bank.column_of[item]].scenario, []).append(trials[item])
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
