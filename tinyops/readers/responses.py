"""Models' scores on items, from tables and logs."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from tinyops.errors import InputError
from tinyops.readers.blocks import LABELS as LABELS
from tinyops.readers.blocks import Block, average_trials, join
from tinyops.readers.cells import as_seen
from tinyops.readers.items import read_items
from tinyops.readers.layouts import read_layout
from tinyops.readers.leaderboard import PICKLES, read_leaderboard
from tinyops.readers.logs.find import find_logs
from tinyops.readers.logs.scores import Settle, score_logs
from tinyops.readers.matching import Matcher
from tinyops.readers.tables import Source
from tinyops.records import Item

Items = Sequence[Item] | Source | None
Metrics = str | Sequence[str] | None


def read_responses(*sources: Source, items: Items = None, metric: Metrics = None) -> pd.DataFrame:
    """One row per model: `model`, optionally `date`, `run` and `step`, then a score in [0, 1] or NaN per item.

    Sources are tables, logs or folders of logs, and are joined by model and item. Repeated trials are averaged.
    With `items`, answers are matched to them by id or text. `metric` chooses where a log has several.
    """
    block = average_trials(_read(sources, items, metric))
    if reserved := set(LABELS).intersection(block.item_ids):
        raise InputError(f"An item has the id {min(reserved)!r}, which is a column for models. Rename the item.")
    labels = block.rows[[name for name in LABELS if name in block.rows]]
    return pd.concat([labels, pd.DataFrame(block.scores, columns=block.item_ids, copy=False)], axis=1)


def read_trials(
    *sources: Source,
    items: Items = None,
    metric: Metrics = None,
    model: str | None = None,
    settle: Settle | None = None,
) -> pd.DataFrame:
    """One model's scores: a row per answered item, by id, and a column per trial. NaN where a trial has no score."""
    block = _read(sources, items, metric, settle)
    model = model and as_seen(model)
    models = list(dict.fromkeys(block.rows.model))
    if model not in models and (model is not None or len(models) > 1):
        listed = ", ".join(map(repr, models[:10])) + (f" and {len(models) - 10} more" if models[10:] else "")
        raise InputError(f"The answers are of {listed}. Choose one with --model.")
    own = (block.rows.model == (model or models[0])).to_numpy()
    return pd.DataFrame(block.scores[own].T, block.item_ids, list(block.rows.trial[own])).dropna(how="all")


def _read(sources: Sequence[Source], items: Items, metric: Metrics, settle: Settle | None = None) -> Block:
    if not sources:
        raise InputError("No responses were given. Give a table or a log.")
    matcher = Matcher(read_items(items) if isinstance(items, Source) else items)
    metrics = [metric] if isinstance(metric, str) else list(metric or ())
    blocks = []
    for source in sources:
        if isinstance(source, str | Path) and Path(source).suffix.lower() in PICKLES:
            source = read_leaderboard(Path(source))[0]
        logged = score_logs(find_logs(Path(source)), matcher, metrics, settle) if isinstance(source, str | Path) else []
        blocks += logged or [read_layout(source, matcher, metrics)]
    return join(blocks)
