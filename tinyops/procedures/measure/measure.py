"""A measurement asks a model the items that the bank picks, round by round, and estimates its scores."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from tinyops.bank.bank import Bank
from tinyops.errors import EngineError, InputError
from tinyops.procedures.measure.estimate import result_of
from tinyops.procedures.measure.observations import MOST_MISSING, Observations
from tinyops.procedures.measure.rounds import fixed_plans, further_round, opening_columns, random_columns, rounds
from tinyops.records import Ask
from tinyops.results import Result


def measure(
    bank: Bank,
    ask: Ask,
    audit: int = 0,
    seed: int = 0,
    *,
    full: bool = False,
    width: float | None = None,
    samples: int = 1,
    one_round: Collection[str] = (),
) -> Result:
    """Ask a model at most `bank.anchors` + `audit` items of each scenario, and estimate its scores.

    Args:
        bank: The bank to measure with, as from `load_bank`.
        ask: A function from item ids to their scores in [0, 1], each a number or an `Evidence`. NaN is no answer.
        audit: How many random extra items to ask per scenario. They count in the estimate, and show drift.
        seed: It draws the audit items, and the later items of a model that seems unrelated to the bank.
        full: Whether to ask every item.
        width: If given, each scenario is asked until its interval is this narrow, which may take fewer items or more.
        samples: How many trials each of `ask`'s scores is the average of.
        one_round: The scenarios to ask in the first call of `ask` alone, by the bank's fixed set if it is `staged`.
            That pays where each call waits for a long output.

    Returns:
        An estimate for each scenario, and their `mean`.

    Example:
        >>> result = tinyops.measure(tinyops.load_bank("starter"), lambda item_ids: [1.0] * len(item_ids))
        >>> result.mean.score > 0.9
        True
    """
    if audit < 0 or samples < 1 or not (width is None or 0 < width <= 1):
        raise InputError("audit must be 0 or more, samples 1 or more, and width a share of the scale, such as 0.05.")
    observed = Observations(bank)
    everything = {scenario: np.arange(len(part)) for scenario, part in bank.columns.items()} if full else {}
    audited = ask_rounds(observed, ask, audit, seed, None if full else width, everything, one_round=one_round)
    result = result_of(observed, samples)
    while width and len(columns := further_round(bank, result, observed.scores, observed.asked, width, seed)):
        ask_round(observed, ask, columns)
        result = result_of(observed, samples)
    return replace(result, audit=tuple(bank.ids_of(audited)), opening=tuple(bank.ids_of(opening_columns(bank))))


def ask_rounds(
    observed: Observations,
    ask: Ask,
    audit: int,
    seed: int,
    width: float | None = None,
    planned: Mapping[str, np.ndarray] = {},
    audit_pools: Mapping[str, np.ndarray] = {},
    one_round: Collection[str] = (),
) -> np.ndarray:
    """Ask the anchors and the audit items, and return the audit items' columns.

    A scenario in `planned` is asked those positions in place of its anchors, and one in `audit_pools` gets its audit
    items from among those. One in `one_round` is asked all that it can be in the first round.
    """
    bank = observed.bank
    planned = {**fixed_plans(bank, one_round), **planned}
    early = [name for name in bank.columns if name in one_round and name in planned]
    unaudited, audited = list(bank.columns), [np.zeros(0, int)]

    def audit_items(scenarios: Collection[str]) -> np.ndarray:
        due = [name for name in unaudited if name in scenarios]
        unaudited[:] = [name for name in unaudited if name not in scenarios]
        audited.append(_audit_items(observed, due, audit, seed, audit_pools))
        return audited[-1]

    for columns, is_last in rounds(bank, observed.scores, width, seed, planned):
        observed.asked[columns] = True
        # Audit items ride along with a scenario's last round, to save a trip to the model.
        ask_round(observed, ask, np.concatenate([columns, audit_items(bank.columns if is_last else early)]))
    ask_round(observed, ask, audit_items(bank.columns))
    return np.concatenate(audited)


def ask_round(observed: Observations, ask: Ask, columns: np.ndarray) -> None:
    """Ask the items in `columns`, and raise an error if too many of a scenario's are left without a score."""
    observed.ask(ask, columns)
    for scenario, part in observed.bank.columns.items():
        asked, failed = observed.asked[part].sum(), observed.failed[part].sum()
        if failed > MOST_MISSING * max(asked, min(observed.bank.fits[scenario].anchors, len(part))):
            raise EngineError(
                f"{failed} of {asked} items of {scenario!r} got no answer or no grade, which is too many to "
                "estimate from. Check the log of the model, or of its grader."
            )


def _audit_items(
    observed: Observations, scenarios: Collection[str], count: int, seed: int, pools: Mapping[str, np.ndarray]
) -> np.ndarray:
    bank, rng = observed.bank, np.random.default_rng(seed)
    parts = (bank.columns[scenario][pools.get(scenario, slice(None))] for scenario in scenarios)
    drawn = [random_columns(bank, part[~observed.asked[part]], count, rng) for part in parts]
    return np.concatenate([np.zeros(0, int), *drawn])
