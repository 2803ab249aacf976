"""A logged result names the bank behind it, so that results of different banks are never mixed."""

import hashlib
from typing import Any

from pydantic import model_validator

from tinyops.bank.ref import BankRef
from tinyops.config import Frozen
from tinyops.records import Weighting


class BankIdentity(Frozen):
    """All that decides which items are asked, how they are graded, and how they count."""

    ref: BankRef
    digest: str
    protocols: str
    """The name and digest of each protocol, joined by commas."""
    weighting: Weighting | None = None
    """The one that the user asked for, if any."""
    extractors: int = 1
    """The version of the answer extractors. It is stored only for banks that use them, and release 0.1 stored none."""
    anchors: int | None = None
    """The number that the user asked for in place of a bank's own, if any."""

    @model_validator(mode="before")
    @classmethod
    def _with_first_edition(cls, given: Any) -> Any:
        if isinstance(given, dict) and "weighting" not in given and isinstance(given.get("ref"), str):
            return given | {"ref": BankRef.parse(given["ref"]).in_first_release}
        return given

    @property
    def uses_extractors(self) -> bool:
        return "extractors" in self.model_fields_set

    @property
    def is_of_first_release(self) -> bool:
        """Whether release 0.1 stored it. That one wrote no `weighting`, where later ones write at least a null."""
        return "weighting" not in self.model_fields_set

    @property
    def lasting_weighting(self) -> Weighting | None:
        """The weighting that a series goes on with. Release 0.1 weighted bare items by subscenario."""
        return "subscenario" if self.is_of_first_release and self.ref.kind == "items" else self.weighting

    def grades_like(self, other: BankIdentity) -> bool:
        """Return whether the two have the same items, protocols and extractors."""
        return (self.digest, self.extractors) == (other.digest, other.extractors)

    def has_protocols_of(self, other: BankIdentity) -> bool:
        """Return whether this bank, perhaps a combined one, has all of the other's protocols."""
        return set(self.protocols.split(", ")) >= set(other.protocols.split(", "))

    def series_beside(self, source: str) -> str:
        """Return the default name of a series that holds the answers of the series `source` under this bank."""
        mark = self.digest
        if self.uses_extractors:  # the bank's own name may be taken by a series that other extractors graded
            mark = hashlib.sha256(f"{mark} {self.extractors}".encode()).hexdigest()
        return f"{source[:54]}-{mark[:6]}"

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON form, in which what was never set stays absent."""
        return self.model_dump(mode="json", exclude_unset=True)
