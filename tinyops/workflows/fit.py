"""Fitting a bank from files or from evaluations in MLflow, and keeping it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tinyops.bank.bank import Bank
from tinyops.errors import InputError
from tinyops.procedures.fit import fit_bank
from tinyops.progress import task
from tinyops.workflows.banks import register_bank
from tinyops.workflows.services import Services


def fit_and_keep(
    services: Services, responses: Sequence[str], out: Path | None, name: str | None, private: bool, **options: Any
) -> tuple[Bank, list[str]]:
    """`options` are those of `fit_bank`. Also returns the references by which the bank can be loaded."""
    if not out and not name:
        raise InputError("Say where the bank goes: --out FOLDER, --name NAME for MLflow, or both.")
    if name:
        from tinyops.tracking.banks import BankRegistry

        BankRegistry(services.store).check_name(name)
    with task("Fitting"):
        bank = fit_bank(list(responses), **options)
    if private:
        bank = replace(bank, about={**bank.about, "private": True})
    refs = []
    if out:
        bank.save(out)
        refs.append(str(out))
    if name:
        refs.append(f"{name}/{register_bank(services, bank, name)}")
    return bank, refs
