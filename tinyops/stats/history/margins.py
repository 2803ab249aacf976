"""With each choice's log-likelihood, a run's earlier answers say which items can flip, and which cannot.

Log-likelihoods move little and smoothly from one checkpoint to the next. How they move together over the steps is
learnt from a panel of items that every step is asked, and kriging carries each other item over from the steps that
asked it. A change that is not smooth is left to `shocks.py`.
"""

from functools import cached_property

import numpy as np
from scipy.special import chdtri

from tinyops.stats.choices import Choices
from tinyops.stats.history.kriging import ROBUST_FITS, krige
from tinyops.stats.history.levels import Levels
from tinyops.stats.history.shocks import Link, Shock, with_shocks

FEWEST_IN_PANEL = 8
LENGTH_POWER = 0.6
"""The variance of the move in a text's log-likelihood grows as this power of its length."""
SCALE_PRIOR = 8
"""Some items move more than others. An item's own scale is shrunk as if it had this many more values of usual size."""
POOLING = 0.5
"""The share of the correlation between two steps' moves that is taken from all pairs of steps equally far apart."""
TAPER = 0.6
"""That correlation is multiplied by this for each further step between the two, since the panel is small."""
OUTLIER_CHANCE = 0.0003
"""A move that would be this rare beside the median item's is a shock's, and says no more about the smooth ones."""
LEAST_EIGENVALUE = 0.2
RIGHT_SIZE, COMMON_SIZE = 0.4, 1.0
"""The prior size of a move that all right choices share, and of one by length or place, relative to an item's own."""
TAILS = ((0.85, 0.7), (0.15, 1.8))
"""The shares and widths, in standard deviations, of the logistic curves that turn a lead into a chance."""
MISFIT = 0.35
"""The error allowed for the model being wrong where nothing is known, relative to that of as many random items."""
FIRST_MOVE = 0.02
"""Before any move is seen, its variance is taken to be this share of that between choices."""
LIKELY = 0.7
"""A shock that is likelier than this is remembered for the rest of the run."""
_LEAST_VARIANCE = 1e-6
_TINY, _FAR = 1e-9, 50


