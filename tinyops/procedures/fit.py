"""Fitting a bank."""

from collections.abc import Sequence
from typing import get_args

import numpy as np

from tinyops.bank.bank import Bank, Weighting, columns_by_scenario, item_weights
from tinyops.errors import InputError
from tinyops.procedures.reference import read_reference
from tinyops.protocols.catalog import ProtocolRefs, assign_protocols
from tinyops.readers.items import read_examples, read_items
from tinyops.readers.tables import Source
from tinyops.stats import gp_irt
from tinyops.stats.anchors import cluster_anchors

METHODS = ("paper",)
DIMENSIONS = (2, 5, 10, 15)


def fit_bank(
    responses: Source | Sequence[Source],
    items: Source | None = None,
    anchors: int = 100,
    method: str = "paper",
    seed: int = 0,
    *,
    protocol: ProtocolRefs = None,
    fewshot: Source | None = None,
    shots: int | None = None,
    weighting: Weighting = "subscenario",
) -> Bank:
    """Fit a bank that estimates each scenario's score from `anchors` items."""
    from tinyops.stats.calibration import calibrate

    if method not in METHODS:
        raise InputError(f"There is no method {method!r}. Choose one of: {', '.join(METHODS)}.")
    if weighting not in get_args(Weighting):
        raise InputError(f"There is no weighting {weighting!r}. Choose one of: {', '.join(get_args(Weighting))}.")
    reference = read_reference(responses, items)
    protocols = assign_protocols(reference.items, protocol, () if fewshot is None else read_examples(fewshot), shots)
    scores, columns = reference.scores, columns_by_scenario(reference.items)
    weights = item_weights(reference.items, weighting)
    thresholds = np.empty(len(weights))
    for members in columns.values():
        thresholds[members] = gp_irt.threshold(scores[:, members])
    right = gp_irt.binarise(scores, thresholds)

    rng = np.random.default_rng(seed)
    held = rng.permutation(len(scores)) < max(2, len(scores) // 5)
    shown = rng.random(len(weights)) < 0.5
    errors = []
    for dimensions in DIMENSIONS:
        irt = calibrate(right[~held], dimensions, seed)
        predicted = np.array([irt.predict(np.where(shown, row, np.nan)) for row in right[held]])
        missed = np.nan_to_num(predicted - scores[held]) * weights * ~shown
        errors.append([2 * np.abs(missed[:, members].sum(axis=1)).mean() for members in columns.values()])
    best = int(np.mean(errors, axis=1).argmin())
    irt = calibrate(right, DIMENSIONS[best], seed)

    points = np.column_stack([irt.discrimination, irt.difficulty])
    anchor_weights = np.zeros(len(weights))
    for members in columns.values():
        chosen = cluster_anchors(points[members], weights[members], anchors, seed)
        anchor_weights[members[chosen.positions]] = chosen.weights
    parameters = vars(irt) | {
        "thresholds": thresholds,
        "bias": np.array(errors[best]),
        "variance": np.array([np.ma.masked_invalid(scores[:, part]).var(axis=1).mean() for part in columns.values()]),
    }
    models = tuple(reference.labels.model)
    return Bank(
        reference.items, protocols, method, anchors, weighting, seed, models, parameters, {"weights": anchor_weights}
    )


def bank_without_reference(
    items: Source,
    anchors: int = 100,
    seed: int = 0,
    *,
    protocol: ProtocolRefs = None,
    fewshot: Source | None = None,
    shots: int | None = None,
    weighting: Weighting = "subscenario",
) -> Bank:
    """A bank of items alone, which asks every model the same stratified random ones."""
    listed = read_items(items)
    protocols = assign_protocols(listed, protocol, () if fewshot is None else read_examples(fewshot), shots)
    weights, chosen, rng = item_weights(listed, weighting), np.zeros(len(listed)), np.random.default_rng(seed)
    for part in columns_by_scenario(listed).values():
        count = min(anchors, len(part))
        chosen[rng.choice(part, count, replace=False, p=weights[part])] = 1 / count
    return Bank(listed, protocols, "random", anchors, weighting, seed, (), {}, {"weights": chosen})
