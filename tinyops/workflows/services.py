"""Workflows reach MLflow and Ray through `Services`."""

import sys
from collections.abc import Iterable
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from tinyops.settings import DEFAULT_STORE, Settings

if TYPE_CHECKING:
    from tinyops.cluster.local_worker import LocalPool
    from tinyops.cluster.pool import Pool
    from tinyops.tracking.banks import BankRegistry
    from tinyops.tracking.outbox import Outbox
    from tinyops.tracking.run_log import RunLog
    from tinyops.tracking.store import Store


class Services(AbstractContextManager["Services"]):
    """The settings, MLflow and the Ray workers. Each is imported and started when it is first needed."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._goes_without_ray = False

    def expect_models(self, refs: Iterable[str | Path]) -> None:
        """Start a worker at once if these models need no Ray, so that it imports its engine while MLflow starts."""
        from tinyops.checkpoints.locate import HOSTED_SCHEME
        from tinyops.cluster.local_worker import needs_ray

        has_weights = self.settings.engine != "served" and not all(str(ref).startswith(HOSTED_SCHEME) for ref in refs)
        if has_weights and not needs_ray(self.settings):
            self._goes_without_ray = True
            self.pool.warm_up()

    @cached_property
    def store(self) -> Store:
        from tinyops.tracking.store import Store

        return Store(self.settings)

    @property
    def has_store(self) -> bool:
        """Whether an MLflow store is named or lies in the working folder. Asking this makes none."""
        mlflow = sys.modules.get("mlflow")
        is_named = self.settings.tracking_uri or (mlflow and mlflow.is_tracking_uri_set())
        return bool(is_named) or Path(DEFAULT_STORE).exists()

    @cached_property
    def outbox(self) -> Outbox:
        from tinyops.tracking.outbox import Outbox

        return Outbox(self.store, self.settings)

    @cached_property
    def pool(self) -> Pool | LocalPool:
        if self._goes_without_ray:
            from tinyops.cluster.local_worker import LocalPool

            return LocalPool(self.settings)
        from tinyops.cluster.pool import Pool

        return Pool(self.settings)

    @cached_property
    def banks(self) -> BankRegistry:
        from tinyops.tracking.banks import BankRegistry

        return BankRegistry(self.store)

    def run_log(self, run_id: str) -> RunLog:
        """Return the run's evaluations in the series of the settings."""
        from tinyops.tracking.run_log import RunLog

        return RunLog(self.store, run_id, self.settings.series)

    def __exit__(self, *_: object) -> None:
        if "pool" in vars(self):
            self.pool.close()
