"""A bank that was fitted from an lm-eval task holds no code, so the user gives the task again to ask it."""

import json
from collections.abc import Iterable

from tinyops.bank.bank import Bank
from tinyops.errors import BankError
from tinyops.records import Item
from tinyops.tasks.choice import TaskChoice
from tinyops.tasks.load import load_tasks


def with_tasks(bank: Bank, choice: TaskChoice, shots: int | None) -> Bank:
    """Load the tasks that the user has given, and return the bank under their protocols.

    The bank's metric, shots and kind of prompts hold unless others are given.
    """
    own = {name: protocol for name, protocol in bank.protocols.items() if protocol.task}
    if not choice:  # this process may have loaded them, as for `tinyops.new_bank`
        return bank.under({name: one.task.loaded().with_shots(one, shots) for name, one in own.items() if one.task})
    items, protocols = load_tasks(choice, shots, own)
    for name in protocols:
        if name not in own:
            raise BankError(f"The bank was not fitted from the task {name!r}. Leave out --bank, or that --task.")
        if _content(items, name) != _content(bank.items, name):
            raise BankError(
                f"The task {name!r} now has other documents than the bank. Restore its data, or fit the bank again."
            )
    return bank.under(protocols)


def check_has_no_task(bank: Bank) -> None:
    """Refuse to export a bank that was fitted from a task."""
    if name := next((name for name, protocol in bank.protocols.items() if protocol.task), None):
        raise BankError(f"{name!r} is an lm-eval task already. Run it there, and give its log to `tinyops estimate`.")


def _content(items: Iterable[Item], scenario: str) -> str:
    return json.dumps([(item.item_id, item.fields) for item in items if item.scenario == scenario], sort_keys=True)
