"""A bank's line of versions in MLflow, which a refit adds to."""

import re
import socket
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from tinyops.bank.bank import Bank
from tinyops.errors import BankError, ClusterError
from tinyops.privacy import without_logins
from tinyops.procedures.refit import refit_bank
from tinyops.progress import log
from tinyops.settings import SUBMITTER_VARIABLE
from tinyops.tracking.banks import CURRENT, DIGEST_TAG, BankRegistry
from tinyops.workflows.banks import resolve_bank
from tinyops.workflows.services import Services


@dataclass(frozen=True)
class Version:
    bank: Bank
    number: int


class Lineage:
    """A folder or built-in bank goes by its own name, unless an unrelated bank in MLflow has that."""

    def __init__(self, services: Services, ref: str, name: str | None = None) -> None:
        self._services, self.registry = services, BankRegistry(services.store)
        self.bank, self.ref = resolve_bank(services, ref)
        if "combines" in self.bank.about:
            raise BankError(f"{ref} is several banks, and each has its own versions. Refit them one at a time.")
        path = Path(self.ref)
        self.is_registered = len(path.parts) == 2 and not path.is_absolute()
        own = re.sub(r"[^\w.-]+", "-", path.name if path.is_absolute() else path.parts[0]).strip(".-") or "bank"
        digests = {version.tags.get(DIGEST_TAG) for version in self.registry.versions(own)}
        self.name = name or (own if not digests or self.bank.digest in digests else f"{own}-{self.bank.digest}")
        self.registry.check_name(self.name)

    def successor(self) -> str | None:
        """The current version, if that is another than this one."""
        if not self.registry.versions(self.name):
            return None
        current = [one for one in self.registry.describe(self.name) if CURRENT in one["aliases"]]
        return next((one["ref"] for one in current if one["digest"] != self.bank.digest), None)

    def add(self, version: Bank) -> Version:
        """The parent is registered too, so that there is a way back."""
        self.registry.publish(self.bank, self.name)
        return Version(version, self.registry.publish(version, self.name))

    def fit_here(self, responses: pd.DataFrame) -> Version:
        return self.add(refit_bank(self.bank, responses))

    def fit_on_ray(self, responses: pd.DataFrame) -> Version:
        """As a job. Without a Jobs API, or where a job cannot use MLflow, as a task."""
        from tinyops.cluster.apart import jobs_address, run_as_task
        from tinyops.cluster.runtime import connect

        connect(self._services.settings)
        if (address := jobs_address(self._services.settings)) and self._fitted_by_job(address, responses):
            children = [one for one in self.registry.describe(self.name) if one.get("parent") == self.bank.digest]
            bank, ref = resolve_bank(self._services, children[-1]["ref"])
            return Version(bank, int(ref.rpartition("/")[2]))
        return self.add(run_as_task(refit_bank, self.bank, responses))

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
