"""A bank is found by its reference: in a folder, among the built-in ones, or in MLflow's registry."""

from pathlib import Path
from typing import Any

from tinyops.bank.bank import Bank, read_bank
from tinyops.bank.ref import BUILT_IN, MANIFEST, BankRef
from tinyops.errors import BankError
from tinyops.procedures.fit.reweight import reweighted
from tinyops.settings import load_settings
from tinyops.workflows.services import Services

BankLike = Bank | BankRef | str | Path
RESERVED = ("arc_challenge", "gsm8k", "mmlu_pro", "starter")
"""These names always mean the built-in banks. The others came later, so a team may have registered one of its own."""


def load_bank(ref: BankLike, **settings: Any) -> Bank:
    """Load a bank.

    Args:
        ref: A folder, a built-in name, `NAME@ALIAS` or `NAME/VERSION` in MLflow, or several joined by `+`.
        **settings: Any of `tinyops.settings.Settings`, such as `tracking_uri` and `weighting`, and `config`.

    Returns:
        The bank, checked against its content hash.

    Example:
        >>> tinyops.load_bank("starter").scenarios
        ('reading', 'sequences', 'arithmetic')
    """
    services = Services(load_settings(**settings))
    return reweighted(resolve_bank(services, ref)[0], services.settings.weighting)


def resolve_bank(services: Services, given: BankLike, pinned: BankRef | None = None) -> tuple[Bank, BankRef]:
    """Return the bank, and a reference to it that no later promotion changes.

    An alias stands for the version that `pinned`, the bank that a run began with, has of the same name.
    """
    if isinstance(given, Bank):
        return given, BankRef.of_object()
    ref = given if isinstance(given, BankRef) else _own_first(services, BankRef.parse(given), pinned)
    ref = ref.pinned_to(pinned) if pinned else ref
    if ref.kind == "combined":
        from tinyops.bank.combine import combine_banks

        banks, parts = zip(*(resolve_bank(services, part) for part in ref.parts), strict=True)
        return combine_banks(banks), BankRef(kind="combined", parts=parts)
    if ref.kind == "registered":
        version = services.banks.find(ref.name, ref.alias or ref.version)
        return services.banks.download(version), BankRef(kind="registered", name=ref.name, version=version.version)
    if ref.kind == "built-in":
        return read_bank(BUILT_IN[ref.name]), ref
    if ((folder := Path(ref.name).expanduser()) / MANIFEST).is_file():
        return read_bank(folder), BankRef(kind="folder", name=str(folder.absolute()))
    raise BankError(
        f"There is no bank {ref.name!r}. Give a folder that holds {MANIFEST}, NAME@ALIAS or NAME/VERSION in MLflow, "
        f"or one of: {', '.join(BUILT_IN)}."
    )


def _own_first(services: Services, ref: BankRef, pinned: BankRef | None) -> BankRef:
    """Return the reference with a registered bank in place of each built-in one whose name it has."""
    if ref.parts:
        return BankRef(kind="combined", parts=tuple(_own_first(services, part, pinned) for part in ref.parts))
    is_open = ref.kind == "built-in" and ref.name not in RESERVED and not (pinned and ref in pinned.banks)
    is_own = is_open and services.has_store and services.banks.holds(ref.name)
    return BankRef(kind="registered", name=ref.name) if is_own else ref


def register_bank(services: Services, bank: Bank, name: str) -> int:
    """Add the bank to MLflow as a version of `name`, make that the current one, and return its number."""
    services.banks.promote(name, version := services.banks.publish(bank, name))
    return version


def promote_bank(services: Services, text: str) -> tuple[str, int]:
    """Make the version `NAME/VERSION` the current one, and return its name and number."""
    if not (ref := BankRef.in_registry(text)) or not ref.version:
        raise BankError(f"{text!r} is no version. Give NAME/VERSION, as `tinyops bank list` shows them.")
    resolve_bank(services, ref)  # a damaged version must not become the current one
    services.banks.promote(ref.name, ref.version)
    return ref.name, ref.version
