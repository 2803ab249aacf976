"""A bank's lineage is its line of versions, in MLflow or in its folder. A refit adds to it."""

import os
import re
import socket
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from tinyops.bank.bank import Bank
from tinyops.bank.ref import BankRef
from tinyops.errors import BankError, ClusterError
from tinyops.privacy import without_logins
from tinyops.procedures.drift.refit_bank import refit_bank
from tinyops.progress import log
from tinyops.settings import SUBMITTER_VARIABLE
from tinyops.tracking.banks import CURRENT, DIGEST_TAG, BankRegistry
from tinyops.workflows.banks.resolve import resolve_bank
from tinyops.workflows.services import Services

REFITS = "refits"


@dataclass(frozen=True)
class Version:
    """A version that a refit has added, with the reference by which it is loaded."""

    bank: Bank
    ref: str
    number: int | None = None
    """Its number in MLflow, if it is there."""


class _InRegistry:
    """Keeps a bank's next versions in MLflow, under one name."""

    def __init__(self, registry: BankRegistry, parent: Bank, name: str) -> None:
        registry.check_name(name)
        self._registry, self._parent, self._name = registry, parent, name

    def successor(self) -> str | None:
        if not self._registry.versions(self._name):
            return None
        current = [one for one in self._registry.describe(self._name) if CURRENT in one["aliases"]]
        return next((one["ref"] for one in current if one["digest"] != self._parent.digest), None)

    def add(self, bank: Bank) -> Version:
        self._registry.publish(self._parent, self._name)  # so that there is a way back
        number = self._registry.publish(bank, self._name)
        return Version(bank, f"{self._name}/{number}", number)

    def promote(self, version: Version) -> None:
        assert version.number
        self._registry.promote(self._name, version.number)


class _InFolder:
    """Keeps a bank's next versions inside its own folder, as `refits/<digest>`.

    The file `refits/<digest>.next` names the version that has taken that one's place.
    """

    def __init__(self, folder: Path, parent: Bank) -> None:
        is_refit = folder.parts[-2:] == (REFITS, parent.digest)
        self._refits, self._parent = folder.parent if is_refit else folder / REFITS, parent

    def successor(self) -> str | None:
        digest = self._parent.digest
        while (note := self._refits / f"{digest}.next").is_file() and (following := note.read_text()):
            if not (self._refits / following).is_dir():
                break
            digest = following
        return None if digest == self._parent.digest else str(self._refits / digest)

    def add(self, bank: Bank) -> Version:
        remedy = "Run `tinyops bank refit` where the bank's folder can be written, or with --name to put it in MLflow."
        if os.getenv(SUBMITTER_VARIABLE) and self._refits.parent.parent.parent == Path.cwd():  # uploaded as ./N/NAME
            raise BankError(f"This job has only a copy of the bank, in which a refit would be lost. {remedy}")
        try:
            bank.save(folder := self._refits / bank.digest)
        except BankError as error:
            raise BankError(f"Cannot keep the refit in {self._refits}. {remedy}") from error
        return Version(bank, str(folder))

    def promote(self, version: Version) -> None:
        (self._refits / f"{self._parent.digest}.next").write_text(version.bank.digest)


class Lineage:
    """A bank, and the place where its next versions go.

    A folder or built-in bank goes into MLflow by its own name, unless an unrelated bank there has that. A private
    bank's folder does so only if `name` is given, since MLflow would get its text. Nor does a folder go into a
    registry that cannot hold banks.
    """

    def __init__(self, services: Services, ref: BankRef | str, name: str | None = None) -> None:
        self._services, self._registry = services, services.banks
        self.bank, self.ref = resolve_bank(services, ref)
        if "combines" in self.bank.about:
            raise BankError(f"{ref} is several banks, and each has its own versions. Refit them one at a time.")
        path = Path(self.ref.name)
        self.stays_in_folder = (
            self.ref.kind == "folder" and not name and (self.bank.private or not self._registry.takes_banks)
        )
        self._versions: _InFolder | _InRegistry
        if self.stays_in_folder:
            self.name, self._versions = self.ref.name, _InFolder(path, self.bank)
        else:
            self._registry.check_takes_banks(f"A refit of {ref} has nowhere to go")
            self.name = name or self._own_name(path)
            self._versions = _InRegistry(self._registry, self.bank, self.name)

    def successor(self) -> str | None:
        """Return the current version, if that is another than this one."""
        return self._versions.successor()

    def add(self, version: Bank) -> Version:
        """Store a new version, without making it the current one."""
        return self._versions.add(version)

    def promote(self, version: Version) -> None:
        """Make a version the current one."""
        self._versions.promote(version)

    def for_new_runs(self, current_ref: str) -> str:
        """Return what new runs should give as their bank."""
        return current_ref if self.stays_in_folder else f"{self.name}@{CURRENT}"

    def fit_here(self, responses: pd.DataFrame) -> Version:
        """Refit the bank in this process, and add the new version."""
        return self.add(refit_bank(self.bank, responses))

    def fit_on_ray(self, responses: pd.DataFrame) -> Version:
        """Fit as a job, or as a task where there is no Jobs API or a job cannot use MLflow."""
        from tinyops.cluster.runtime import connect, jobs_address
        from tinyops.cluster.tasks import run_as_task

        connect(self._services.settings)
        # A job's files stay with the cluster, so a private bank is not uploaded as one.
        address = None if self.bank.private or self.stays_in_folder else jobs_address(self._services.settings)
        if address and self._fitted_by_job(address, responses):
            children = [one for one in self._registry.describe(self.name) if one.get("parent") == self.bank.digest]
            bank, ref = resolve_bank(self._services, children[-1]["ref"])
            return Version(bank, str(ref), ref.version)
        return self.add(run_as_task(refit_bank, self.bank, responses))

    def _own_name(self, path: Path) -> str:
        own = re.sub(r"[^\w.-]+", "-", path.name).strip(".-") or "bank"
        digests = {version.tags.get(DIGEST_TAG) for version in self._registry.versions(own)}
        return own if not digests or self.bank.digest in digests else f"{own}-{self.bank.digest}"

    def _fitted_by_job(self, address: str, responses: pd.DataFrame) -> bool:
        from tinyops.cluster.jobs import Job

        uri = without_logins(self._services.store.uri)
        variables = {"TINYOPS_TRACKING_URI": uri, SUBMITTER_VARIABLE: socket.gethostname()}
        arguments = ["bank", "refit", "responses.parquet", "--bank=./parent", f"--name={self.name}", "--propose"]
        with tempfile.TemporaryDirectory() as scratch:
            self.bank.save(Path(scratch, "parent"))
            responses.to_parquet(Path(scratch, "responses.parquet"))
            try:
                job = Job(address, arguments, variables, Path(scratch))
            except ClusterError as error:
                log.warning("%s The refit runs as a task.", error)
                return False
        log.info("The refit of %s runs as job %s.", self.name, job.id)
        said = [""]
        if (status := job.follow(said.append)) > 1:
            raise ClusterError(f"The refit's job {job.id} ended with status {status}. Check its log.")
        if status:
            log.warning("The job %s failed, so the refit runs as a task. %s", job.id, said[-1])
        return not status
