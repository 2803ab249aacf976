"""A sequence of results shows whether a bank has stopped fitting the models that it measures."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from statistics import fmean
from typing import Literal

from tinyops.bank.bank import Bank
from tinyops.errors import InputError
from tinyops.procedures.drift.signals import LEAST_TOLERANCE, Signals, is_leak, read_signals
from tinyops.results import Result
from tinyops.stats.drift_signals import Reading, Track, pooled, track

Cause = Literal["bias", "leak", "misfit", "saturation"]
CALM_SPREAD = 0.45
"""The standard deviation of a calm run's error, as a share of half its estimates' interval."""
MISFIT_TOLERANCE, MISFIT_SPREAD = 1.0, 0.3
ODDS_LIMIT = 2.5
"""The odds of drift that raise an alert, per scenario. At most 5% of calm runs of 30 evaluations reach them."""
SUSPECT_ODDS = 0.1
SATURATED, SATURATED_RESULTS = 0.95, 3


@dataclass(frozen=True)
class Alert:
    """Drift in one scenario, with its likely cause."""

    scenario: str
    cause: Cause
    size: float
    """For `bias` the estimates' error, for `leak` the anchors' excess, for `saturation` their mean, and for `misfit`
    how much of the items' order of difficulty is lost: 1 is all, and 2 the reverse order."""
    since: int
    """The position of the first result that shows it."""

    def __str__(self) -> str:
        points = f"{100 * abs(self.size):.1f}"
        finding = {
            "bias": f"estimates are {points} points too {'high' if self.size > 0 else 'low'}",
            "leak": f"anchors score {points} points above items of like difficulty, as if they were trained on",
            "misfit": f"easy items are failed and hard ones solved, by {self.size:.2f} (1 is no order, 2 the reverse)",
            "saturation": f"the anchors' mean is {points}, so they no longer tell models apart",
        }
        return f"Drift in {self.scenario} ({self.cause}): {finding[self.cause]}."


@dataclass(frozen=True)
class ScenarioDrift:
    """The state of drift in one scenario."""

    tolerance: float
    audited: int
    """How many results have audit items. Without them, neither a bias nor a leak can be seen."""
    error: float | None
    """The estimates' mean error in those results."""
    suspect: bool
    """Whether an alert is up, or may soon be."""
    alert: Alert | None


@dataclass(frozen=True)
class Drift:
    """The state of drift in each of a bank's scenarios."""

    scenarios: Mapping[str, ScenarioDrift]

    @property
    def alerts(self) -> tuple[Alert, ...]:
        return tuple(standing.alert for standing in self.scenarios.values() if standing.alert)

    @property
    def alert(self) -> bool:
        return bool(self.alerts)


def check_drift(bank: Bank, results: Iterable[Result], tolerance: float | None = None) -> Drift:
    """Check whether a bank's estimates have drifted from the truth.

    Args:
        bank: The bank that the results were measured with.
        results: Results of `measure`, oldest first, each with audit items and a seed of its own.
        tolerance: The error to put up with. By default it is 0.05, or half the estimates' interval if that is more.

    Returns:
        The state of each scenario, with `alert` true if any has drifted, and the `alerts`.

    Example:
        >>> bank = tinyops.load_bank("starter")
        >>> result = tinyops.measure(bank, lambda item_ids: [0.5] * len(item_ids), audit=25)
        >>> tinyops.check_drift(bank, [result]).alert
        False
    """
    listed = list(results)
    if not all(isinstance(one, Result) for one in listed):
        raise InputError("check_drift takes a list of the results that `measure` returned, oldest first.")
    signals = [read_signals(bank, result, listed[:place]) for place, result in enumerate(listed)]
    return judge_signals(bank, signals, tolerance)


def judge_signals(bank: Bank, signals: Sequence[Mapping[str, Signals]], tolerance: float | None = None) -> Drift:
    """Return the state of drift after these results' signals, oldest first."""
    if tolerance is not None and not 0.01 <= tolerance <= 0.3:
        raise InputError(f"The tolerance is {tolerance}. Give a share of the scale from 0.01 to 0.3, such as 0.05.")
    by_scenario = {name: [one.get(name, Signals()) for one in signals] for name in bank.scenarios}
    return Drift({name: _standing(bank, name, own, tolerance) for name, own in by_scenario.items()})


def _standing(bank: Bank, scenario: str, signals: Sequence[Signals], tolerance: float | None) -> ScenarioDrift:
    half_width = fmean([one.half_width for one in signals if one.half_width] or [0])
    tolerance = tolerance or max(LEAST_TOLERANCE, half_width)
    errors, misfits = (
        {place: reading for place, one in enumerate(signals) if (reading := getattr(one, name))}
        for name in ("error", "misfit")
    )
    limit = ODDS_LIMIT * len(bank.scenarios)
    biased = track(list(errors.values()), tolerance, CALM_SPREAD * half_width, limit, two_sided=True)
    unfit = track(list(misfits.values()), MISFIT_TOLERANCE, MISFIT_SPREAD, 10 * limit, two_sided=False)
    alert = (
        _saturation(bank, scenario, signals)
        or _raised(scenario, "misfit", unfit, misfits)
        or _raised(scenario, "bias", biased, errors)
    )
    # A leak sets off the other signals too, and needs another remedy.
    if alert and (excesses := [one.anchor_excess for one in signals[alert.since :] if one.anchor_excess]):
        excess = pooled(excesses)
        alert = Alert(scenario, "leak", excess.value, alert.since) if is_leak(excess) else alert
    error = pooled(list(errors.values())).value if errors else None
    return ScenarioDrift(
        tolerance, len(errors), error, bool(alert) or max(biased.odds, unfit.odds) > SUSPECT_ODDS, alert
    )


def _raised(scenario: str, cause: Cause, found: Track, readings: Mapping[int, Reading]) -> Alert | None:
    if not found.raised:
        return None
    places = list(readings)[found.onset :]
    return Alert(scenario, cause, pooled([readings[place] for place in places]).value, places[0])


def _saturation(bank: Bank, scenario: str, signals: Sequence[Signals]) -> Alert | None:
    """Return an alert if the latest results are at the ceiling, unless reference models were there already."""
    ceiling = max(SATURATED, max(bank.reference_scores(scenario).values(), default=1) + LEAST_TOLERANCE)
    means = list(takewhile(lambda mean: mean >= ceiling, (one.anchor_mean or 0 for one in reversed(signals))))
    if len(means) < SATURATED_RESULTS:
        return None
    return Alert(scenario, "saturation", fmean(means), len(signals) - len(means))
