"""The reference models' answers, lined up with the items and checked."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from tinyops.bank.bank import columns_by_scenario
from tinyops.errors import InputError
from tinyops.readers.items import read_items
from tinyops.readers.responses import LABELS, read_responses
from tinyops.readers.tables import Source
from tinyops.records import Item

UNNAMED_SCENARIO = "benchmark"
FEWEST_MODELS = 4
LARGEST_FAMILY = 1 / 4


@dataclass(frozen=True)
class Reference:
    items: tuple[Item, ...]
    labels: pd.DataFrame
    """A row per model: `model`, and whichever of `date`, `run` and `step` are known."""
    scores: np.ndarray  # (models, items), NaN where there is no answer

    @property
    def families(self) -> np.ndarray:
        """A number per model, shared by those that are too alike to test one another: a run's, or a publisher's."""
        names = self.labels.model
        families = names.map(lambda name: re.split("/" if "/" in name else "[-_|]", name)[0].lower())
        # One team's models all bear its name, and then the name tells nothing.
        if families.value_counts().iloc[0] > LARGEST_FAMILY * len(names):
            families = names
        if "run" in self.labels and self.labels.run.nunique(dropna=False) > 1:
            families = families.where(self.labels.run.isna(), "run " + self.labels.run.astype(str))
        return pd.factorize(families)[0]


def read_reference(responses: Source | Sequence[Source], items: Source | None) -> Reference:
    sources = list(responses) if isinstance(responses, list | tuple) else [responses]
    if not sources:
        raise InputError("No responses were given. Give a table with a row per model and a column per item.")
    table = read_responses(*sources).sort_values("model")  # the order of the rows must not change the bank
    labels = table[[name for name in LABELS if name in table]]
    answered = table.columns.drop(labels.columns)
    if items is None:
        listed = tuple(Item(item_id, UNNAMED_SCENARIO, UNNAMED_SCENARIO) for item_id in answered)
    else:
        listed = read_items(items)
    ids = [item.item_id for item in listed]
    if len(unknown := answered.difference(ids, sort=False)):
        raise InputError(
            f"The responses have {len(unknown)} columns that are not among the items, such as {unknown[0]!r}. "
            "Add them to the items file, or remove them."
        )
    scores = table.reindex(columns=ids).to_numpy(dtype=np.float32)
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
