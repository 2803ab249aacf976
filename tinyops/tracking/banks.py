"""Banks are kept as numbered versions in MLflow's model registry."""

import re
import tempfile
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from mlflow.entities.model_registry import ModelVersion, RegisteredModel
from mlflow.exceptions import MlflowException

from tinyops.bank.bank import Bank, read_bank
from tinyops.errors import BankError, InputError
from tinyops.tracking.mlflow_internals import UNITY_CATALOG, says
from tinyops.tracking.store import Store, all_pages, retry_on_conflict, status_of

CURRENT = "current"
EXPERIMENT = "tinyops-banks"
DIGEST_TAG = "tinyops.digest"
_KIND_TAG = "tinyops.kind"
_BANKS = f"tags.`{_KIND_TAG}` = 'bank'"


class BankRegistry:
    """The banks in one registry. The alias `current` marks the version of each that new runs use."""

    def __init__(self, store: Store) -> None:
        self._store, self._client = store, store.client

    @cached_property
    def takes_banks(self) -> bool:
        """Whether the registry can hold banks. Unity Catalog cannot, and shows it by refusing to search by tag."""
        with self._store.calling("list the banks"):
            try:
                self._client.search_registered_models(_BANKS, max_results=1)
            except MlflowException as error:
                if status_of(error) != 400 and not says(error, UNITY_CATALOG):
                    raise
                return False
        return True

    def check_takes_banks(self, problem: str) -> None:
        """Raise an error that starts with `problem`, and gives the remedies, unless the registry can hold banks."""
        if not self.takes_banks:
            raise BankError(
                f"{problem}: the registry of {self._store.name} holds only models with a signature, as Unity Catalog "
                "does. Keep the bank in a folder (`bank fit --out`, or `tinyops.load_bank(NAME).save(FOLDER)`), or "
                "use the workspace registry with MLFLOW_REGISTRY_URI=databricks."
            )

    def check_name(self, name: str) -> None:
        """Refuse a name that a bank cannot have, or that a model has."""
        self.check_takes_banks(f"Cannot register the bank {name}")
        if not re.fullmatch(r"\w[\w.-]*", name):
            raise InputError(f"A bank cannot be named {name!r}. Use letters, digits, '_', '-' and '.'.")
        self._registered(name)

    def holds(self, name: str) -> bool:
        """Return whether a bank of this name is registered."""
        with suppress(BankError):  # a model has the name
            return self.takes_banks and self._registered(name) is not None
        return False

    def publish(self, bank: Bank, name: str) -> int:
        """Return the number of the version with this content, which is added if there is none."""
        self.check_name(name)
        with self._store.calling(f"register the bank {name}"):
            try:
                self._client.create_registered_model(name, tags={_KIND_TAG: "bank"})
            except MlflowException:
                if not self._registered(name):
                    raise
            for version in self.versions(name):
                if version.tags.get(DIGEST_TAG) == bank.digest:
                    return int(version.version)
            # The files are whole before the version exists, so a writer that is killed leaves no broken one.
            run_id = self._store.new_run(f"{name} {bank.digest}", experiment=EXPERIMENT)
            with tempfile.TemporaryDirectory() as scratch:
                bank.save(folder := Path(scratch, "bank"))
                self._client.log_artifacts(run_id, str(folder), "bank")
            source = f"{self._client.get_run(run_id).info.artifact_uri}/bank"
            facts = {"parent": bank.about.get("parent") or self._current_digest(name)} | _facts(bank)
            tags = {DIGEST_TAG: bank.digest} | {f"tinyops.{fact}": str(value) for fact, value in facts.items()}
            return int(retry_on_conflict(lambda: self._client.create_model_version(name, source, run_id, tags)).version)

    def describe(self, name: str | None = None) -> list[dict[str, Any]]:
        """Describe every version of one bank, or of all, from its tags alone."""
        self.check_takes_banks("There are no banks to list")
        with self._store.calling("list the banks"):
            banks = list(all_pages(self._client.search_registered_models, _BANKS))
        listed = [self._existing(name)] if name else banks
        return [_described(bank, version) for bank in listed for version in self.versions(bank.name)]

    def promote(self, name: str, version: int) -> None:
        """Make a version the current one."""
        self.find(name, version)
        with self._store.calling(f"move {name}@{CURRENT}"):
            retry_on_conflict(lambda: self._client.set_registered_model_alias(name, CURRENT, str(version)))

    def versions(self, name: str) -> list[ModelVersion]:
        """Return a bank's versions, oldest first."""
        with self._store.calling(f"list the versions of {name}"):
            versions = all_pages(self._client.search_model_versions, f"name = '{name}'")
            return sorted(versions, key=lambda one: int(one.version))

    def find(self, name: str, version_or_alias: int | str | None = None) -> ModelVersion:
        """Return a bank's version, by default the current one."""
        registered, version_or_alias = (
            self._existing(name),
            CURRENT if version_or_alias is None else str(version_or_alias),
        )
        number = str(registered.aliases.get(version_or_alias, version_or_alias))
        versions = {str(version.version): version for version in self.versions(name)}
        if number not in versions:
            known = ", ".join([*versions, *registered.aliases])
            raise BankError(f"The bank {name} has no version or alias {version_or_alias!r}. It has: {known}.")
        return versions[number]

    def download(self, version: ModelVersion) -> Bank:
        """Download a version, and check that it is the bank that was registered."""
        with tempfile.TemporaryDirectory() as scratch, self._store.calling(f"download the bank {version.name}"):
            bank = read_bank(self._client.download_artifacts(version.run_id, "bank", scratch))
        if bank.digest != version.tags.get(DIGEST_TAG):
            raise BankError(f"The files of {version.name}/{version.version} were replaced. Use another version.")
        return bank

    def _current_digest(self, name: str) -> str:
        return str(self.find(name).tags[DIGEST_TAG]) if CURRENT in self._existing(name).aliases else ""

    def _existing(self, name: str) -> RegisteredModel:
        self.check_takes_banks(f"There is no folder or built-in bank {name!r}, and none in MLflow")
        if registered := self._registered(name):
            return registered
        raise BankError(
            f"There is no bank {name!r}: no such folder, none built in, and none in MLflow at {self._store.name}. "
            "Check the name, or fit one with `tinyops bank fit`."
        )

    def _registered(self, name: str) -> RegisteredModel | None:
        with self._store.calling(f"look up {name}"):
            try:
                registered = self._client.get_registered_model(name)
            except MlflowException as error:
                if status_of(error) == 404:
                    return None
                raise
        if registered.tags.get(_KIND_TAG) != "bank":
            raise BankError(f"{name} is a model in MLflow's registry, not a bank. Use another name.")
        return registered


def errors_in_points(bank: Bank) -> dict[str, float]:
    """Return each scenario's error on held-out families of models, at the bank's own number of anchors."""
    return {scenario: round(100 * check.error, 2) for scenario, fit in bank.fits.items() if (check := fit.check())}


def _described(bank: RegisteredModel, version: ModelVersion) -> dict[str, Any]:
    aliases = sorted(alias for alias, number in bank.aliases.items() if str(number) == str(version.version))
    created = datetime.fromtimestamp(version.creation_timestamp / 1000, UTC).isoformat(timespec="seconds")
    facts = {tag.removeprefix("tinyops."): text for tag, text in version.tags.items() if tag.startswith("tinyops.")}
    return {"ref": f"{bank.name}/{version.version}", "aliases": aliases, "created": created, **facts}


def _facts(bank: Bank) -> dict[str, Any]:
    errors = ", ".join(f"{scenario} {error}" for scenario, error in errors_in_points(bank).items())
    return {"models": len(bank.models), "method": bank.method, "anchors": bank.anchors, "error": errors[:4000]}
