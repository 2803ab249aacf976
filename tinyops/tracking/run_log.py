"""A series of evaluations in one MLflow run, with exactly one point for each step's weights.

MLflow has no transactions. So a record is uploaded, then claims its step in the series' journal, which takes one
entry at a time, and only the winner's metrics are logged. They carry the record's own time, which makes logging them
again harmless, so anybody can finish what a killed process began.
"""

import json
import math
import re
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from pathlib import Path

from mlflow.artifacts import download_artifacts
from mlflow.entities import Metric, RunTag
from mlflow.exceptions import MlflowException

from tinyops.bank.identity import BankIdentity
from tinyops.errors import BankError
from tinyops.progress import log
from tinyops.records import Answer
from tinyops.results import Fall
from tinyops.tracking.journal import Journal
from tinyops.tracking.record import ANSWERS, RECORD, Record, read_answers, read_record
from tinyops.tracking.store import LONGEST_TAG, METRICS_PER_CALL, Store, retry_on_conflict

IN_TRAINING = "in training"
"""The stamp of a model that was scored in its trainer's memory, and so had no files."""
_SAVE = "save"


@dataclass(frozen=True, order=True)
class Claim:
    """A journal entry, which says where the record of one step's weights is stored."""

    step: int
    number: int
    """Counts the weights that were saved at this step. The highest supersedes the others."""
    fingerprint: str
    stamp: str
    time: int
    path: str


