"""A shock is a step at which a share of the answers flips, however safe they seemed, as when a model forgets.

A model of smooth moves would take such flips for outliers, and hide most of the change. So each link between two steps
is tested for a shock. Where one is likely, the items that have not been asked since flip as those that were asked did.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, log_softmax, logit, softmax

SHOCK_CHANCES = (0.08, 0.002)
"""The prior chance, at any one link, of a shock that makes answers wrong, and of one that makes them right."""
BLURS = {1.0: 0.6, 1.5: 0.3, 2.2: 0.1}
"""A move may be larger than it seemed, by these factors with these chances. That flips answers both ways."""
NEGLIGIBLE = 0.15
"""A shock that is less likely than this is ignored."""
BIN_EDGES = (0.1, 0.5, 0.85)
"""Items are grouped by their chance of a right answer, and each group may flip at a rate of its own."""
SHARED = 0.5
"""The prior chance that all groups flip at one rate."""
SPARED = 0.3
"""If they do not, the prior chance that a group does not flip at all."""
SUREST = 0.997
"""No answer is taken to be surer than this, so that one surprise is no shock."""
REFUTING_STEPS = 3
"""A shock is also tested on the first answers after it, from this many steps."""
MISFIT_CHANCE, MISFIT_SIZE = 0.001, 1.5
"""The prior chance that the smooth model's log-odds are all off at a step, and by about how much."""
_SHIFTS = np.linspace(-4, 4, 41)
_SHIFT_PRIOR = log_softmax(-((_SHIFTS / MISFIT_SIZE) ** 2) / 2)
_RATES = np.linspace(0, 1, 26)


@dataclass(frozen=True)
class Link:
    """The passage from one step to its neighbour, on a path that leads away from the step that was asked every item."""

    before: int
    """The index of the step before the link."""
    ahead: np.ndarray
    """Those of the steps after it, the nearest first."""
    still: np.ndarray
    """Each item's chance just before the link, going by its last answer."""
    smooth: np.ndarray
    """The same just after the link, by the fitted model of smooth moves."""
    calm: np.ndarray
    """The same, without a trend that favours right or wrong choices."""


@dataclass(frozen=True)
class Shock:
    """A shock that may have happened, with what it leaves in doubt."""

    chance: float
    effect: np.ndarray  # (items, steps) what it does to each chance, if it happened
    room: np.ndarray  # (items, steps) what a rate of 1 would do
    bins: np.ndarray  # (items,)
    rate_covariance: np.ndarray  # (bins, bins)
    link: Link | None = None
    """Where it happened, if it lasts."""

    def covariance(self, unknown: np.ndarray) -> np.ndarray:
        """Return what it adds to the scores' covariance. `unknown` has the weights of the items not asked, by step."""
        room = np.eye(len(BIN_EDGES) + 1)[self.bins].T @ (unknown * self.room)
        shift = np.sum(unknown * self.effect, axis=0)
        return self.chance * (room.T @ self.rate_covariance @ room + (1 - self.chance) * np.outer(shift, shift))


