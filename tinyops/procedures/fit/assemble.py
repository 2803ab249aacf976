"""These steps lead from reference answers to a bank. A fit and each of its validation folds share them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from tinyops.bank.bank import Bank
from tinyops.stats import gp_irt
from tinyops.stats.anchors import AnchorSet, cluster_anchors
from tinyops.stats.picking import one_round_items
from tinyops.stats.population import at
from tinyops.stats.population_fit import fill_missing, fit_population
from tinyops.stats.survey import stratified_sample


@dataclass(frozen=True)
class Calibration:
    """A fitted IRT model, with its error."""

    irt: gp_irt.Irt
    bias: Mapping[str, float]
    """By scenario, the IRT model's error on held-out models. Only the one-round methods need it."""


def with_parameters(bank: Bank, scores: np.ndarray, calibration: Calibration | None) -> Bank:
    """Return the bank with a population for each scenario that two of the (models, items) scores' rows answer."""
    parameters = dict(vars(calibration.irt)) if calibration else {}
    for scenario, part in bank.columns.items():
        block = scores[:, part]
        if len(rows := np.flatnonzero(~np.isnan(block).all(axis=1))) > 1:
            population = fit_population(block[rows], bank.weights[part], np.random.default_rng(bank.seed))
            arrays = population.arrays() | {"models": rows}
            parameters |= {f"{scenario}/{name}": array for name, array in arrays.items()}
    return replace(bank, parameters=parameters)


def with_anchors(bank: Bank, count: int, scores: np.ndarray | None, calibration: Calibration | None) -> Bank:
    """Return the bank with `count` anchors per scenario: its method's, and stratified random ones to fall back on."""
    fits = {}
    arrays: dict[str, np.ndarray] = {}
    for scenario, part in bank.columns.items():
        fit = bank.fits[scenario].model_copy(update={"anchors": count})
        sets = {"random": random_anchors(bank, scenario, count, by_difficulty=True)}
        if scenario in bank.staged and fit.picks_by_answers:
            positions = (
                one_round_items(replace(bank.staged[scenario], anchors=count))
                if count < len(part)
                else np.arange(len(part))
            )
            sets["fixed"] = AnchorSet(positions, np.zeros(len(positions)))  # their weights depend on the answers
        elif scenario in bank.staged and scores is not None and calibration:
            block = scores[:, part][bank.parameters[f"{scenario}/models"]]
            sets["fixed"] = _one_round(bank, scenario, count, block, calibration.irt)
            variance, clustered = float(np.nanvar(block, axis=1).mean()), fit.method != "random"
            share = gp_irt.blend(calibration.bias[scenario], variance, count, clustered)
            fit = fit.model_copy(update={"anchor_share": share})
        fits[scenario] = fit
        arrays |= {f"{scenario}/{kind}/{name}": array for kind in sets for name, array in vars(sets[kind]).items()}
    return replace(bank, fits=fits, anchor_sets=arrays)


def _one_round(bank: Bank, scenario: str, count: int, block: np.ndarray, irt: gp_irt.Irt) -> AnchorSet:
    part, method = bank.columns[scenario], bank.fits[scenario].method
    if method == "random":
        return random_anchors(bank, scenario, count, by_difficulty=False)
    if method == "correctness":
        points = fill_missing(block).T
    else:
        points = np.column_stack([irt.discrimination[part], irt.difficulty[part]])
    usable, weights = _usable(bank, scenario, count)
    chosen = cluster_anchors(points[usable], weights, count, bank.seed)
    return AnchorSet(usable[chosen.positions], chosen.weights)


def random_anchors(bank: Bank, scenario: str, count: int, by_difficulty: bool) -> AnchorSet:
    """Draw the scenario's stratified random items."""
    (usable, weights), groups = _usable(bank, scenario, count), bank.subscenarios[scenario][1]
    ease = np.zeros(len(groups))
    if by_difficulty and scenario in bank.staged:
        population = bank.staged[scenario].population
        ease = at(population.curves, np.quantile(population.abilities, 0.75))
    chosen = stratified_sample(weights, groups[usable], ease[usable], count, np.random.default_rng(bank.seed))
    return AnchorSet(usable[chosen.positions], chosen.weights)


def _usable(bank: Bank, scenario: str, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the positions that may be anchors, and their weights, which include those of the retired items."""
    part, groups = bank.columns[scenario], bank.subscenarios[scenario][1]
    usable = np.flatnonzero(~bank.retired[part] | (np.sum(~bank.retired[part]) < count))
    weights = np.bincount(groups, bank.weights[part])[groups[usable]] / np.bincount(groups[usable])[groups[usable]]
    return usable, weights / weights.sum()
