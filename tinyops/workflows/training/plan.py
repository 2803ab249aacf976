"""Before a trainer's first step, its bank is checked and its run is found. The plan tells its companion of both."""

import base64
import pickle
import secrets
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import cloudpickle

from tinyops.bank.bank import Bank
from tinyops.errors import InputError, first_line
from tinyops.privacy import address_key
from tinyops.protocols.graders import GradeFunction, registered_graders
from tinyops.protocols.protocol import Protocol
from tinyops.workflows.banks.prepare import BankOptions, PreparedBank
from tinyops.workflows.services import Services

_FOLDER_TAG = "tinyops.training"


@dataclass(frozen=True)
class Watching:
    """The companion is to score the checkpoints that the trainer hands over."""

    folder: Path
    owner: str
    choice: BankOptions
    graders: dict[tuple[str, str], GradeFunction] = field(default_factory=dict)
    """Those that the training script has registered, by name and version."""


@dataclass(frozen=True)
class Plan:
    """A plan says what a trainer's companion is to do."""

    run_id: str | None
    """It is None if MLflow was down at the start. A watcher then makes the run."""
    work: Watching | Bank
    """With a bank, the trainer scores by itself, and the companion delivers the results."""

    def as_text(self) -> str:
        """Return the plan, with the code of its graders, for the companion alone to read."""
        try:
            return base64.b64encode(cloudpickle.dumps(self)).decode()
        except Exception as error:  # an object's own code pickles it
            raise InputError(
                f"A grader cannot be sent to the process that scores checkpoints: {first_line(error)}. "
                'Have it open its files and clients when it is called, or score with devices="trainer".'
            ) from error

    @staticmethod
    def from_text(text: str) -> Plan:
        """Read what `as_text` has written."""
        return pickle.loads(base64.b64decode(text))


def open_training(
    services: Services, choice: BankOptions, folder: Path, run_id: str | None, is_resumed: bool
) -> tuple[PreparedBank, str]:
    """Return the bank, with all of its prompts tried, and the run. A resumed training keeps the run made for it."""
    store, key = services.store, address_key(str(folder))
    if is_resumed and not run_id:
        earlier = store.search_runs([store.experiment_id()], f"tags.`{_FOLDER_TAG}` = '{key}'")
        run_id = earlier[0].info.run_id if earlier else None
    prepared = checked(choice.open(services, services.run_log(run_id) if run_id else None))
    return prepared, run_id or store.new_run(folder.name, {_FOLDER_TAG: key})


def checked(prepared: PreparedBank) -> PreparedBank:
    """Return the bank once each of its items has made a prompt, since any may be asked at some later step."""
    for item in prepared.bank.items:
        prepared.prompt_for(item.item_id)
    return prepared


def graders_of(protocols: Iterable[Protocol] | None) -> dict[tuple[str, str], GradeFunction]:
    """Return the registered graders that the protocols use, or all of them if the protocols are not known yet."""
    used = {grader.name for one in protocols or () if (grader := getattr(one.scoring, "grader", None))}
    return {key: function for key, function in registered_graders().items() if protocols is None or key[0] in used}


def owner_for(series: str, run_id: str | None) -> str:
    """Return the name under which checkpoints are held, by which a resumed run finds what still waits for it."""
    return f"{series}-{run_id or secrets.token_hex(8)}"
