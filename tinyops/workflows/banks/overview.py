"""The built-in banks are described here by what each of them can do."""

from dataclasses import dataclass

from tinyops.bank.bank import read_bank
from tinyops.bank.ref import BUILT_IN
from tinyops.protocols.catalog import chat_protocol


@dataclass(frozen=True)
class Overview:
    """One scenario of a built-in bank."""

    bank: str
    scenario: str
    items: int
    models: int
    """How many reference models answered it."""
    error: float | None
    """The mean absolute error on held-out families of models, in [0, 1]."""
    random_error: float | None
    asks_random_items: bool
    protocol: str
    chat_protocol: str
    """The protocol under `--chat`. It has the name of `protocol` if it is that one through the chat template."""


def overview(name: str) -> list[Overview]:
    """Describe each scenario of the built-in bank of this name."""
    bank, found = read_bank(BUILT_IN[name]), []
    for scenario, part in bank.columns.items():
        fit, protocol = bank.fits[scenario], bank.protocols[scenario]
        check = fit.check()
        found.append(
            Overview(
                bank=name,
                scenario=scenario,
                items=len(part),
                models=len(bank.reference_scores(scenario)),
                error=check.error if check else None,
                random_error=check.random_error if check else None,
                asks_random_items=not bank.picks_items(scenario),
                protocol=protocol.name,
                chat_protocol=chat_protocol(protocol).name,
            )
        )
    return found
