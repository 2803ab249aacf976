"""The item report says which of a bank's items are fit to judge a model by."""

import json
from typing import Any

from tinyops.bank.bank import Bank
from tinyops.errors import BankError
from tinyops.stats.item_analysis import STATISTICS

ITEM_FLAGS = {
    "inverted": "Strong models miss it more than weak ones. Check its answer key.",
    "duplicate": "It has the same text as an earlier item.",
    "none_solve": "No reference model solved it.",
    "all_solve": "Every reference model solved it.",
}
INVERTED_Z = -2.33
"""An item that is unrelated to ability falls below this once in a hundred."""


def item_report(bank: Bank) -> list[dict[str, Any]]:
    """Return a row for each item with reference answers, with its `STATISTICS` and the `ITEM_FLAGS` that it raises."""
    if not bank.staged:
        raise BankError("The bank has no reference models, so nothing is known of its items. Run `tinyops bank fit`.")
    rows: list[dict[str, Any]] = []
    first_with_text: dict[str, str] = {}
    for scenario in bank.staged:
        columns = [bank.parameters[f"{scenario}/items/{name}"].astype(float).round(4).tolist() for name in STATISTICS]
        for column, *values in zip(bank.columns[scenario], *columns, strict=True):
            item, found = bank.items[column], dict(zip(STATISTICS, values, strict=True))
            text = [item.fields["question"], item.fields.get("choices")] if "question" in item.fields else item.fields
            first = first_with_text.setdefault(json.dumps(text, sort_keys=True), item.item_id)
            twin = first if item.fields and first != item.item_id else None
            raised = {
                "inverted": found["discrimination"] * (found["answers"] - 1) ** 0.5 < INVERTED_Z,
                "duplicate": twin,
                "none_solve": found["solved"] == 0,
                "all_solve": found["solved"] == 1,
            }
            names = {"item_id": item.item_id, "scenario": scenario, "subscenario": item.subscenario}
            flags = [flag for flag in ITEM_FLAGS if raised[flag]]
            rows.append(names | found | {"answers": int(found["answers"]), "flags": flags, "duplicate_of": twin})
    return rows
