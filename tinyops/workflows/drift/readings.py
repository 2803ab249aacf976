"""The signs of drift in each evaluation are read once, and kept in one artifact for the next process."""

import json
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from importlib.metadata import version

import xxhash
from pydantic import TypeAdapter

from tinyops.bank.bank import Bank
from tinyops.errors import PASSING_FAULTS
from tinyops.procedures.drift.signals import COMPARED_RESULTS, Signals, read_signals
from tinyops.tracking.run_log import Claim, RunLog

FEWEST_STORED = 8
"""Fewer evaluations than this are simply read again."""
UNSTORED_SHARE = 0.1
"""The artifact is written again when it lacks this share, so that its cost per evaluation does not grow."""


@dataclass(frozen=True)
class _Stored:
    release: str
    """Another release of tinyops may read other signals."""
    signals: dict[str, dict[str, Signals]]
    """By the path of the record."""
    audits: list[tuple[str, ...]]
    """The audit items of the evaluations that were read last."""


class Readings:
    """The signals that one bank reads in evaluations. They are kept in the run of `run_log`."""

    def __init__(self, bank: Bank, run_log: RunLog) -> None:
        self._bank, self._log, self._name = bank, run_log, f"drift-{_key(bank)}.json"
        self._signals: dict[str, dict[str, Signals]] = {}
        self._audits = deque[tuple[str, ...]](maxlen=COMPARED_RESULTS)
        self._unstored = 0

    def read(self, evaluations: Sequence[tuple[RunLog, Claim]]) -> list[dict[str, Signals]]:
        """Return the signals of each evaluation. Only those that nobody has read are downloaded."""
        if not self._signals and len(evaluations) >= FEWEST_STORED:
            self._load()
        for run_log, claim in evaluations:
            if claim.path not in self._signals:
                result = run_log.record(claim).result
                earlier = [replace(result, audit=audit) for audit in self._audits]
                self._signals[claim.path] = read_signals(self._bank, result, earlier)
                self._audits.append(result.audit)
                self._unstored += 1
        if self._unstored >= max(FEWEST_STORED, UNSTORED_SHARE * len(self._signals)):
            self.store()
        return [self._signals[claim.path] for _, claim in evaluations]

    def store(self) -> None:
        """Keep what has been read. A login that may only read keeps nothing."""
        if self._unstored and len(self._signals) >= FEWEST_STORED:
            self._unstored, stored = 0, _Stored(version("tinyops"), self._signals, list(self._audits))
            with suppress(*PASSING_FAULTS):
                self._log.write_text(self._name, json.dumps(asdict(stored)))

    def _load(self) -> None:
        with suppress(*PASSING_FAULTS, ValueError):  # it is missing, or is being written
            stored = TypeAdapter(_Stored).validate_json(self._log.read_text(self._name))
            if stored.release == version("tinyops"):
                self._signals = stored.signals
                self._audits.extend(stored.audits)


def _key(bank: Bank) -> str:
    """Return a hash of the bank's statistics. A watcher's bank has its items' text, and that of `drift` may not."""
    key = xxhash.xxh3_64(json.dumps([bank.settings.model_dump(), list(bank.column_of)], sort_keys=True).encode())
    for array in (bank.weights, *(array for _, array in sorted({**bank.parameters, **bank.anchor_sets}.items()))):
        key.update(array.tobytes())
    return key.hexdigest()
