"""A gate leaves a run for every attempt and its verdict on the model version, and may move an alias."""

import contextlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import xxhash
from mlflow.entities import RunTag, ViewType
from mlflow.exceptions import MlflowException

from tinyops.errors import InputError, TrackingError
from tinyops.procedures.gate.verdict import Verdict
from tinyops.tracking.models import VERSION_URI, find_version
from tinyops.tracking.store import LONGEST_TAG, Store
from tinyops.tracking.version_tags import set_version_tags, version_tag

EXPERIMENT = "tinyops-gates"
TAG = "tinyops.gate"
_ALIAS = re.compile(r"(?!latest$|v\d+$)[\w-]{1,200}", re.IGNORECASE | re.ASCII)


@dataclass(frozen=True)
class Attempt:
    """One gating of a set of weights."""

    run_id: str
    seed: int
    version: str
    contest: str
    """The champion's weights and the bank. Two attempts at the same contest test the same facts."""
    outcome: str = "unfinished"
    failed: tuple[str, ...] = ()
    """The claims of the rules that failed."""


class CandidateVersion:
    """A model version that is to take an alias from its holder, the champion."""

    def __init__(self, store: Store, uri: str, alias: str) -> None:
        if not (match := VERSION_URI.fullmatch(uri)):
            raise InputError(f"{uri!r} is no version in the Model Registry. Give models:/NAME/VERSION.")
        if not _ALIAS.fullmatch(alias):
            raise InputError(f"MLflow allows no alias {alias!r}. Use letters, digits, '_' and '-', such as champion.")
        self._store, self._client, self.name, self.alias = store, store.client, match[1], alias
        with store.calling(f"find {uri}"):
            found = find_version(store, match)
        self.version, self._training_run = str(found.version), found.run_id
        self._holder = self._current_holder()
        # A rerun after the promotion repeats the comparison that led to it.
        promoted = self._holder == self.version
        self.champion: str | None = version_tag(found.tags, self._previous_tag) if promoted else self._holder

    def uri(self, version: str) -> str:
        """Return the URI of a version of the same model."""
        return f"models:/{self.name}/{version}"

    def attempts(self, fingerprint: str) -> list[Attempt]:
        """Return every attempt of these weights under any name and version, deleted ones too, oldest first."""
        experiment, query = self._store.experiment_id(EXPERIMENT), f"tags.`{TAG}.fingerprint` = '{fingerprint}'"
        runs = self._store.search_runs([experiment], query, run_view_type=ViewType.ALL)[::-1]
        return [
            Attempt(
                run.info.run_id,
                int(tags[f"{TAG}.seed"]),
                tags[f"{TAG}.version"],
                tags[f"{TAG}.contest"],
                tags[f"{TAG}.outcome"],
                tuple(text for key, text in tags.items() if key.startswith(f"{TAG}.failed.")),
            )
            for run in runs
            for tags in [run.data.tags]
        ]

    def begin(self, fingerprint: str, seed: int, contest: str, step: int | None = None) -> Attempt:
        """Record an attempt before any item is asked, so that killing a gate hides none."""
        tags = {"fingerprint": fingerprint, "seed": seed, "contest": contest, "outcome": "unfinished"}
        tags |= {"model": self.name, "version": self.version, "champion": self.champion or "none"}
        tags |= {} if step is None else {"step": step}
        run_id = self._store.new_run(f"{self.name}/{self.version}", _prefixed(tags), EXPERIMENT)
        self._tag_version({f"attempt.{run_id}": "unfinished", "outcome": "unfinished", "run_id": run_id})
        return Attempt(run_id, seed, self.version, contest)

    def record(self, run_id: str, verdict: Verdict, evidence: Mapping[str, Any], summary: str) -> None:
        """Store the verdict in the attempt's run, on the version, and on the run that trained it."""
        failed = [check.rule.claim for check in verdict.checks if check.outcome == "fail"]
        tags = {f"failed.{number}": claim for number, claim in enumerate(failed)} | {"outcome": verdict.outcome}
        with self._store.calling("record the verdict"):
            self._client.log_dict(run_id, dict(evidence), "verdict.json")
            self._client.log_text(run_id, summary, "summary.md")
            self._client.set_tag(run_id, "mlflow.note.content", summary[:LONGEST_TAG])
            self._client.log_batch(run_id, tags=[RunTag(*tag) for tag in _prefixed(tags).items()], synchronous=True)
        details = {name: evidence[name] for name in ("checks", "gained", "lost")} | {"summary": summary}
        outcome = dict.fromkeys((f"attempt.{run_id}", "outcome"), verdict.outcome)  # last, once the rest is there
        self._tag_version({"champion": self.champion or "none"} | details | outcome)
        if self._training_run:
            against = f" against version {self.champion}" if self.champion else ""
            text = f"{verdict.outcome}: {self.name} version {self.version}{against} (run {run_id})"
            with contextlib.suppress(MlflowException):  # a version outlives its run
                self._client.set_tag(self._training_run, self._verdict_tag(), text, synchronous=True)

    def promote(self) -> None:
        """Move the alias to this version, unless it has moved since the gate began.

        MLflow has no compare-and-set, so a move between the check and the write is overwritten.
        """
        holder = self._current_holder()
        if holder == self.version:
            return
        if holder != self._holder:
            raise self._moved(holder, "while the gate ran, so it was left there")
        if holder:
            set_version_tags(self._store, self.name, self.version, {self._previous_tag: holder})
        with self._store.calling(f"move {self.name}@{self.alias}"):
            self._client.set_registered_model_alias(self.name, self.alias, self.version)
        if (holder := self._current_holder()) != self.version:
            raise self._moved(holder, "just after this promotion")

    def _verdict_tag(self) -> str:
        """Return the training run's tag for this version. The first model to be gated has the plain one."""
        plain = f"{TAG}.verdict.{self.version}"
        taken = self._client.get_run(self._training_run).data.tags.get(plain)
        is_ours = taken is None or taken.partition(": ")[2].startswith(f"{self.name} version {self.version} ")
        return plain if is_ours else f"{plain}.{xxhash.xxh32_hexdigest(self.name.encode())}"

    @property
    def _previous_tag(self) -> str:
        return f"{TAG}.previous.{self.alias}"

    def _current_holder(self) -> str | None:
        with self._store.calling(f"read the aliases of {self.name}"):
            holder = self._client.get_registered_model(self.name).aliases.get(self.alias)
        return None if holder is None else str(holder)

    def _moved(self, holder: str | None, when: str) -> TrackingError:
        change = f"moved to version {holder}" if holder else "was removed"
        return TrackingError(
            f"Version {self.version} passed, but {self.name}@{self.alias} {change} {when}. Gate again."
        )

    def _tag_version(self, tags: Mapping[str, object]) -> None:
        set_version_tags(self._store, self.name, self.version, {f"{TAG}.{key}": value for key, value in tags.items()})


def _prefixed(tags: Mapping[str, object]) -> dict[str, str]:
    return {f"{TAG}.{key}": str(value)[:LONGEST_TAG] for key, value in tags.items()}
