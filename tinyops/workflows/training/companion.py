"""A trainer's companion process does all that could keep the trainer waiting for a server.

It logs the loss, and either watches for the trainer's checkpoints, or delivers the scores that the trainer has made.
"""

import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from time import monotonic

from tinyops.bank.bank import Bank
from tinyops.errors import TinyopsError, UnreachableError
from tinyops.progress import log, say
from tinyops.protocols.graders import register_grader
from tinyops.results import Fall
from tinyops.tracking.run_log import Claim
from tinyops.tracking.training import log_training
from tinyops.workflows.drift.monitor import Monitor
from tinyops.workflows.evaluate.publish import estimate_metrics
from tinyops.workflows.evaluate.summarise import Evaluation
from tinyops.workflows.services import Services
from tinyops.workflows.training.channel import Channel, Message
from tinyops.workflows.training.plan import Plan, Watching
from tinyops.workflows.watch.backlog import Gap
from tinyops.workflows.watch.reporter import Reporter
from tinyops.workflows.watch.watcher import RETRY_SECONDS, Watcher
from tinyops.workflows.webhook import announce_fall

POLL_SECONDS = 1


def accompany(services: Services, inbox: Channel, replies: Channel) -> None:
    """Follow the plan that is the inbox's first message, until training has ended and nothing waits."""
    first, *early = inbox.receive()
    plan, finishing = Plan.from_text(first["plan"]), threading.Event()
    threading.Thread(target=_finish_on_a_line, args=[finishing], daemon=True).start()

    def messages() -> Iterator[list[Message]]:
        yield early
        while not finishing.wait(POLL_SECONDS):
            yield inbox.receive()
        yield inbox.receive()

    if isinstance(plan.work, Bank):
        assert plan.run_id
        run_id, bank = plan.run_id, plan.work
        _relay(services, run_id, messages(), _when_reachable(lambda: _Delivery(services, run_id, bank), finishing))
        return
    for (name, version), function in plan.work.graders.items():
        register_grader(function, name, version)
    watching: Watching = plan.work
    watcher = _when_reachable(
        lambda: Watcher(services, watching.folder, watching.choice, plan.run_id, watching.owner), finishing
    )
    with ThreadPoolExecutor(1) as thread:
        thread.submit(_relay, services, watcher.run_id, messages())
        try:
            _watch(services, watcher, finishing, replies)
        finally:
            finishing.set()


def _watch(services: Services, watcher: Watcher, finishing: threading.Event, replies: Channel) -> None:
    services.pool.warm_up()
    for outcome in watcher.watch(finishing.is_set):
        if isinstance(outcome, Gap):
            log.warning("Step %d %s: %s", outcome.step, outcome.state, outcome.cause)
        elif isinstance(outcome, Evaluation):
            say(f"tinyops: {outcome.headline}")
            if outcome.run_id == watcher.run_id:  # it also scores what an earlier training left
                replies.send("scored", step=outcome.step, metrics=estimate_metrics(outcome, outcome.diagnostics))


class _Delivery:
    """This takes the trainer's own results from the outbox to MLflow, and checks them for drift. It never refits."""

    def __init__(self, services: Services, run_id: str, bank: Bank) -> None:
        self._settings, self._log = services.settings, services.run_log(run_id)
        self._reporter = Reporter(services.outbox, self._log, bank.private)
        self._monitor = Monitor(services, bank, self._log)
        self._saves: list[Claim] = []
        self._is_due = False

    def take(self, message: Message) -> None:
        self._is_due = True
        if message["kind"] == "failed":
            self._reporter.unreported.append(Gap(message["step"], "failed", "failed", message["cause"]))
        if message["kind"] == "saved":
            self._saves.append(Claim(**message["save"]))
        for fall in message.get("falls", ()):
            announce_fall(self._settings, self._log.run_id, Fall(**fall))

    def deliver(self) -> None:
        if self._is_due:
            self._reporter.report()
            if fault := self._reporter.fault:
                raise type(fault)(f"{fault} The next `tinyops eval` or `tinyops watch` logs any scores that are left.")
            while self._saves:
                self._log.note_save(self._saves[0])
                del self._saves[0]
            self._monitor.check()
            self._is_due = False


def _relay(
    services: Services, run_id: str, messages: Iterator[list[Message]], delivery: _Delivery | None = None
) -> None:
    """Pass the trainer's messages on to MLflow. After a fault they wait, and are tried again."""
    logs: list[Message] = []
    not_before, said = 0.0, set[str]()

    def send() -> None:
        nonlocal not_before
        for work in (send_logs, *([delivery.deliver] if delivery else ())):
            try:
                work()
            except TinyopsError as error:
                not_before = monotonic() + RETRY_SECONDS
                if str(error) not in said:
                    said.add(str(error))
                    log.warning("%s", error)

    def send_logs() -> None:
        log_training(services.store, run_id, [(one["step"], one["time"], one["metrics"]) for one in logs])
        logs.clear()

    for batch in messages:
        for message in batch:
            if message["kind"] == "log":
                logs.append(message)
            elif delivery:
                delivery.take(message)
        if monotonic() >= not_before:
            send()
    send()


def _when_reachable[Made](make: Callable[[], Made], finishing: threading.Event) -> Made:
    while True:
        try:
            return make()
        except UnreachableError as error:
            if finishing.is_set():
                raise
            log.warning("%s Checkpoints and scores wait meanwhile.", error)
            finishing.wait(RETRY_SECONDS)


def _finish_on_a_line(finishing: threading.Event) -> None:
    sys.stdin.readline()  # the trainer writes a line when training ends, and if it dies, the pipe closes
    finishing.set()
