"""A bank is fitted to reference models' responses, or made of items alone."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tinyops.bank.about import About
from tinyops.bank.bank import Bank, columns_by_scenario
from tinyops.bank.fits import Fit
from tinyops.config import validating
from tinyops.errors import InputError
from tinyops.procedures.fit.assemble import Calibration, with_anchors, with_parameters
from tinyops.procedures.fit.reference_models import Reference, read_reference
from tinyops.procedures.fit.validate import make_folds, validated
from tinyops.protocols.catalog import ProtocolRefs, assign_protocols
from tinyops.readers.items import read_examples, read_items
from tinyops.readers.responses import Metrics
from tinyops.readers.tables import Source
from tinyops.records import Item, Method, Weighting
from tinyops.stats import gp_irt
from tinyops.stats.item_analysis import analyse_items
from tinyops.stats.threads import one_thread
from tinyops.tasks.choice import TaskChoice, Tasks
from tinyops.tasks.load import makings_of_bank

DIMENSIONS = (2, 5, 10, 15)


def fit_bank(
    responses: Source | Sequence[Source],
    items: Source | None = None,
    anchors: int = 100,
    method: Method = "staged",
    seed: int = 0,
    *,
    protocol: ProtocolRefs = None,
    fewshot: Source | None = None,
    shots: int | None = None,
    weighting: Weighting | None = None,
    metric: Metrics = None,
) -> Bank:
    """Fit a bank that estimates each scenario's score from a few items, and cross-validate it.

    Args:
        responses: Reference models' scores on every item, as tables or logs. About 40 models make a useful bank.
        items: The items, with their scenarios and text. By default they are the responses' columns, in one scenario.
        anchors: How many items to ask per scenario.
        method: How the items are picked: `staged`, `adaptive`, `paper`, `correctness` or `random`.
        seed: The seed of every random choice in the fit.
        protocol: A protocol's name or file, or one for each scenario. Without it, the bank cannot prompt a model.
        fewshot: Solved examples to draw shots from.
        shots: The number of shots, in place of the protocol's.
        weighting: What counts equally, `"item"` or `"subscenario"`. By default the protocol says, or else items do.
        metric: Which metric to read, where logs have several.

    Returns:
        The bank, which `save(folder)` writes.

    Example:
        bank = tinyops.fit_bank("responses.csv", "items.jsonl", protocol="arc_challenge", fewshot="train.jsonl")
        bank.save("banks/arc")
    """
    fit = _asked_for(method, anchors, weighting, seed)
    reference = read_reference(responses, items, metric)
    bank = _unfitted(reference.items, fit, seed, protocol, fewshot, shots, weighting)
    about: About = {"metric": [metric] if isinstance(metric, str) else list(metric)} if metric else {}
    return fit_reference(replace(bank, about=about), reference)


@one_thread()
def fit_reference(bank: Bank, reference: Reference) -> Bank:
    """Fit anew to `reference`, keeping the bank's items, protocols, seed and `about`, and its fits' options."""
    kept = {"method", "anchors", "weighting", "chance"}
    fits = {scenario: Fit(**fit.model_dump(include=kept)) for scenario, fit in bank.fits.items()}
    bank = replace(bank, fits=fits, references=reference.models, other_protocol=())
    scores, seed, anchors = reference.scores, bank.seed, bank.anchors
    folds = make_folds(reference.families, reference.sources, scores, np.random.default_rng(seed))
    if all(fit.picks_by_answers for fit in fits.values()):
        # Their estimates do not rest on this IRT model, which gives the p-IRT that is reported beside them.
        in_fold, calibration = None, Calibration(_calibrate(bank, scores, DIMENSIONS[len(scores) >= 40]), {})
    else:
        folds = folds[:1]
        tried = [_tried(bank, scores, folds[0].held, dimensions) for dimensions in DIMENSIONS]
        in_fold = min(tried, key=lambda one: sum(one.bias.values()))
        calibration = replace(in_fold, irt=_calibrate(bank, scores, len(in_fold.irt.typical_ability)))
    bank = with_parameters(bank, scores, calibration)
    parameters = dict(bank.parameters)
    for scenario, part in bank.columns.items():
        parameters |= {f"{scenario}/items/{name}": array for name, array in analyse_items(scores[:, part]).items()}
    bank = replace(bank, parameters=parameters, fits=validated(bank, scores, folds, in_fold))
    return with_anchors(bank, anchors, scores, calibration)


def new_bank(
    items: Source | None = None,
    protocol: ProtocolRefs = None,
    fewshot: Source | None = None,
    shots: int | None = None,
    weighting: Weighting | None = None,
    *,
    anchors: int = 100,
    task: Tasks = None,
    metric: Metrics = None,
    exact_prompts: bool = False,
    confirm_run_unsafe_code: bool = False,
) -> Bank:
    """Make a bank of items alone, with no reference models. A `History` needs no more.

    Args:
        items: A file or table of items.
        protocol: A protocol's name or file, or one for each scenario. Without it, log-likelihoods cannot be used.
        fewshot: Solved examples to draw shots from.
        shots: The number of shots, in place of the protocol's.
        weighting: What counts equally, `"item"` or `"subscenario"`. By default the protocol says, or else items do.
        anchors: How many items to ask per scenario.
        task: lm-eval tasks, as in `tinyops.evaluate`, with `metric`, `exact_prompts` and `confirm_run_unsafe_code`.

    Returns:
        The bank. Measured alone, a model is asked stratified random items.

    Example:
        bank = tinyops.new_bank("items.jsonl", protocol="arc_challenge", shots=0)
    """
    if not (tasks := TaskChoice.of(task, metric, exact_prompts, confirm_run_unsafe_code)) and items is None:
        raise InputError("A bank needs items. Give `items` or `task`.")
    makings = makings_of_bank(tasks, items=items, protocol=protocol, fewshot=fewshot, shots=shots)
    return bank_without_reference(anchors=anchors, weighting=weighting, **makings)


def bank_without_reference(
    items: Source,
    anchors: int = 100,
    seed: int = 0,
    *,
    protocol: ProtocolRefs = None,
    fewshot: Source | None = None,
    shots: int | None = None,
    weighting: Weighting | None = None,
) -> Bank:
    """Return a bank of items alone, which asks every model the same stratified random ones."""
    fit = _asked_for("random", anchors, weighting, seed).model_copy(update={"beats_random": False})
    bank = _unfitted(read_items(items), fit, seed, protocol, fewshot, shots, weighting)
    return with_anchors(bank, anchors, None, None)


def _asked_for(method: Method, anchors: int, weighting: Weighting | None, seed: int) -> Fit:
    if not 0 <= seed < 2**32:
        raise InputError(f"The seed is {seed}. Give a whole number from 0 to {2**32 - 1}.")
    with validating("The bank's settings"):
        return Fit(method=method, anchors=anchors, weighting=weighting or "item")


def _unfitted(
    items: tuple[Item, ...],
    fit: Fit,
    seed: int,
    protocol: ProtocolRefs,
    fewshot: Source | None,
    shots: int | None,
    weighting: Weighting | None,
) -> Bank:
    protocols = assign_protocols(items, protocol, () if fewshot is None else read_examples(fewshot), shots)
    fits = {}
    for scenario, part in columns_by_scenario(items).items():
        choices = [items[column].fields.get("choices") for column in part]
        chance = np.mean([1 / len(some) if isinstance(some, list) and some else 0 for some in choices])
        if scenario in protocols and (task := protocols[scenario].task):
            chance = np.float64(task.loaded().chance(protocols[scenario]))
        declared = protocols[scenario].weighting if scenario in protocols else "item"
        fits[scenario] = fit.model_copy(update={"chance": round(float(chance), 4), "weighting": weighting or declared})
    return Bank(items, protocols, fits, int(seed))


def _calibrate(bank: Bank, scores: np.ndarray, dimensions: int) -> gp_irt.Irt:
    from tinyops.stats.calibration import calibrate

    thresholds = np.empty(len(bank.items))
    for part in bank.columns.values():
        thresholds[part] = gp_irt.threshold(scores[:, part])
    return calibrate(scores, thresholds, dimensions, bank.seed)


def _tried(bank: Bank, scores: np.ndarray, held: np.ndarray, dimensions: int) -> Calibration:
    """Fit without the `held` models, and measure the error in predicting half of their answers from the rest."""
    irt = _calibrate(bank, scores[~held], dimensions)
    shown = np.random.default_rng(bank.seed).random(len(bank.items)) < 0.5
    predicted = np.array([irt.predict(np.where(shown, row, np.nan)) for row in scores[held]])
    missed = np.nan_to_num(predicted - scores[held]) * bank.weights * ~shown
    bias = {name: float(2 * np.abs(missed[:, part].sum(axis=1)).mean()) for name, part in bank.columns.items()}
    return Calibration(irt, bias)
