"""Several banks can be measured as one."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from scipy.linalg import block_diag

from tinyops.bank.about import About
from tinyops.bank.bank import Bank
from tinyops.errors import BankError
from tinyops.stats.gp_irt import Irt


def combine_banks(banks: Sequence[Bank]) -> Bank:
    """Return one bank in which each scenario is estimated just as in its own."""
    items = tuple(item for bank in banks for item in bank.items)
    names = {"scenario": [name for bank in banks for name in bank.scenarios], "item": [item.item_id for item in items]}
    for kind, listed in names.items():
        name, count = Counter(listed).most_common(1)[0]
        if count > 1:
            raise BankError(f"The {kind} {name!r} is in {count} of the banks. Measure them one at a time.")

    references = {reference.model: reference for bank in banks for reference in bank.references}
    row_of = {model: row for row, model in enumerate(references)}
    parameters = {name: array for bank in banks for name, array in bank.parameters.items()}
    for bank in banks:
        for scenario in bank.staged:
            parameters[f"{scenario}/models"] = np.array([row_of[model] for model in bank.reference_scores(scenario)])
    if references:
        irts = [bank.irt or _no_irt(len(bank.items)) for bank in banks]
        parameters["discrimination"] = block_diag(*(irt.discrimination for irt in irts))
        for name in ("difficulty", "typical_ability", "thresholds"):
            parameters[name] = np.concatenate([getattr(irt, name) for irt in irts])

    about = About(combines=[{"digest": bank.digest, **bank.about} for bank in banks])
    if any(bank.private for bank in banks):
        about["private"] = True
    for key in ("retired", "metric", "reweighted"):
        if joined := [entry for bank in banks for entry in bank.about.get(key) or ()]:  # type: ignore[attr-defined]
            about[key] = joined
    return Bank(
        items,
        {scenario: protocol for bank in banks for scenario, protocol in bank.protocols.items()},
        {scenario: fit for bank in banks for scenario, fit in bank.fits.items()},
        banks[0].seed,
        tuple(references.values()),
        parameters,
        {name: array for bank in banks for name, array in bank.anchor_sets.items()},
        about,
        tuple(sorted(scenario for bank in banks for scenario in bank.other_protocol)),
        {scenario: bank.seeds.get(scenario, bank.seed) for bank in banks for scenario in bank.scenarios},
    )


def _no_irt(items: int) -> Irt:
    return Irt(np.zeros((items, 0)), np.zeros(items), np.zeros(0), np.full(items, 0.5))
