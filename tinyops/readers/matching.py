"""Answers are matched to items by id or by text, and never by position."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tinyops.readers.cells import canonical_name, fold_case
from tinyops.readers.identity import question_text, text_hash
from tinyops.records import Item

_ID_FIELDS = ("id", "source_id", "question_id")


@dataclass(frozen=True, slots=True)
class Document:
    """A document is an item as another tool logged it. Two are equal if they are the same entry of one data set."""

    position: str
    item_id: str | None
    source_id: str | None
    text_hash: str | None
    question: str
    subject: str

    @classmethod
    def of(cls, position: object, fields: dict[str, Any]) -> Document:
        # Tools number their documents, so only an id with more than digits in it can be trusted to be one.
        ids = (value for name in _ID_FIELDS if isinstance(value := fields.get(name), str) and not value.isdigit())
        return cls(
            str(position),
            str(fields["item_id"]) if "item_id" in fields else None,
            next(ids, None),
            text_hash(fields),
            question_text(fields),
            str(fields.get("subject") or fields.get("category") or ""),
        )


class Matcher:
    """A matcher finds the item id for a column's name or a logged document.

    Without items, it derives an id from what identifies the document, in the same way for every model.
    """

    def __init__(self, items: Sequence[Item] | None) -> None:
        self.items = None if items is None else {item.item_id: item for item in items}
        self._first_spellings: dict[str, str] = {}

    def by_id(self, name: str) -> str | None:
        """Return the item of that id, or the only one that differs in letter case and spacing, or that R renames so."""
        if self.items is None:
            return self._first_spellings.setdefault(canonical_name(name), name)
        if name in self.items:
            return name
        alike = self._by_spelling.get(_spelling(name)) or self._by_name_in_r.get(name, [])
        return alike[0] if len(alike) == 1 else None

    def match(self, task: str, documents: Iterable[Document]) -> dict[Document, str]:
        """Return the item id of each document that has one. Documents of equal text go to that text's items in turn."""
        matched: dict[Document, str] = {}
        taken: set[str] = set()
        for document in sorted(dict.fromkeys(documents), key=lambda one: (len(one.position), one.position)):
            derived_id = _derived_id(task, document, taken)
            if item_id := self._by_any_id(document, derived_id) or self._by_text(task, document, taken):
                matched[document] = item_id
                taken.add(item_id)
        return matched

    def _by_any_id(self, document: Document, derived_id: str | None) -> str | None:
        if self.items is None:
            return derived_id
        for name in (document.item_id, document.source_id, derived_id):
            item = self.items.get(name or "") or self._by_source_id.get(name or "")
            if item and _agrees(item, document):
                return item.item_id
        return None

    def _by_text(self, task: str, document: Document, taken: set[str]) -> str | None:
        if not document.text_hash or self.items is None:
            return None
        question, _, choices = document.text_hash.partition("-")
        alike = self._by_question.get(question, [])
        alike = [one for one in alike if one[1] == choices] or [one for one in alike if not (one[1] and choices)]
        if alike[1:]:
            topic = fold_case(task + document.subject)
            alike = [one for one in alike if fold_case(one[0].subscenario) in topic] or alike
        if len({one[1] for one in alike}) > 1:  # the question alone does not tell which
            return None
        return next((item.item_id for item, _ in alike if item.item_id not in taken), None)

    @cached_property
    def _by_question(self) -> dict[str, list[tuple[Item, str]]]:
        hashes = ((item, (text_hash(item.fields) or "").partition("-")) for item in (self.items or {}).values())
        return _grouped((question, (item, choices)) for item, (question, _, choices) in hashes)

    @cached_property
    def _by_source_id(self) -> dict[str, Item]:
        items = (self.items or {}).values()
        return {str(item.fields["source_id"]): item for item in items if item.fields.get("source_id")}

    @cached_property
    def _by_spelling(self) -> dict[str, list[str]]:
        return _grouped((_spelling(item_id), item_id) for item_id in self.items or ())

    @cached_property
    def _by_name_in_r(self) -> dict[str, list[str]]:
        return _grouped((_name_in_r(item_id), item_id) for item_id in self.items or ())


def _grouped[T](pairs: Iterable[tuple[str, T]]) -> dict[str, list[T]]:
    groups: dict[str, list[T]] = {}
    for key, value in pairs:
        groups.setdefault(key, []).append(value)
    return groups


def _name_in_r(name: str) -> str:
    """Return a header as R's `read.csv` renames it: `7` becomes `X7`, and `arc/7` becomes `arc.7`."""
    return ("" if re.match(r"[^\W\d_]|\.(?!\d)", name) else "X") + re.sub(r"[^\w.]", ".", name)


def _agrees(item: Item, document: Document) -> bool:
    """Return whether the two texts do not conflict. A translation keeps its original's id, but is another item."""
    own = text_hash(item.fields)
    if not own or not document.text_hash:
        return True
    (question, _, choices), (logged, _, logged_choices) = own.partition("-"), document.text_hash.partition("-")
    if choices and logged_choices and choices != logged_choices:
        return False
    return question == logged or (question_text(item.fields) or "\0") in document.question  # inside a whole prompt


def _derived_id(task: str, document: Document, taken: set[str]) -> str | None:
    if document.item_id is not None:
        return document.item_id
    if not (mark := document.source_id or document.text_hash):
        return None
    name, copy = f"{task}/{mark}", 1
    while name in taken:
        copy += 1
        name = f"{task}/{mark}#{copy}"
    return name


def _spelling(name: str) -> str:
    return "_".join(canonical_name(name).casefold().replace("-", " ").split())
