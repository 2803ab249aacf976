"""Diagnostics are what answers say besides their scores, such as how many outputs were cut off."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from statistics import fmean

from tinyops.records import Answer

Diagnostics = Mapping[str, Mapping[str, float]]
"""By scenario: `right_log_probability`, `output_tokens`, and the shares `cut_off`, `unparsed` and `truncated`."""
FLAG_LIMITS = {"cut_off": 0.05, "truncated": 0.0}
"""The share of a scenario's answers above which each of these flags is raised."""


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
