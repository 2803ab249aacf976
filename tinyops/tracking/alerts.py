"""Each of a run's drift alerts is a tag of JSON, which is rewritten as its episode goes on."""

import json
import time
from dataclasses import asdict, dataclass

from tinyops.bank.identity import BankIdentity
from tinyops.bank.ref import BankRef
from tinyops.tracking.run_log import RunLog
from tinyops.tracking.store import Store, all_pages


@dataclass(frozen=True)
class Episode:
    """One alert, from when it was raised until it was closed."""

    scenario: str
    cause: str
    """`bias`, `leak`, `misfit` or `saturation`."""
    size: float
    step: int
    """The newest step when it was raised."""
    since: int
    """The step at which the drift seems to have begun."""
    message: str
    """A sentence with the scenario, the cause and the size."""
    metric: str
    """The scenario's part of a metric's name."""
    number: int = 0
    """Counts the episodes of this scenario and cause."""
    state: str = "open"
    """Then `recovered`, or `refitted` once the bank has a newer current version."""
    note: str = ""
    """What came of the last refit."""
    tried_until: int = -1
    """The newest step that a refit has dealt with."""

    @property
    def is_open(self) -> bool:
        return self.state == "open"

    @property
    def key(self) -> str:
        return f"alert.{self.metric}.{self.cause}.{self.number}"


def read_alerts(log: RunLog) -> list[Episode]:
    """Return the series' episodes, open and closed, oldest first."""
    tags = log.store.run(log.run_id).data.tags
    episodes = [Episode(**json.loads(text)) for key, text in tags.items() if key.startswith(f"{log.series}.alert.")]
    return sorted(episodes, key=lambda episode: (episode.step, episode.key))


def write_alert(log: RunLog, episode: Episode, step: int) -> None:
    """Store an episode, and update the metric `<scenario>/drift_alert` and the tag `drift` to match."""
    client, series = log.store.client, log.series
    episodes = {one.key: one for one in (*read_alerts(log), episode)}.values()
    raised = float(any(one.is_open and one.scenario == episode.scenario for one in episodes))
    with log.store.calling("record the alert"):
        points = client.get_metric_history(log.run_id, metric := f"{series}/{episode.metric}/drift_alert")
        if not points or max(points, key=lambda point: point.timestamp).value != raised:
            client.log_metric(log.run_id, metric, raised, time.time_ns() // 10**6, step, synchronous=True)
        state = "open" if any(one.is_open for one in episodes) else "closed"
        client.set_tag(log.run_id, f"{series}.drift", state, synchronous=True)
        client.set_tag(log.run_id, f"{series}.{episode.key}", json.dumps(asdict(episode)), synchronous=True)


def note_check(log: RunLog, step: int) -> None:
    """Record that a check which could have raised an alert has seen the series up to `step`."""
    with log.store.calling("record the check"):
        log.store.client.set_tag(log.run_id, f"{log.series}.drift_checked", step, synchronous=True)


def last_checked(log: RunLog) -> int | None:
    """Return the step up to which the series has been checked for drift, if it has."""
    step = log.store.run(log.run_id).data.tags.get(f"{log.series}.drift_checked")
    return None if step is None else int(step)


def logs_of_bank(store: Store, series: str, ref: BankRef, digest: str) -> list[RunLog]:
    """Return the runs that were scored with the bank, alone or combined with others, newest first."""
    with store.calling("search for the bank's runs"):
        experiments = [one.experiment_id for one in all_pages(store.client.search_experiments)]
    runs = store.search_runs(experiments, f"tags.`{series}.bank_digest` LIKE '%'")
    pinned = {run.info.run_id: run.data.params.get(f"{series}.bank") for run in runs}
    banks = {run_id: BankIdentity.model_validate_json(text) for run_id, text in pinned.items() if text}
    return [
        RunLog(store, run_id, series)
        for run_id, bank in banks.items()
        if digest == bank.digest or ref.is_part_of(str(bank.ref))
    ]
