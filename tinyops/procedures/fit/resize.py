"""A fitted bank can ask another number of items without a refit."""

from dataclasses import replace

from tinyops.bank.bank import Bank
from tinyops.errors import InputError
from tinyops.procedures.fit.assemble import with_anchors


def resized(bank: Bank, anchors: int | None) -> Bank:
    """Return the bank with this many anchors per scenario. It is the same bank where that is None, or its own number.

    A one-round method's anchors stand for one number only, so such a bank becomes a `staged` one.
    """
    if anchors is None or all(fit.anchors == anchors for fit in bank.fits.values()):
        return bank
    if anchors < 1:
        raise InputError(f"The number of anchors is {anchors}. Give 1 or more.")
    one_round = [name for name in bank.staged if not bank.fits[name].picks_by_answers]
    staged = {name: bank.fits[name].model_copy(update={"method": "staged"}) for name in one_round}
    return with_anchors(replace(bank, fits={**bank.fits, **staged}), anchors, None, None)