@dataclass(frozen=True)
class _Flips:
    """What one step's answers say of a shock that flips scores to `target`."""

    chance: float
    target: int
    shared: float
    """The chance that all groups flip at one rate."""
    together: np.ndarray  # (rates,) the weight of each such rate
    apart: np.ndarray  # (bins, rates) the same for each group alone

    def rates(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and covariance of the groups' rates."""
        together, apart = self.together / self.together.sum(), self.apart / self.apart.sum(axis=1, keepdims=True)
        own, share = apart @ _RATES, self.shared
        means = share * together @ _RATES + (1 - share) * own
        squares_apart = np.outer(own, own) + np.diag(apart @ _RATES**2 - own**2)
        return means, share * together @ _RATES**2 + (1 - share) * squares_apart - np.outer(means, means)


def with_shocks(chances: np.ndarray, scores: np.ndarray, links: Sequence[Link]) -> tuple[np.ndarray, list[Shock]]:
    """Return the chances with shocks allowed for, and those shocks.

    Args:
        chances: (items, steps) of a right answer, if every move is smooth.
        scores: (items, steps), NaN where an item was not asked.
        links: In the order of their paths.
    """
    chances, asked, shocked, shocks = chances.copy(), ~np.isnan(scores), np.zeros(scores.shape), []
    for link in links:
        before, now = link.before, link.ahead[0]
        # What an earlier shock did to an item is known only from this model, until the item is asked again.
        earlier = shocked[:, before].copy()
        still, calm = (each + earlier * (chances[:, before] - each) for each in (link.still, link.calm))
        flips = _flips(calm[asked[:, now]], scores[asked[:, now], now])
        if (chance := flips.chance) < NEGLIGIBLE:
            if not earlier.any() and (misfit := _misfit(chances, scores[:, now], link)):
                shocks.append(misfit)
                chances += misfit.chance * misfit.effect
            continue
        stale, changed = np.zeros(scores.shape, bool), chances.copy()
        stale[:, link.ahead] = ~np.logical_or.accumulate(asked[:, link.ahead], axis=1)
        # The next steps' answers may refute a shock. They cannot prove one, since it may be theirs.
        soon = link.ahead[:REFUTING_STEPS]
        first_asked = asked[:, soon] & np.column_stack([np.ones(len(asked), bool), stale[:, soon[:-1]]])
        if len(soon) > 1:
            chance = min(chance, _flips(calm[first_asked.nonzero()[0]], scores[:, soon][first_asked]).chance)
        if chance < NEGLIGIBLE:
            continue
        bins, (rates, spread), target = np.digitize(calm, BIN_EDGES), flips.rates(), flips.target
        changed[:, link.ahead] = (calm + rates[bins] * (target - calm))[:, None]
        shocked[stale] = np.maximum(shocked[stale], chance)
        room = stale * (target - calm)[:, None]
        # Kriging has let the answers after the shock speak for the step before it.
        stale[:, before], changed[:, before] = True, still
        shocks.append(Shock(chance, stale * (changed - chances), room, bins, spread, link))
        chances += chance * shocks[-1].effect
    return chances, shocks


def _misfit(chances: np.ndarray, scores: np.ndarray, link: Link) -> Shock | None:
    """Return, as a shock, any shift of all log-odds that the answers call for because the moves are not normal."""
    asked, now = ~np.isnan(scores), link.ahead[0]
    odds = logit(link.smooth[asked].clip(1 - SUREST, SUREST))[:, None] + _SHIFTS
    fits = _log_chances(expit(odds), scores[asked, None]).sum(axis=0)
    chance = expit(np.logaddexp.reduce(fits + _SHIFT_PRIOR) - fits[len(_SHIFTS) // 2] + logit(MISFIT_CHANCE))
    if chance < NEGLIGIBLE:
        return None
    shares, (effect, room) = softmax(fits + _SHIFT_PRIOR), np.zeros((2, *chances.shape))
    shift, bins = shares @ _SHIFTS, np.zeros(len(chances), int)
    shifted = expit(logit(chances[:, now].clip(1 - SUREST, SUREST)) + shift)
    effect[:, now], room[:, now] = shifted - chances[:, now], shifted * (1 - shifted)
    variance = shares @ (_SHIFTS - shift) ** 2
    return Shock(float(chance), effect, room, bins, np.diag([variance, *[0] * len(BIN_EDGES)]))


def _flips(calm: np.ndarray, given: np.ndarray) -> _Flips:
    """Return the likelier of a shock toward wrong answers and one toward right ones."""
    members, targets = np.eye(len(BIN_EDGES) + 1)[np.digitize(calm, BIN_EDGES)].T, np.arange(2)[:, None, None]
    fits = members @ _log_chances(calm[:, None] + _RATES * (targets - calm[:, None]), given[:, None])
    peak = fits.max(axis=2, keepdims=True)
    likelihoods = np.exp(fits - peak)  # (targets, bins, rates)
    apart = likelihoods * ((1 - SPARED) / len(_RATES) + SPARED * (_RATES == 0))
    together = likelihoods.prod(axis=1) / len(_RATES) + 1e-300
    shared = SHARED * together.sum(axis=1)
    totals = shared + (1 - SHARED) * apart.sum(axis=2).prod(axis=1)
    blurred = expit(logit(calm.clip(1 - SUREST, SUREST))[:, None] / list(BLURS))
    smooth = np.logaddexp.reduce(_log_chances(blurred, given[:, None]).sum(axis=0) + np.log(list(BLURS.values())))
    odds = np.log(totals) + peak.sum(axis=(1, 2)) - smooth + logit(SHOCK_CHANCES)
    target = int(odds.argmax())
    return _Flips(float(expit(odds[target])), target, shared[target] / totals[target], together[target], apart[target])


def _log_chances(chances: np.ndarray, given: np.ndarray) -> np.ndarray:
    return np.log(np.clip(np.where(given > 0.5, chances, 1 - chances), 1 - SUREST, SUREST))
