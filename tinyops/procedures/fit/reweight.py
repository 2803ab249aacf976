"""A fitted bank can take another weighting without a refit."""

from dataclasses import replace

import numpy as np

from tinyops.bank.about import About
from tinyops.bank.bank import Bank
from tinyops.errors import BankError
from tinyops.procedures.fit.assemble import random_anchors
from tinyops.records import Weighting


def reweighted(bank: Bank, weighting: Weighting | None) -> Bank:
    """Return the bank with this weighting. It is the same bank where that is None, or would change no weight."""
    fits = {name: fit.model_copy(update={"weighting": weighting or fit.weighting}) for name, fit in bank.fits.items()}
    weights = replace(bank, fits=fits).weights
    changed = [
        name for name, part in bank.columns.items() if not np.allclose(weights[part], bank.weights[part], atol=0)
    ]
    if not changed:
        return bank
    if fixed := [name for name in changed if name in bank.staged and not fits[name].picks_by_answers]:
        raise BankError(
            f"The {fits[fixed[0]].method!r} anchors of {fixed[0]!r} stand for another weighting than {weighting!r}. "
            f"Fit the bank with --weighting {weighting}."
        )
    about: About = {**bank.about, "reweighted": changed}
    bank = replace(bank, fits={**bank.fits, **{name: fits[name] for name in changed}}, about=about)
    arrays = {
        f"{name}/random/{part}": array
        for name in changed
        for part, array in vars(random_anchors(bank, name, fits[name].anchors, by_difficulty=True)).items()
    }
    return replace(bank, anchor_sets={**bank.anchor_sets, **arrays})
