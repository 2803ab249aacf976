"""A run's history follows from its stored records, so that any process can measure any step of it."""

import math
import threading
from collections.abc import Collection, Mapping
from contextlib import suppress

from tinyops.bank.bank import Bank
from tinyops.errors import PASSING_FAULTS
from tinyops.procedures.history.history import nearby
from tinyops.procedures.history.step import Step
from tinyops.results import Design
from tinyops.tracking.run_log import Claim, RunLog
from tinyops.workflows.evaluate.summarise import step_of


class RunHistory:
    """The steps near the one being measured. Each is downloaded once, and kept while it is near."""

    def __init__(self, bank: Bank, run_log: RunLog) -> None:
        self._bank, self._log, self._lock = bank, run_log, threading.Lock()
        self._claims: dict[int, Claim] = {}
        self._kept: dict[int, tuple[str, Step]] = {}
        """Each step with the fingerprint of its weights. Those that this process measured may not be in MLflow yet."""
        self._is_shared = True

    def around(self, step: int, fingerprint: str) -> tuple[dict[int, Step], int]:
        """Return the steps that these weights are estimated from, and how many others the run has in all."""
        with self._lock:
            with suppress(*PASSING_FAULTS):  # in an outage, what is known here must do
                self._claims = self._log.current_claims() if self._is_shared else self._claims
            numbers = sorted({*self._claims, *self._kept} - _abandoned(self._claims, step, fingerprint) - {step})
            near = nearby(numbers, step, self._loaded)
            self._kept = {n: one for n, one in self._kept.items() if n in near or n not in self._claims}
            return near, len(numbers)

    def take_over(self, step: int) -> None:
        """Read the steps before this one, and ask MLflow for none again: this process is to measure all the rest."""
        with self._lock:
            claims = self._log.current_claims()
            self._claims, self._is_shared = {number: one for number, one in claims.items() if number < step}, False

    def add(self, step: int, fingerprint: str, measured: Step) -> None:
        """Keep a step that has just been measured."""
        with self._lock:
            self._kept[step] = fingerprint, measured

    def _loaded(self, numbers: Collection[int]) -> dict[int, Step]:
        for number in numbers:
            claim, kept = self._claims.get(number), self._kept.get(number)
            if claim and not (kept and kept[0] == claim.fingerprint):
                with suppress(*PASSING_FAULTS):
                    record = self._log.record(claim)
                    design = record.result.design or Design(record.result.audit)
                    self._kept[number] = claim.fingerprint, step_of(self._bank, self._log.answers(record), design)
        return {number: self._kept[number][1] for number in numbers if number in self._kept}


def _abandoned(claims: Mapping[int, Claim], step: int, fingerprint: str) -> set[int]:
    """Return the steps that a resumed run has left behind: those scored before an earlier step got new weights."""
    abandoned, resumed = set(), -math.inf
    for number, claim in claims.items():
        if claim.time < resumed:
            abandoned.add(number)
        if number == step and claim.fingerprint != fingerprint:
            resumed = math.inf
        elif claim.number:
            resumed = max(resumed, claim.time)
    return abandoned
