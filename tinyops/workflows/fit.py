"""A bank is fitted from files or from evaluations in MLflow, and kept in a folder or the registry."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from tinyops.bank.bank import Bank, read_bank
from tinyops.errors import BankError, InputError
from tinyops.procedures.fit.fit_bank import fit_bank
from tinyops.progress import log, task
from tinyops.workflows.banks.full_results import SCHEMES, response_sources
from tinyops.workflows.banks.prepare import BankOptions, through_chat
from tinyops.workflows.banks.resolve import register_bank
from tinyops.workflows.harness.logs import warn_of_other_protocols
from tinyops.workflows.services import Services


def fit_and_keep(
    services: Services,
    responses: Sequence[str],
    choice: BankOptions,
    out: Path | None,
    name: str | None,
    private: bool,
    **options: Any,
) -> tuple[Bank, list[str]]:
    """Fit a bank with the `options` of `fit_bank`, store it, and return it with the references that load it."""
    if not out and not name:
        raise InputError("Say where the bank goes: --out FOLDER, --name NAME for MLflow, or both.")
    if name:
        services.banks.check_name(name)
    if choice.task:
        choice = replace(choice, task=replace(choice.task, metrics=tuple(options.get("metric") or ())))
    if not (choice.has_items or choice.bank) and any(ref.startswith(SCHEMES) for ref in responses):
        raise InputError("Give the --bank, --task, or --items and --protocol that the evaluations were made with.")
    prepared = cache(partial(choice.open, services))
    sources = response_sources(services, responses, prepared)
    with task("Fitting"):
        earlier = prepared().bank if choice.bank else None
        makings: dict[str, Any] = (
            {"items": earlier.items, "protocol": earlier.protocols} if earlier else choice.makings()
        )
        if choice.task:  # logs are read by the metrics that the tasks are scored by
            options["metric"] = list(dict.fromkeys(one.task.metric for one in makings["protocol"].values()))
        bank = fit_bank(sources, weighting=services.settings.weighting, **makings | options)
    if choice.chat:
        bank = replace(bank, protocols=through_chat(bank.protocols))
    warn_of_other_protocols(bank, sources)
    if not private and (private := _replaces_private(services, out, name)):
        log.info("The bank stays private, as its earlier version is.")
    if private or (earlier and earlier.private):
        bank = replace(bank, about={**bank.about, "private": True})
    refs = []
    if out:
        bank.save(out)
        refs.append(str(out))
    if name:
        refs.append(f"{name}/{register_bank(services, bank, name)}")
    return bank, refs


def _replaces_private(services: Services, out: Path | None, name: str | None) -> bool:
    with suppress(BankError):  # there is none yet
        if out and read_bank(out).private:
            return True
    with suppress(BankError):
        return bool(name and services.banks.download(services.banks.find(name)).private)
    return False
