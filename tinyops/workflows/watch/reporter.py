"""A watcher's messages to MLflow wait out any fault but a refused login."""

from queue import SimpleQueue

from tinyops.errors import BankError, LoginError, TinyopsError
from tinyops.progress import log
from tinyops.tracking.outbox import Outbox
from tinyops.tracking.run_log import Claim, RunLog
from tinyops.workflows.watch.backlog import Gap

FATAL = (LoginError, BankError)
"""Waiting mends neither a refused login, nor a run that has begun with another bank."""
_PRIVATE_CAUSE = "The cause is in the watcher's log, since the bank is private."


class Reporter:
    """The sender of a watcher's results, and of the steps that got none."""

    def __init__(self, outbox: Outbox, run_log: RunLog, private: bool) -> None:
        self._outbox, self._log, self._private = outbox, run_log, private
        self._has_caught_up = False
        self.unreported: list[Gap] = []
        self.confirmed: SimpleQueue[Gap] = SimpleQueue()
        """The missed checkpoints that no other watcher has scored either."""
        self.fault: TinyopsError | None = None
        """Why MLflow does not have everything, as of the last report."""

    def report(self) -> None:
        """Send what MLflow does not have yet."""
        try:
            self._outbox.send(self._log.run_id)
            while self.unreported:
                self._note(self.unreported[0])
                del self.unreported[0]
            if not self._has_caught_up:
                self._log.finish_interrupted()
                self._has_caught_up = True
            self.fault = None
        except FATAL:
            raise
        except TinyopsError as error:
            if type(error) is not type(self.fault):
                log.warning("%s Results wait meanwhile.", error)
            self.fault = error

    def _note(self, gap: Gap) -> None:
        if is_open(gap, self._log.claims()):
            # A template's or a server's error may quote an item.
            self._log.note_gap(
                gap.step, gap.state, _PRIVATE_CAUSE if self._private and gap.state == "failed" else gap.cause
            )
            if gap.state == "missed":
                self.confirmed.put(gap)


def is_open(gap: Gap, claims: list[Claim]) -> bool:
    """Say whether the run still lacks the score that the gap stands for."""
    stamps = [claim.stamp for claim in claims if claim.step == gap.step]
    return gap.stamp not in stamps and not (stamps and gap.state == "missed")
