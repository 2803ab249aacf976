"""A comparison of templates is logged as a parent run, with a child for each template."""

import time
from collections.abc import Mapping
from typing import Any

from mlflow.entities import Metric
from mlflow.utils.mlflow_tags import MLFLOW_PARENT_RUN_ID

from tinyops.bank.identity import BankIdentity
from tinyops.procedures.prompts.race import Race
from tinyops.tracking.store import LONGEST_TAG, Store

PREFIX = "tinyops/prompts"


class ComparisonLog:
    """The runs of one comparison, which are created with this object."""

    def __init__(self, store: Store, bank: BankIdentity, templates: Mapping[str, Mapping[str, Any]]) -> None:
        self._store, self._client = store, store.client
        tags = {"tinyops.bank": bank.ref.as_text(), "tinyops.bank_digest": bank.digest}
        self.run_id = store.new_run(f"{len(templates)} prompt templates", tags)
        self.children = {name: store.new_run(name, tags | {MLFLOW_PARENT_RUN_ID: self.run_id}) for name in templates}
        with store.calling("store the templates"):
            for template, child in self.children.items():
                self._client.log_dict(child, dict(templates[template]), "template.json")

    def add(self, race: Race, step: int, checkpoint: str) -> None:
        """Log the race on one checkpoint."""
        self._log(self.run_id, step, {"best": race.best.score, "spread": race.spread})
        for standing in race.standings:
            numbers = {
                name: getattr(standing, name) for name in ("score", "low", "high", "rank", "chance_of_best", "asked")
            }
            self._log(self.children[standing.template], step, numbers)
        with self._store.calling("tag the run"):
            best = f"tie: {', '.join(race.tied)}" if race.tied else race.best.template
            for key, text in (("checkpoint", checkpoint), ("best", best), ("finding", race.finding)):
                self._client.set_tag(self.run_id, f"tinyops.prompts.{key}.{step}", text[:LONGEST_TAG], synchronous=True)

    def sum_up(self, findings: dict[str, Any], chart: Any) -> None:
        """Store the findings and the chart, in place of earlier ones."""
        with self._store.calling("store the comparison"):
            self._client.log_dict(self.run_id, findings, "comparison.json")
            self._client.log_figure(self.run_id, chart, "templates.png")

    def _log(self, run_id: str, step: int, numbers: Mapping[str, float]) -> None:
        now = time.time_ns() // 10**6
        points = [Metric(f"{PREFIX}/{name}", float(value), now, step) for name, value in numbers.items()]
        with self._store.calling("log the scores"):
            self._client.log_batch(run_id, points, synchronous=True)