class RunLog:
    """The evaluations of one series in one run."""

    def __init__(self, store: Store, run_id: str, series: str) -> None:
        self.store, self.run_id, self.series = store, run_id, series

    def pinned_bank(self) -> BankIdentity | None:
        """Return the bank that the series began with, if it has begun."""
        pinned = self._parameters().get(f"{self.series}.bank")
        return BankIdentity.model_validate_json(pinned) if pinned else None

    def check_bank(self, bank: BankIdentity, pinned: BankIdentity | None) -> None:
        """Refuse a bank, a protocol or extractors other than those that the series began with."""
        if pinned and pinned.digest != bank.digest:
            differs = "bank" if pinned.protocols == bank.protocols else "bank or protocol"
            raise BankError(
                f"The run {self.run_id} began with {pinned.ref} ({pinned.digest}), and this is another {differs} "
                f"({bank.digest}). Use the same options, or log to separate metrics with --series NAME."
            )
        if pinned:
            self.check_extractors(bank, pinned)

    def check_extractors(self, bank: BankIdentity, pinned: BankIdentity) -> None:
        """Refuse to mix the series' grades with those of other extractors, and say how to go on."""
        if pinned.extractors != bank.extractors:
            source = "" if self.series == "tinyops" else f" --from-series {self.series}"
            raise BankError(
                f"The run {self.run_id} began with version {pinned.extractors} of the answer extractors, and "
                f"version {bank.extractors} grades some outputs differently. Run `tinyops regrade {self.run_id}"
                f"{source}` with the same bank and protocol options, which needs no model, then go on with `--series "
                f"{bank.series_beside(self.series)}`. Or start separate metrics with --series NAME."
            )

    def claims(self, kind: str = "estimate") -> list[Claim]:
        """Return the claims in order of step, superseded ones included."""
        return self._claims(parameters := self._parameters(), self._journal(parameters), kind)

    def current_claims(self, kind: str = "estimate") -> dict[int, Claim]:
        """Return the claim of each step's latest weights, in order of step."""
        return {claim.step: claim for claim in self.claims(kind)}

    def records(self, kind: str = "estimate") -> list[Record]:
        """Download each step's current record, in order of step."""
        return [self.record(claim) for claim in self.current_claims(kind).values()]

    def record(self, claim: Claim) -> Record:
        """Download the record behind a claim."""
        return self._download(f"{claim.path}/{RECORD}", read_record)

    def answers(self, record: Record) -> list[Answer]:
        """Download the answers behind a record."""
        return self._download(f"{record.artifact_path}/{ANSWERS}", read_answers)

    def deliver(self, folder: Path) -> None:
        """Log the record in `folder`, unless its step already has a point for the same weights."""
        record, uploaded = read_record(folder / RECORD), False
        while True:
            parameters = self._parameters()
            if (pinned := parameters.get(key := f"{self.series}.bank")) is None:
                self.store.set_once(self.run_id, key, json.dumps(record.bank.to_dict()))
                continue
            self.check_bank(record.bank, BankIdentity.model_validate_json(pinned))
            journal = self._journal(parameters)
            earlier = [claim for claim in self._claims(parameters, journal, record.kind) if claim.step == record.step]
            if same := [claim for claim in earlier if claim.fingerprint == record.origin.fingerprint]:
                own = same[0].path == record.artifact_path
                self._publish(record if own else self.record(same[0]), earlier)
                return
            if not uploaded:
                with self.store.calling("store the answers"):
                    self.store.client.log_artifacts(self.run_id, str(folder), record.artifact_path)
                uploaded = True
            claim = Claim(
                record.step, len(earlier), record.origin.fingerprint, record.stamp, record.time, record.artifact_path
            )
            journal.try_to_add(json.dumps({"kind": record.kind, **vars(claim)}))

    def finish_interrupted(self, kind: str = "estimate") -> list[Claim]:
        """Log the metrics of every claim that lacks them, and return all claims."""
        claims = self.claims(kind)
        with self.store.calling("read the metrics"):
            points = self.store.client.get_metric_history(self.run_id, f"{self.series}/{count_metric(kind)}")
        logged = {(point.step, point.timestamp) for point in points}
        for claim in claims:
            if (claim.step, claim.time) not in logged:
                self._publish(self.record(claim), [other for other in claims if other.step == claim.step])
        return claims

    def note_save(self, save: Claim) -> None:
        """Note where weights that were scored in training have since been saved, by the files' `path` and `stamp`."""
        while True:
            journal = self._journal(parameters := self._parameters())
            if save in self._claims(parameters, journal, _SAVE):
                return
            journal.try_to_add(json.dumps({"kind": _SAVE, **vars(save)}))

    def saves(self) -> dict[int, Claim]:
        """Return the note of each step whose current score was made in training, and whose weights were saved."""
        scored = {(step, claim.fingerprint) for step, claim in self.current_claims().items()}
        notes = sorted(self.claims(_SAVE), key=lambda save: save.time)
        return {save.step: save for save in notes if (save.step, save.fingerprint) in scored}

    def note_gap(self, step: int, state: str, cause: str) -> None:
        """Say why a step has no score: its checkpoint `failed`, or was `missed`."""
        with self.store.calling("tag the run"):
            self.store.client.set_tag(self.run_id, f"{self.series}.{state}.{step}", cause[:1000])

    def write_text(self, name: str, text: str) -> None:
        """Store a file of the series that belongs to no step, in place of any of the same name."""
        with self.store.calling(f"store {name}"):
            self.store.client.log_text(self.run_id, text, f"{self.series}/{name}")

    def read_text(self, name: str) -> str:
        """Download what `write_text` has stored."""
        return self._download(f"{self.series}/{name}", Path.read_text)

    def _publish(self, record: Record, claims: list[Claim]) -> None:
        client, series, origin = self.store.client, self.series, record.origin
        present = self.store.run(self.run_id).data.tags
        tags = {name: getattr(origin, name) for name in ("checkpoint", "fingerprint", "engine", "dtype")}
        bank = record.bank
        tags |= {"bank": bank.ref.as_text(), "bank_digest": bank.digest, "protocols": bank.protocols}
        if bank.uses_extractors:
            tags["extractors"] = str(bank.extractors)
        if record.kind == "estimate":
            flags = {name: found.flags for name, found in record.result.items() if found.flags}
            tags["flags"] = "; ".join(f"{name}: {', '.join(raised)}" for name, raised in flags.items()) or "none"
            tags |= _fall_tags(record.result.falls)
            tags |= self._estimator_tags(record, present)
        if superseded := claims[:-1]:
            tags[f"superseded.{record.step}"] = ", ".join(claim.path for claim in superseded)
        # The count comes last, as the sign that the rest is there.
        names = sorted(record.metrics, key=lambda name: name == count_metric(record.kind))
        points = [
            Metric(f"{series}/{name}", record.metrics[name], record.time, record.step)
            for name in names
            if math.isfinite(record.metrics[name])
        ]
        with self.store.calling("log the scores"):
            for gap in present.keys() & {f"{series}.{state}.{record.step}" for state in ("failed", "missed")}:
                with suppress(MlflowException):  # another watcher was faster
                    client.delete_tag(self.run_id, gap)
            changed = {f"{series}.{name}": text[:LONGEST_TAG] for name, text in tags.items()}.items() - present.items()
            log_batch = partial(client.log_batch, self.run_id, synchronous=True)
            retry_on_conflict(partial(log_batch, tags=[RunTag(*tag) for tag in changed]))
            for start in range(0, len(points), METRICS_PER_CALL):
                retry_on_conflict(partial(log_batch, points[start : start + METRICS_PER_CALL]))

    def _estimator_tags(self, record: Record, present: Mapping[str, str]) -> dict[str, str]:
        """Return the version of the record's estimator, and a mark on its step if the series had an earlier one."""
        version = _version(record)
        # Release 0.1 tagged an estimate's flags, but not its estimator.
        before = present.get(f"{self.series}.estimator", "1") if f"{self.series}.flags" in present else version
        if int(version) <= int(before):  # an earlier step's record may be published again
            return {"estimator": before}
        note = f"Version {version} of the estimator made this step's score, and version {before} the one logged before."
        log.warning("Step %d: %s `tinyops bank rescore` estimates every step with one version.", record.step, note)
        return {"estimator": version, f"estimator_changed.{record.step}": note}

    def _parameters(self) -> dict[str, str]:
        """Return the run's parameters. Once it names its bank and its journal, those that count here never change."""
        known = _known_parameters(self.store, self.run_id)
        if not known.keys() >= {f"{self.series}.bank", f"{self.series}.journal"}:
            known |= self.store.run(self.run_id).data.params
        return dict(known)

    def _journal(self, parameters: Mapping[str, str]) -> Journal:
        key = f"{self.series}.journal"
        return Journal(self.store, self.run_id, key, parameters.get(key))

    def _claims(self, parameters: Mapping[str, str], journal: Journal, kind: str) -> list[Claim]:
        claims = [claim for its_kind, claim in map(_parse_entry, journal.entries) if its_kind == kind]
        # Release 0.1 made each claim a parameter of the run itself.
        matches = (re.fullmatch(rf"{re.escape(self.series)}\.{kind}\.(\d+)\.(\d+)", key) for key in parameters)
        return sorted([*claims, *(Claim(int(m[1]), int(m[2]), **json.loads(parameters[m[0]])) for m in matches if m)])

    def _download[Content](self, path: str, read: Callable[[Path], Content]) -> Content:
        with tempfile.TemporaryDirectory() as scratch, self.store.calling(f"download the artifact {path}"):
            uri = f"{self._artifact_root}/{path}"
            return read(Path(download_artifacts(uri, dst_path=scratch, tracking_uri=self.store.uri)))

    @cached_property
    def _artifact_root(self) -> str:
        """Downloading by run id would read the whole run for every file."""
        return str(self.store.run(self.run_id).info.artifact_uri)


@lru_cache(maxsize=64)
def _known_parameters(store: Store, run_id: str) -> dict[str, str]:
    """Return those of a run's parameters that this process has read."""
    return {}


@lru_cache(maxsize=2**15)
def _parse_entry(entry: str) -> tuple[str, Claim]:
    """Return a journal entry's kind and claim. The whole journal is read several times for each new entry."""
    fields = json.loads(entry)
    return fields.pop("kind"), Claim(**fields)


def _fall_tags(falls: Sequence[Fall]) -> dict[str, str]:
    """Return a tag for each step at which a score fell, named within its series."""
    return {
        f"fall.{step}": "; ".join(str(one) for one in falls if one.step == step) for step in {one.step for one in falls}
    }


def _version(record: Record) -> str:
    names = (found.estimator or "1" for found in record.result.values())
    return str(next(names, "1").rpartition("/")[2])


def count_metric(kind: str) -> str:
    """Return the name of the metric that says how many answers a record cost. Every record has it."""
    return f"{kind}_answers"
