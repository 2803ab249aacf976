"""The store is the connection to MLflow. Only `MlflowClient` is used, since the fluent API would end a training run."""

import os
import shlex
import socket
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import batched
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import mlflow
import requests
from filelock import FileLock
from mlflow.entities import Run
from mlflow.exceptions import MlflowException

from tinyops.errors import LoginError, TinyopsError, TrackingError, UnreachableError, first_line
from tinyops.privacy import HIDDEN, WEB_SCHEMES, set_defaults, without_logins
from tinyops.settings import DEFAULT_STORE, SUBMITTER_VARIABLE, Settings, absolute_store, is_local_store
from tinyops.tracking.mlflow_internals import NO_ANSWER, WRITE_CONFLICT, ping, says

UPKEEP_EXPERIMENT = "tinyops-upkeep"
"""Holds the runs that tinyops keeps for itself."""
LONGEST_TAG = 5000
METRICS_PER_CALL = 900
_PAGE_SIZE = 1000
_EXPERIMENTS_PER_SEARCH = 20
"""Databricks limits both."""
_SQLITE = "sqlite:///"
_QUIET = {"MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false", "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true"}


class Store:
    """An MLflow client whose faults become tinyops' errors."""

    def __init__(self, settings: Settings) -> None:
        set_defaults(_QUIET)
        chosen = settings.tracking_uri or (mlflow.get_tracking_uri() if mlflow.is_tracking_uri_set() else None)
        self.uri = absolute_store(chosen or _SQLITE + DEFAULT_STORE)
        self.name = without_logins(self.uri)
        """The address as messages may show it."""
        self._experiment, self._experiment_folder = settings.experiment, settings.experiment_folder.rstrip("/")
        self._database = (
            Path(self.uri.removeprefix(_SQLITE).partition("?")[0]) if self.uri.startswith(_SQLITE) else None
        )
        submitter = os.getenv(SUBMITTER_VARIABLE)
        if submitter and is_local_store(self.uri) and (submitter != socket.gethostname() or not chosen):
            raise TrackingError(
                f"This job would log to {self.name} on a cluster node, where you would not find it. "
                "Give the address of an MLflow server with --tracking-uri or MLFLOW_TRACKING_URI."
            )
        with self.calling("open the store"):
            self.client = self._connect()

    @contextmanager
    def calling(self, action: str) -> Iterator[None]:
        """Tell an outage, after which the same call may work, from a refusal."""
        try:
            yield
        except TinyopsError:
            raise
        except (MlflowException, OSError) as error:
            status = status_of(error)
            fault = f"MLflow at {self.name} could not {action}"
            if status in (401, 403):
                raise LoginError(
                    f"MLflow at {self.name} refused the login or its rights ({status}) to {action}. Check "
                    "MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, or MLFLOW_TRACKING_TOKEN."
                ) from None
            if says(error, NO_ANSWER):
                raise UnreachableError(
                    f"{fault}: no answer. Check the tracking URI, and that the server runs."
                ) from None
            if status >= 500 or status in (408, 429):
                raise UnreachableError(f"{fault}: {first_line(error)}. Check the server and its storage.") from error
            raise TrackingError(f"{fault}: {first_line(error)}.") from error
        except Exception as error:  # database drivers and artifact stores raise their own, also for an outage
            raise (UnreachableError if hasattr(self, "client") else TrackingError)(
                f"MLflow at {self.name} could not {action}: {first_line(error)}. Check the store, its driver and keys."
            ) from error

    def set_once(self, run_id: str, key: str, value: str) -> None:
        """Set a run's parameter, unless somebody was faster. It is the only compare-and-set that MLflow has."""
        with self.calling("log a parameter"):
            try:
                self.client.log_param(run_id, key, value, synchronous=True)
            except MlflowException:
                if key not in self.run(run_id).data.params:
                    raise

    def run(self, run_id: str) -> Run:
        """Return a run, or raise an error if it is missing or deleted."""
        with self.calling(f"read the run {run_id}"):
            try:
                run = self.client.get_run(run_id)
            except MlflowException as error:
                if status_of(error) not in (400, 404):
                    raise
                raise TrackingError(
                    f"MLflow at {self.name} has no run {run_id!r}. Check the id and the tracking URI."
                ) from None
        if run.info.lifecycle_stage != "active":
            raise TrackingError(f"The run {run_id} was deleted. Restore it with `mlflow runs restore`.")
        return run

    def where_to_look(self, run_id: str) -> str:
        """Return the address of the run's page, and for a store without a server the command that starts one."""
        page = f"#/experiments/{self.run(run_id).info.experiment_id}/runs/{run_id}/model-metrics"
        if urlsplit(self.uri).scheme in WEB_SCHEMES:
            return f"{self.name.replace(f'{HIDDEN}@', '').rstrip('/')}/{page}"
        if self.uri.startswith("databricks"):
            return "see the workspace's experiments"
        return f"run `mlflow ui --backend-store-uri {shlex.quote(self.name)}`, and open http://127.0.0.1:5000/{page}"

    def new_run(self, name: str, tags: Mapping[str, str] | None = None, experiment: str | None = None) -> str:
        """Create a run in the experiment of this name, by default the one of the settings."""
        return self.new_run_in(self.experiment_id(experiment), name, tags or {})

    def new_run_in(self, experiment_id: str, name: str, tags: Mapping[str, str]) -> str:
        """Create a run that is finished at once, so that a killed command leaves none running for ever."""
        with self.calling("create a run"):
            run = self.client.create_run(experiment_id, run_name=name[-250:], tags=dict(tags))
            self.client.set_terminated(run.info.run_id)
        return str(run.info.run_id)

    def run_for(self, tag: str, value: str, name: str) -> str:
        """Return the experiment's one run with this tag, created if need be. Of two made at once, the older stays."""

        def tagged() -> list[str]:
            runs = self.search_runs([self.experiment_id()], f"tags.`{tag}` = '{value}'")
            return [run.info.run_id for run in sorted(runs, key=lambda run: (run.info.start_time, run.info.run_id))]

        if found := tagged():
            return found[0]
        own = self.new_run(name, {tag: value})
        if (oldest := tagged()[0]) != own:
            with self.calling("delete a spare run"):
                self.client.delete_run(own)
        return oldest

    def run_ids(self, experiment: str) -> list[str]:
        """Return the ids of an experiment's runs, newest first."""
        with self.calling(f"list the runs of {experiment!r}"):
            if not (found := self.client.get_experiment_by_name(experiment)):
                raise TrackingError(f"MLflow at {self.name} has no experiment {experiment!r}. Check the name.")
            return [run.info.run_id for run in self.search_runs([found.experiment_id])]

    def search_runs(self, experiment_ids: Iterable[str], query: str = "", **options: Any) -> list[Run]:
        """Return all runs of these experiments that match, newest first."""
        with self.calling("search for runs"):
            groups = batched(experiment_ids, _EXPERIMENTS_PER_SEARCH, strict=False)
            runs = [run for ids in groups for run in all_pages(self.client.search_runs, list(ids), query, **options)]
        return sorted(runs, key=lambda run: -run.info.start_time)

    def experiment_id(self, name: str | None = None) -> str:
        """Open or create an experiment. Where names are paths, as on Databricks, it is in `experiment_folder`."""
        name = name or self._experiment
        with self.calling(f"open the experiment {name!r}"):
            try:
                return self._open_experiment(name)
            except MlflowException as error:
                if name.startswith("/") or status_of(error) != 400:
                    raise
            return self._open_experiment(f"{self._experiment_folder}/{name}")

    def _open_experiment(self, name: str) -> str:
        if found := self.client.get_experiment_by_name(name):
            return str(found.experiment_id)
        # Beside the database, so that artifacts do not scatter over whichever folders commands ran in.
        location = (self._database.parent / "mlruns").as_uri() if self._database else None
        try:
            return str(self.client.create_experiment(name, location))
        except MlflowException:
            if not (found := self.client.get_experiment_by_name(name)):  # else another process was faster
                raise
        return str(found.experiment_id)

    def _connect(self) -> mlflow.MlflowClient:
        if urlsplit(self.uri).scheme in WEB_SCHEMES:
            ping(self.uri)
        if not self._database:
            return mlflow.MlflowClient(self.uri)
        self._database.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(self._database.with_name(f".{self._database.name}.lock")):  # first starts race on the migration
            return mlflow.MlflowClient(self.uri)


def all_pages(search: Callable[..., Any], *arguments: Any, **options: Any) -> Iterator[Any]:
    """Yield every result of one of the client's searches."""
    token = None
    while True:
        yield from (page := search(*arguments, max_results=_PAGE_SIZE, page_token=token, **options))
        if not (token := page.token):
            return


def retry_on_conflict[Value](write: Callable[[], Value], attempts: int = 5) -> Value:
    """Call `write`, and again if another process added the same row to MLflow's database at the same time."""
    try:
        return write()
    except MlflowException as error:
        if attempts == 1 or not says(error, WRITE_CONFLICT):
            raise
    return retry_on_conflict(write, attempts - 1)


def status_of(error: Exception) -> int:
    """Return the HTTP status that an error has, or that fits it best."""
    if isinstance(error, MlflowException):
        return int(error.get_http_status_code())
    if isinstance(error, requests.RequestException):
        return 503 if error.response is None else error.response.status_code
    return 503 if isinstance(error, ConnectionError | TimeoutError) else 400
