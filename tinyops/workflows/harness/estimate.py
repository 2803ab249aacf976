"""Scores from answers that were already given, with no model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from tinyops.procedures.fit.reweight import reweighted
from tinyops.procedures.measure import measure
from tinyops.procedures.measure.sampling import Samples, summarise_trials
from tinyops.readers.responses import Metrics, read_trials
from tinyops.readers.tables import Source
from tinyops.results import Result
from tinyops.settings import load_settings
from tinyops.workflows.banks.resolve import BankLike, resolve_bank
from tinyops.workflows.harness.logs import LogReading
from tinyops.workflows.services import Services

Answers = Mapping[str, Any] | pd.Series | Source | Sequence[Source]


def estimate(
    bank: BankLike, answers: Answers, *, metric: Metrics = None, model: str | None = None, **settings: Any
) -> Result:
    """Estimate from whichever of the bank's items were answered: `{item_id: score}`, tables, logs or their folders.

    `metric` chooses where a log has several and the bank does not settle which, and `model` among several models.
    """
    with Services(load_settings(**settings)) as services:
        return estimate_with_trials(services, bank, answers, metric, model)[0]


def estimate_with_trials(
    services: Services, ref: BankLike, answers: Answers, metric: Metrics, model: str | None
) -> tuple[Result, dict[str, Samples]]:
    """The estimate from each item's average, and what the trials say if items were asked more than once."""
    bank = reweighted(resolve_bank(services, ref)[0], services.settings.weighting)
    metrics = [metric] if isinstance(metric, str) else list(metric or ())
    reading = LogReading(bank, metrics, services.settings)
    trials = read_trials(*_sources(answers), items=bank.items, metric=metrics, model=model, settle=reading.settle)
    if reading.other_protocol and bank.models:
        bank = replace(bank, other_protocol=tuple(sorted(reading.other_protocol.union(bank.other_protocol))))
    counts = trials.count(axis=1)
    averages = dict(zip(trials.index, trials.mean(axis=1), strict=True))
    result = measure.estimate(bank, averages, samples=int(counts.min()))
    if counts.max() == 1:
        return result, {}
    return result, summarise_trials(bank, dict(zip(trials.index, trials.to_numpy().tolist(), strict=True)))


def _sources(answers: Answers) -> Sequence[Source]:
    if isinstance(answers, Mapping | pd.Series):
        return [pd.DataFrame(list(answers.items()), columns=["item_id", "score"], dtype=object)]
    return answers if isinstance(answers, list | tuple) else [answers]  # type: ignore[list-item]
