"""A list in MLflow that only grows, and that every process sees in the same order.

Entry n is the parameter `n`, and a parameter can be set once only, so of two writers exactly one succeeds. The
parameters are those of runs that tinyops keeps for itself, the journal's pages, so that the training run has just one
that names the first page. A full page names the next, and never changes again.
"""

from functools import lru_cache

from mlflow.utils.mlflow_tags import MLFLOW_PARENT_RUN_ID, MLFLOW_RUN_NOTE

from tinyops.errors import TrackingError
from tinyops.tracking.store import UPKEEP_EXPERIMENT, Store

PAGE_SIZE = 250
"""Entries per page. Each look at the journal reads its last page, and Databricks allows a run 1,600 parameters."""
_NEXT = "next"


class Journal:
    """The journal that the parameter `key` of a run names, as it stood when this object was made."""

    def __init__(self, store: Store, run_id: str, key: str, first_page: str | None) -> None:
        self._store, self._run_id = store, run_id
        self.entries: list[str] = []
        self._page, self._link = first_page, (run_id, key)
        full_pages = _full_pages(store, run_id)
        while self._page:
            parameters = full_pages.get(self._page) or self._read(self._page)
            self.entries += [parameters[name] for name in sorted(parameters.keys() - {_NEXT}, key=int)]
            if len(parameters) < PAGE_SIZE:
                break
            if _NEXT in parameters:
                full_pages[self._page] = parameters
            self._link = self._page, _NEXT
            self._page = parameters.get(_NEXT)

    def try_to_add(self, entry: str) -> None:
        """Add the entry unless the journal has grown since it was read. Read it again to see which happened."""
        page = self._page or self._add_page()
        self._store.set_once(page, str(len(self.entries)), entry)

    def _add_page(self) -> str:
        store, name = self._store, f"Journal of {self._run_id}"
        tags = {MLFLOW_RUN_NOTE: f"It says which result holds each step of the run {self._run_id}. Keep it with that."}
        try:
            own = store.new_run(name, tags, UPKEEP_EXPERIMENT)
        except TrackingError:  # another user's experiment may be closed to this login, but the run's own is not
            experiment = store.run(self._run_id).info.experiment_id
            own = store.new_run_in(experiment, name, tags | {MLFLOW_PARENT_RUN_ID: self._run_id})
        store.set_once(*self._link, own)
        if (page := self._read(self._link[0])[self._link[1]]) != own:
            with store.calling("delete a spare run"):
                store.client.delete_run(own)
        return page

    def _read(self, page: str) -> dict[str, str]:
        """Return a page's parameters, which can still be read after somebody has deleted it."""
        with self._store.calling(f"read the run {page}, which is the journal of the run {self._run_id}"):
            return dict(self._store.client.get_run(page).data.params)


@lru_cache(maxsize=64)
def _full_pages(store: Store, run_id: str) -> dict[str, dict[str, str]]:
    """Return the full pages that this process has read for a run, by their ids."""
    return {}
