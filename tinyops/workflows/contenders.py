"""What a user names for a comparison, runs among it, is turned into checkpoints and a bank."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tinyops.errors import BankError, CheckpointError, InputError
from tinyops.records import Origin
from tinyops.tracking.run_log import IN_TRAINING
from tinyops.workflows.banks.prepare import BankOptions, PreparedBank
from tinyops.workflows.saves import is_unchanged
from tinyops.workflows.services import Services

_RUN = re.compile(r"runs:/(?P<id>[^/@]+)(?:@(?P<step>[^/]*))?/?")
"""A run, or one of its steps. With a path after the id it is an artifact instead."""


@dataclass(frozen=True)
class Contender:
    """One of the checkpoints to compare."""

    name: str
    """What the result calls it."""
    ref: str
    run_id: str | None = None
    step: int | None = None
    fingerprint: str | None = None
    """That of the weights which the run scored at this step."""

    def check(self, origin: Origin) -> None:
        """Refuse weights other than those that the run scored."""
        if self.fingerprint not in (None, origin.fingerprint):
            raise CheckpointError(f"{self.ref} now holds other weights than the run scored.")


def find_contenders(services: Services, given: Sequence[str | Path]) -> list[Contender]:
    """Return the checkpoints that are named. A run stands for its last one, and a run alone for all of them."""
    found: list[Contender] = []
    for text in map(str, given):
        run = _RUN.fullmatch(text)
        found += _of_run(services, run["id"], run["step"], len(given) == 1) if run else [Contender(text, text)]
    counts = Counter(one.name for one in found)  # runs may share a name
    found = [
        replace(one, name=f"runs:/{one.run_id}@{one.step}") if one.run_id and counts[one.name] > 1 else one
        for one in found
    ]
    if twice := [name for name, count in Counter(one.name for one in found).items() if count > 1]:
        raise InputError(f"{twice[0]} is named twice. Give different checkpoints.")
    return found


def _of_run(services: Services, run_id: str, step: str | None, alone: bool) -> list[Contender]:
    run_log = services.run_log(run_id)
    if not (claims := run_log.current_claims()):
        raise InputError(
            f"The run {run_id} has no scored checkpoints in the series {run_log.series!r}. "
            "Check --series, or name the checkpoints' folders."
        )
    saves = run_log.saves()
    if not (claims := {at: claim for at, claim in claims.items() if claim.stamp != IN_TRAINING or at in saves}):
        raise InputError(f"The run {run_id} was scored in the trainer, and knows of no checkpoint. Name their folders.")
    if step is None:
        steps = list(claims) if alone else [max(claims)]
    elif step.isdecimal() and int(step) in claims:
        steps = [int(step)]
    else:
        raise InputError(
            f"The run {run_id} has no scored checkpoint at step {step!r}. Choose from: {', '.join(map(str, claims))}."
        )
    prefix = "" if alone else f"{services.store.run(run_id).info.run_name or run_id} at "

    def contender(at: int) -> Contender:
        if save := saves.get(at):
            if not is_unchanged(save):
                raise CheckpointError(f"{save.path} no longer holds the files that the run scored at step {at}.")
            return Contender(f"{prefix}step {at}", save.path, run_id, at)
        origin = run_log.record(claims[at]).origin
        return Contender(f"{prefix}step {at}", origin.checkpoint, run_id, at, origin.fingerprint)

    return list(map(contender, steps))


def open_bank(services: Services, choice: BankOptions, contenders: Sequence[Contender]) -> PreparedBank:
    """Prepare the bank that the user chose, or else the one that the runs were scored with."""
    if choice.bank is not None or choice.has_items:
        return choice.open(services)
    run_ids = dict.fromkeys(one.run_id for one in contenders if one.run_id)
    if not (banks := [pinned for run_id in run_ids if (pinned := services.run_log(run_id).pinned_bank())]):
        return choice.open(services)
    if len({one.digest for one in banks}) > 1:
        named = " and ".join(dict.fromkeys(f"{one.ref} ({one.digest})" for one in banks))
        raise BankError(f"The runs were scored with different banks or protocols: {named}. Choose one with --bank.")
    pinned = banks[0]
    if pinned.ref.kind in ("items", "object"):
        raise BankError(
            f"The run was scored on {pinned.ref}. Give --task, or --items and --protocol, again, or give --bank."
        )
    as_pinned = replace(choice, bank=pinned.ref, weighting=pinned.lasting_weighting, earlier=pinned)
    prepared = as_pinned.open(services)
    if choice == BankOptions() and not services.settings.weighting and prepared.identity.digest != pinned.digest:
        raise BankError(
            f"The run was scored with {pinned.ref} under other options, or that bank has changed since. "
            "Give the run's options again, such as --shots or --chat, or choose a bank with --bank."
        )
    return prepared
