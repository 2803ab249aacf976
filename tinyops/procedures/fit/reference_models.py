"""The reference models' answers are read, lined up with the items, and checked."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from tinyops.bank.bank import columns_by_scenario
from tinyops.bank.fits import ReferenceModel
from tinyops.config import validating
from tinyops.errors import InputError
from tinyops.readers.items import read_items
from tinyops.readers.responses import LABELS, Metrics, read_responses
from tinyops.readers.tables import Source
from tinyops.records import Item

UNNAMED_SCENARIO = "benchmark"
FEWEST_MODELS = 4
LARGEST_FAMILY = 1 / 4


@dataclass(frozen=True)
class Reference:
    """The scores of the reference models on the items."""

    items: tuple[Item, ...]
    labels: pd.DataFrame
    """A row per model: `model`, and whichever other `LABELS` are known."""
    scores: np.ndarray  # (models, items), NaN where there is no answer

    @property
    def family_names(self) -> pd.Series:
        """Shared by models that are too alike to test one another: a run's, or a publisher's."""
        names = self.labels.model
        families = names.map(lambda name: re.split("/" if "/" in name else "[-_|]", name)[0].lower())
        # One team's models all bear its name, and then the name tells nothing.
        if families.value_counts().iloc[0] > LARGEST_FAMILY * len(names):
            families = names
        if "run" not in self.labels:
            return families
        families = families.where(self.labels.run.isna(), "run " + self.labels.run.astype(str))
        if families.value_counts().iloc[0] >= len(names) - 1:  # a lone run can only be tested on stretches of itself
            order = pd.to_numeric(self.labels.get("step", names), errors="coerce").fillna(0).rank(method="first") - 1
            return families + ", part " + (order * 4 // len(names) + 1).astype(int).astype(str)
        return families

    @property
    def families(self) -> np.ndarray:
        return pd.factorize(self.family_names)[0]

    @property
    def sources(self) -> np.ndarray:
        """Each model's source, numbered from 0. Those that name none count as one."""
        return pd.factorize(self.labels.reindex(columns=["source"]).source, use_na_sentinel=False)[0]

    @property
    def models(self) -> tuple[ReferenceModel, ...]:
        rows = self.labels.assign(family=self.family_names).to_dict("records")
        known = [{name: x if name == "step" else str(x) for name, x in row.items() if not pd.isna(x)} for row in rows]
        with validating("The responses' model, date, run and step"):
            return tuple(map(ReferenceModel.model_validate, known))


def read_reference(responses: Source | Sequence[Source], items: Source | None, metric: Metrics = None) -> Reference:
    """Read the responses, and refuse them if an item or a scenario has too few answers."""
    sources = [responses] if isinstance(responses, str | Path | pd.DataFrame) else list(responses)
    if not sources:
        raise InputError("No responses were given. Give a table with a row per model and a column per item.")
    listed = None if items is None else read_items(items)
    table = read_responses(*sources, items=listed, metric=metric)
    labels = table[[name for name in LABELS if name in table]]
    if listed is None:
        listed = tuple(Item(name, UNNAMED_SCENARIO, UNNAMED_SCENARIO) for name in table.columns.drop(labels.columns))
    ids = [item.item_id for item in listed]
    order = labels.model.argsort().to_numpy()  # the order of the rows must not change the bank
    labels, scores = labels.iloc[order], table.reindex(columns=ids).to_numpy(dtype=np.float32)[order]
    seen = ~np.isnan(scores)
    if len(unanswered := np.flatnonzero(~seen.any(axis=0))):
        raise InputError(
            f"No model answered {len(unanswered)} of the items, such as {ids[unanswered[0]]!r}. "
            "Add their answers, or remove the items."
        )
    for scenario, columns in columns_by_scenario(listed).items():
        if (count := seen[:, columns].any(axis=1).sum()) < FEWEST_MODELS:
            raise InputError(
                f"Only {count} models answered {scenario!r}, and a bank needs {FEWEST_MODELS}. "
                "Add models: about 40 make a useful bank."
            )
    used = seen.any(axis=1)
    return Reference(listed, labels[used].reset_index(drop=True), scores if used.all() else scores[used])
