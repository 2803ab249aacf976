"""From a reference to a bank: a folder, a built-in name, `name@alias`, `name/3`, or several joined by `+`."""

import re
from pathlib import Path
from typing import Any

from tinyops.bank.bank import Bank
from tinyops.bank.storage import MANIFEST, read_bank
from tinyops.errors import BankError
from tinyops.procedures.fit.reweight import reweighted
from tinyops.settings import load_settings
from tinyops.workflows.services import Services

BUILT_IN = {
    path.parent.name: path.parent for path in sorted(Path(__file__).parents[2].glob(f"builtin_banks/*/{MANIFEST}"))
}
BankLike = Bank | str | Path
_REGISTERED = re.compile(r"(\w[\w.-]*)(?:@([\w-]+)|/(\d+))?")


def load_bank(ref: BankLike, **settings: Any) -> Bank:
    """Return the bank that `ref` names, under the setting `weighting` if that is given."""
    services = Services(load_settings(**settings))
    return reweighted(resolve_bank(services, ref)[0], services.settings.weighting)


def resolve_bank(services: Services, ref: BankLike) -> tuple[Bank, str]:
    """The bank, and a reference to it that no later promotion changes."""
    if isinstance(ref, Bank):
        return ref, "a bank given in Python"
    ref, folder = str(ref), Path(ref).expanduser()
    if (folder / MANIFEST).is_file():
        return read_bank(folder), str(folder.absolute())
    if ref in BUILT_IN:
        return read_bank(BUILT_IN[ref]), ref
    if "+" in ref and not folder.exists():
        from tinyops.bank.combine import combine_banks

        banks, refs = zip(*(resolve_bank(services, part) for part in ref.split("+")), strict=True)
        return combine_banks(banks), "+".join(refs)
    if match := _REGISTERED.fullmatch(ref):
        from tinyops.tracking.banks import CURRENT, BankRegistry

        registry = BankRegistry(services.store)
        version = registry.find(match[1], match[2] or match[3] or CURRENT)
        return registry.download(version), f"{version.name}/{version.version}"
    raise BankError(
        f"There is no bank {ref!r}. Give a folder that holds {MANIFEST}, NAME@ALIAS or NAME/VERSION in MLflow, "
        f"or one of: {', '.join(BUILT_IN)}."
    )


def as_pinned(ref: BankLike, pinned_ref: str) -> BankLike:
    """`ref` with each alias replaced by the version of that bank which a run began with."""
    if isinstance(ref, Bank):
        return ref
    versions = {match[1]: match[0] for match in map(_REGISTERED.fullmatch, pinned_ref.split("+")) if match and match[3]}
    parts = [(part, _REGISTERED.fullmatch(part)) for part in str(ref).split("+")]
    return "+".join(versions.get(match[1], part) if match and not match[3] else part for part, match in parts)


def register_bank(services: Services, bank: Bank, name: str) -> int:
    """Add the bank to MLflow as a version of `name`, and make that the current one."""
    from tinyops.tracking.banks import BankRegistry

    registry = BankRegistry(services.store)
    version = registry.publish(bank, name)
    registry.promote(name, version)
    return version


def promote_bank(services: Services, ref: str) -> tuple[str, int]:
    from tinyops.tracking.banks import BankRegistry

    if not (match := _REGISTERED.fullmatch(ref)) or not match[3]:
        raise BankError(f"{ref!r} is no version. Give NAME/VERSION, as `tinyops bank list` shows them.")
    registry = BankRegistry(services.store)
    registry.download(registry.find(match[1], match[3]))  # a damaged version must not become the current one
    registry.promote(match[1], int(match[3]))
    return match[1], int(match[3])
