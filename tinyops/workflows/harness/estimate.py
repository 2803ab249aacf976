"""Scores are estimated from answers that were already given, with no model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from tinyops.procedures.fit.reweight import reweighted
from tinyops.procedures.measure.estimate import estimate as estimate_scores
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
    """Estimate a model's scores from whichever of the bank's items it has answered.

    Args:
        bank: A bank or its reference.
        answers: `{item_id: score}`, or tables, logs of lm-eval, Inspect or HELM, or folders of those.
        metric: Which metric to read, where a log has several and the bank does not settle it.
        model: Which model to read, where the answers are of several.
        **settings: Any of `tinyops.settings.Settings`, and `config`, a YAML file of them.

    Returns:
        An estimate for each scenario that has answers, and their `mean`.

    Example:
        >>> bank = tinyops.load_bank("starter")
        >>> tinyops.estimate(bank, dict.fromkeys(bank.fixed_anchors(), 1)).mean.asked
        300
    """
    with Services(load_settings(**settings)) as services:
        return estimate_with_trials(services, bank, answers, metric, model)[0]


def estimate_with_trials(
    services: Services, ref: BankLike, answers: Answers, metric: Metrics, model: str | None
) -> tuple[Result, dict[str, Samples]]:
    """Return the estimate from each item's average, and what the trials say if there were several."""
    bank = reweighted(resolve_bank(services, ref)[0], services.settings.weighting)
    metrics = [metric] if isinstance(metric, str) else list(metric or ())
    reading = LogReading(bank, metrics, services.settings)
    trials = read_trials(*_sources(answers), items=bank.items, metric=metrics, model=model, settle=reading.settle)
    if reading.other_protocol and bank.models:
        bank = replace(bank, other_protocol=tuple(sorted(reading.other_protocol.union(bank.other_protocol))))
    counts = trials.count(axis=1)
    averages = dict(zip(trials.index, trials.mean(axis=1), strict=True))
    result = estimate_scores(bank, averages, samples=int(counts.min()))
    if counts.max() == 1:
        return result, {}
    return result, summarise_trials(bank, dict(zip(trials.index, trials.to_numpy().tolist(), strict=True)))


def _sources(answers: Answers) -> Sequence[Source]:
    if isinstance(answers, Mapping | pd.Series):
        return [pd.DataFrame(list(answers.items()), columns=["item_id", "score"], dtype=object)]
    return answers if isinstance(answers, list | tuple) else [answers]  # type: ignore[list-item]
