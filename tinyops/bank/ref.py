"""A bank's reference says where the bank comes from. This module alone knows how one is written as text."""

import os
import re
from pathlib import Path
from typing import Any, Literal

from pydantic import model_serializer, model_validator

from tinyops.config import Frozen

MANIFEST = "bank.json"
"""The file that makes a folder a bank."""
BUILT_IN = {
    path.parent.name: path.parent for path in sorted(Path(__file__).parents[1].glob(f"builtin_banks/*/{MANIFEST}"))
}
FIRST_EDITION = "-0.1"
"""This ends the name under which a built-in bank of release 0.1 is kept, once it has been replaced."""
_REGISTERED = re.compile(r"(\w[\w.-]*)(?:@([\w-]+)|/([1-9]\d*))?")
_ITEMS_IN_FILE, _ITEMS_IN_PYTHON, _BANK_IN_PYTHON = "items in ", "items given in Python", "a bank given in Python"
LONGEST_STORED = 2000


class BankRef(Frozen):
    """A folder, a built-in name, `name@alias`, `name/3`, several of those joined by `+`, or what has no address.

    It is stored, printed and typed as one string, which `BankRef.parse` reads.
    """

    kind: Literal["folder", "built-in", "registered", "combined", "items", "object"]
    """`items` have no bank yet, and an `object` is a bank that was given in Python. Neither can be loaded again."""
    name: str = ""
    version: int | None = None
    alias: str | None = None
    parts: tuple[BankRef, ...] = ()

    @classmethod
    def parse(cls, text: str | Path) -> BankRef:
        """Read a reference. A bank's folder comes before any other meaning of the same text."""
        text, path = str(text), Path(os.path.expanduser(text))  # noqa: PTH111, which raises for an unknown user
        if (path / MANIFEST).is_file():
            return cls(kind="folder", name=text)
        if text in BUILT_IN:
            return cls(kind="built-in", name=text)
        if text.startswith(_ITEMS_IN_FILE) or text in (_ITEMS_IN_PYTHON, _BANK_IN_PYTHON):
            return cls(kind="object" if text == _BANK_IN_PYTHON else "items", name=text)
        if "+" in text and not path.exists():
            return cls(kind="combined", parts=tuple(map(cls.parse, text.split("+"))))
        return cls.in_registry(text) or cls(kind="folder", name=text)

    @classmethod
    def in_registry(cls, text: str) -> BankRef | None:
        """Read `name`, `name@alias` or `name/3`, whatever folders there are."""
        match = _REGISTERED.fullmatch(text)
        return cls(kind="registered", name=match[1], alias=match[2], version=match[3]) if match else None

    @classmethod
    def of_items(cls, source: object) -> BankRef:
        """Return the reference of bare items, from a file or a table."""
        return cls(
            kind="items", name=f"{_ITEMS_IN_FILE}{source}" if isinstance(source, str | Path) else _ITEMS_IN_PYTHON
        )

    @classmethod
    def of_object(cls) -> BankRef:
        """Return the reference of a bank that was given in Python."""
        return cls(kind="object", name=_BANK_IN_PYTHON)

    @property
    def banks(self) -> tuple[BankRef, ...]:
        """The parts of a combined bank, or else this one alone."""
        return self.parts or (self,)

    def is_part_of(self, text: str) -> bool:
        """Return whether the stored reference `text` is this one, alone or combined with others."""
        return f"+{self}+" in f"+{text}+"

    def pinned_to(self, pinned: BankRef) -> BankRef:
        """Return this reference with each alias or built-in name replaced by the version that `pinned` has of it."""
        if self.parts:
            return BankRef(kind="combined", parts=tuple(part.pinned_to(pinned) for part in self.parts))
        same = (one for one in pinned.banks if one.version and not self.version and one.name == self.name)
        return first if (first := self.in_first_release) in pinned.banks else next(same, self)

    @property
    def in_first_release(self) -> BankRef:
        """The bank that this reference meant in release 0.1."""
        if self.parts:
            return BankRef(kind="combined", parts=tuple(part.in_first_release for part in self.parts))
        is_replaced = self.kind == "built-in" and self.name + FIRST_EDITION in BUILT_IN
        return BankRef(kind="built-in", name=self.name + FIRST_EDITION) if is_replaced else self

    def __str__(self) -> str:
        suffix = f"@{self.alias}" if self.alias else "" if self.version is None else f"/{self.version}"
        return "+".join(map(str, self.parts)) or self.name + suffix

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, given: Any) -> Any:
        return dict(cls.parse(given)) if isinstance(given, str) else given

    @model_serializer
    def as_text(self) -> str:
        """Return the text that is stored, which is cut to fit into MLflow's tags."""
        return str(self)[:LONGEST_STORED]
