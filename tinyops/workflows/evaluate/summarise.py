"""From a checkpoint's answers to its result. Asking a model and replaying its stored answers both end here."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np

from tinyops.bank.bank import Bank
from tinyops.procedures.measure.measure import estimate
from tinyops.procedures.measure.sampling import Samples, averages, sampled_scenarios, summarise_trials
from tinyops.records import Answer
from tinyops.results import Estimate, Result

Diagnostics = Mapping[str, Mapping[str, float]]
"""By scenario: `right_log_probability`, `output_tokens`, and the shares `cut_off`, `unparsed` and `truncated`."""
FLAG_LIMITS = {"cut_off": 0.05, "truncated": 0.0}
"""The share of a scenario's answers above which each of these flags is raised."""


@dataclass(frozen=True)
class Summary:
    """All that follows from one set of answers."""

    answers: Sequence[Answer]
    result: Result
    diagnostics: Diagnostics
    samples: Mapping[str, Samples]
    """By scenario, for those whose protocol samples."""


def summarise(
    bank: Bank, answers: Iterable[Answer], audit: Sequence[str] = (), opening: Iterable[Answer] = ()
) -> Summary:
    """Estimate the scores, and diagnose the answers.

    Args:
        bank: The bank that has the answers' items.
        answers: Every trial of every item that counts.
        audit: The ids of the audit items among them.
        opening: The answers to the items that every checkpoint is asked first.
    """
    answers, opening = list(answers), list(opening)
    trials: dict[str, list[float]] = defaultdict(list)
    most_trials: dict[str, int] = defaultdict(int)
    for answer in sorted(answers, key=lambda answer: answer.trial):
        trials[answer.item_id].append(answer.score)
        most_trials[answer.scenario] = len(trials[answer.item_id])
    sampled = most_trials.keys() & sampled_scenarios(bank.protocols)
    samples = min((most_trials[scenario] for scenario in sampled), default=1)
    result = estimate(bank, dict.fromkeys(trials, np.nan) | averages(trials), samples=samples)
    result = replace(result, audit=tuple(audit), opening=tuple(dict.fromkeys(answer.item_id for answer in opening)))
    diagnostics = diagnose(answers, opening)
    unaudited = {item: trials[item] for item in sorted(trials.keys() - set(audit))} if sampled else {}
    by_scenario = {name: found for name, found in summarise_trials(bank, unaudited).items() if name in sampled}
    return Summary(answers, _flagged(result, diagnostics), diagnostics, by_scenario)


def answers_to(item_ids: Iterable[str], answers: Iterable[Answer]) -> list[Answer]:
    """Return those of the answers that are to these items."""
    wanted = set(item_ids)
    return [answer for answer in answers if answer.item_id in wanted]


def diagnose(answers: Iterable[Answer], opening: Iterable[Answer] = ()) -> Diagnostics:
    """Average what the answers say besides their scores.

    The log-probability is over the `opening` alone, since a curve is fair only over the same items at every step.
    """
    values: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for some, names in (
        (answers, ("cut_off", "unparsed", "truncated", "output_tokens")),
        (opening, ("right_log_probability",)),
    ):
        for answer in some:
            for name in names:
                if (value := getattr(answer, name)) is not None:
                    values[answer.scenario][name].append(value)
    return {scenario: {name: fmean(listed) for name, listed in own.items()} for scenario, own in values.items()}


def raised_flags(*scenarios: Mapping[str, float]) -> tuple[str, ...]:
    """Return the flags that any of these scenarios' diagnostics call for, in an evaluation and in a gate alike."""
    return tuple(flag for flag, most in FLAG_LIMITS.items() if any(shares.get(flag, 0) > most for shares in scenarios))


def _flagged(result: Result, diagnostics: Diagnostics) -> Result:
    def marked(found: Estimate, *names: str) -> Estimate:
        return replace(found, flags=found.flags + raised_flags(*(diagnostics.get(name, {}) for name in names)))

    scenarios = {name: marked(found, name) for name, found in result.items()}
    return replace(result, scenarios=scenarios, mean=marked(result.mean, *result))