class MarginModel:
    """The chance of a right answer to every item at every step.

    Args:
        choices: The items' choices.
        log_likelihoods: (items, steps, choices), NaN where an item was not asked.
        scores: (items, steps), NaN likewise.
        baseline: The index of the step that was asked every item.
    """

    def __init__(self, choices: Choices, log_likelihoods: np.ndarray, scores: np.ndarray, baseline: int) -> None:
        self._choices, self._scores, self._baseline = choices, scores, baseline
        self._asked = asked = ~np.isnan(log_likelihoods[:, :, 0])
        units = np.sqrt(np.mean(choices.lengths**LENGTH_POWER / choices.divisors**2, axis=1, where=choices.present))
        values = self._centred(np.nan_to_num(log_likelihoods) / choices.divisors[:, None]) / units[:, None, None]
        self._start, self._free = values[:, [baseline]], choices.present.sum(axis=1) - 1
        moved, panel = values - self._start, asked.all(axis=1)
        covariance = _panel_covariance(moved[panel], self._features[panel], self._free[panel], baseline)
        sizes = np.r_[RIGHT_SIZE, np.full(self._features.shape[2] - 1, COMMON_SIZE)]
        prior = np.kron(np.linalg.inv(covariance), np.diag(sizes**-2.0))
        known = SCALE_PRIOR + self._free * (asked.sum(axis=1) - 1).clip(0)
        fit = krige(moved, asked, self._features, covariance, prior, lambda surprise: (SCALE_PRIOR + surprise) / known)
        self._covariance, self._fit = covariance, fit
        self._errors = np.tensordot(fit.gains, -covariance, 1)
        self._errors += covariance  # in place, since arrays of this size take longer to allocate than to fill
        self._errors *= fit.scales[:, :, None]

    def forecast(self, step: int) -> np.ndarray:
        """Return each item's chance at a new checkpoint, one step's training away from the step with this index."""
        moves = np.diff(np.diff(self._covariance, axis=0), axis=1).diagonal()
        move = moves[max(step - 1, 0)] if len(moves) else FIRST_MOVE * np.mean(self._start**2)
        return self._chances(self._fit.means[:, [step]], self._errors[:, [step], step] + move * self._fit.scales)[:, 0]

    @cached_property
    def unexplained(self) -> np.ndarray:
        """For each step, the share of the variance between choices that is unknown where an item was not asked."""
        unknown, known = ~self._asked, np.sum((self._start + self._fit.means) ** 2, axis=2) / self._free[:, None]
        return np.sum(self._variances * unknown, axis=0) / (np.sum((self._variances + known) * unknown, axis=0) + _TINY)

    def likeliest_scores(self, step: int) -> np.ndarray:
        """Return each item's score at the step with this index: the real one, or else the likelier."""
        scores = self._scores[:, step]
        return np.where(np.isnan(scores), self._outcomes[0][:, step].round(), scores)

    @cached_property
    def largest_loss(self) -> Link | None:
        """The link whose shock has lowered the last step's chances most, of those that very likely had one."""
        losses = [one for one in self._outcomes[1] if one.chance > LIKELY and one.effect[:, -1].sum() < 0 and one.link]
        return min(losses, key=lambda shock: shock.effect[:, -1].sum()).link if losses else None

    def levels(self, weights: np.ndarray, left_out: float = 0) -> Levels:
        """Return each step's score, if these items are a random sample that leaves out this share of a scenario."""
        chances, shocks = self._outcomes
        expected = np.where(np.isnan(self._scores), chances, self._scores)
        unknown, means = weights[:, None] * np.isnan(self._scores), weights @ expected
        sizes = np.sqrt(self._variances, dtype=np.float32)
        # Two outcomes are less alike than the normal values whose signs they are.
        first, second = np.triu_indices(len(means))
        likeness = self._errors[:, first, second].astype(np.float32) / (sizes[:, first] * sizes[:, second])
        right, open_ = chances.astype(np.float32), unknown.astype(np.float32)
        most = np.minimum(right[:, first], right[:, second]) - right[:, first] * right[:, second]
        shared = np.arcsin(likeness.clip(-1, 1)) * most * open_[:, first] * open_[:, second]
        covariance = np.empty((len(means), len(means)))
        covariance[first, second] = covariance[second, first] = shared.sum(axis=0, dtype=float) * 2 / np.pi
        # All items share the error in how much the right choices have gained.
        slopes, every = unknown * chances * (1 - chances) / sizes, self._features.shape[2]
        reliance = np.diag(slopes.sum(axis=0)) - np.einsum("is,ist->st", slopes, self._fit.gains)
        covariance += reliance @ self._fit.coefficient_covariance[::every, ::every] @ reliance.T
        # The less is known, the more the estimate leans on the model's normality.
        covariance += np.diag(MISFIT**2 * self.unexplained * means * (1 - means) / self._asked.sum(axis=0))
        covariance += sum(shock.covariance(unknown) for shock in shocks)
        if left_out:
            both = np.tensordot(weights, np.minimum(expected[:, None], expected[:, :, None]), 1)
            covariance += (both - np.outer(means, means)) * (weights @ weights) * left_out
        return Levels(means, covariance)

    @cached_property
    def _variances(self) -> np.ndarray:
        return np.maximum(self._errors.diagonal(axis1=1, axis2=2), 0) + _TINY

    @cached_property
    def _outcomes(self) -> tuple[np.ndarray, list[Shock]]:
        """The (items, steps) chances of a right answer, and the shocks that they allow for."""
        baseline, steps = self._baseline, np.arange(len(self._covariance))
        links = [link for order in (steps[baseline:], steps[baseline::-1]) for link in self._links(order)]
        return with_shocks(self._chances(self._fit.means, self._variances), self._scores, links)

    def _links(self, order: np.ndarray) -> list[Link]:
        """Return each link of a path of steps, with what the items' last answers on that path predict."""
        if len(order) < 2:
            return []
        fit, covariance, asked = self._fit, self._covariance, self._asked[:, order]
        last = order[np.maximum.accumulate(asked * np.arange(len(order)), axis=1)[:, :-1]]
        residuals = np.take_along_axis(fit.residuals, last[:, :, None], axis=1)
        before, after = order[:-1], order[1:]

        def carried(steps: np.ndarray, trend: np.ndarray) -> np.ndarray:
            gains = covariance[last, steps] / covariance[last, last]
            variances = np.maximum(covariance[steps, steps] - gains * covariance[last, steps], 0)
            return self._chances(gains[:, :, None] * residuals + trend, variances)

        # A shock must not be explained away, so right choices get no trend across the link.
        shared = (fit.coefficients[after] - fit.coefficients[before])[:, 1:] @ self._features[:, :, 1:].mT
        still, calm = carried(before, fit.trend[:, before]), carried(after, fit.trend[:, before] + shared)
        smooth = carried(after, fit.trend[:, after])
        return [Link(order[n], order[n + 1 :], still[:, n], smooth[:, n], calm[:, n]) for n in range(len(after))]

    def _centred(self, values: np.ndarray) -> np.ndarray:
        present = self._choices.present[:, None].astype(float)
        return (values - values @ (present / present.sum(axis=2, keepdims=True)).mT) * present

    @cached_property
    def _features(self) -> np.ndarray:
        """What may move all items alike: a choice's being right, its baseline value, its length and its place."""
        items, count = self._choices.right.shape
        places = np.broadcast_to(np.eye(count)[1:], (items, count - 1, count))
        start = self._start / (self._start.std() + _TINY)
        own = self._choices.right[:, None], start, np.log(self._choices.lengths)[:, None]
        return self._centred(np.concatenate([*own, places], axis=1)).mT

    def _chances(self, means: np.ndarray, variances: np.ndarray) -> np.ndarray:
        """Return the (items, steps) chances that the right choice is highest, given how far the choices have moved."""
        right, present = self._choices.right, self._choices.present
        means = np.ascontiguousarray(np.moveaxis(self._start + means, 2, 0), np.float32)
        leads = means - means[right.argmax(axis=1), np.arange(len(right))]
        leads /= np.sqrt(variances + _TINY, dtype=np.float32)
        np.clip(leads, -_FAR, _FAR, out=leads)
        leads[~present.T] = -np.inf
        chances = np.zeros(variances.shape)
        for share, width in TAILS:
            chances += share / np.exp(leads / width).sum(axis=0)
        return chances.clip(0, 1)


def _panel_covariance(moved: np.ndarray, features: np.ndarray, free: np.ndarray, baseline: int) -> np.ndarray:
    """Return the covariance over steps of the panel's residuals. `free` is each item's number of choices, less one."""
    if (steps := moved.shape[1]) == 1:
        return np.full((1, 1), _TINY)
    moves, rank = _without_outliers(np.diff(moved, axis=1).mT, features, np.median(free))
    each = moves.mT @ moves
    squares = each.diagonal(axis1=1, axis2=2)
    surprise = np.sum(squares / (squares.sum(axis=0) / free.sum() + _TINY), axis=1)
    scales = (SCALE_PRIOR + surprise) / (SCALE_PRIOR + free * (steps - 1))
    products = np.tensordot(1 / scales, each, 1) / max(free.sum() - rank, 1)
    floor = _LEAST_VARIANCE * products.max() + _TINY
    sizes, paths = np.sqrt(products.diagonal() + floor), np.tri(steps, steps - 1, -1)
    paths = (paths - paths[baseline]) * sizes
    return paths @ _steadied(products / np.outer(sizes, sizes)) @ paths.T + floor * np.eye(steps)


def _without_outliers(moves: np.ndarray, features: np.ndarray, free: float) -> tuple[np.ndarray, int]:
    """Return the (items, choices, links) moves less their trend, with outliers cut down, and the trend's rank."""
    most = chdtri(free, OUTLIER_CHANCE) / chdtri(free, 0.5)

    def cuts(residuals: np.ndarray) -> np.ndarray:
        squares = np.sum(residuals**2, axis=1, keepdims=True) + _TINY
        return np.sqrt(np.minimum(1, most * np.median(squares, axis=0) / squares))

    residuals = moves
    for _ in range(ROBUST_FITS):
        weights = cuts(residuals).min(axis=2, keepdims=True) ** 2
        design = (weights * features).reshape(-1, features.shape[2])
        solution, _, rank, _ = np.linalg.lstsq(design, (weights * moves).reshape(-1, moves.shape[2]))
        residuals = moves - features @ solution
    return residuals * cuts(residuals), int(rank)


def _steadied(correlations: np.ndarray) -> np.ndarray:
    """Return the correlations of the moves with less of the noise that a small panel leaves in them."""
    lags = np.abs(np.arange(len(correlations)) - np.arange(len(correlations))[:, None])
    pooled = (np.bincount(lags.ravel(), correlations.ravel()) / np.bincount(lags.ravel()))[lags]
    mixed = ((1 - POOLING) * correlations + POOLING * pooled) * TAPER ** np.maximum(lags - 1, 0)
    np.fill_diagonal(mixed, 1)
    variances, directions = np.linalg.eigh(mixed)
    return directions * np.maximum(variances, LEAST_EIGENVALUE) @ directions.T
