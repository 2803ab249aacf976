"""Models' scores on items are read from tables and from other tools' logs."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from tinyops.errors import InputError
from tinyops.readers.blocks import LABELS, Block, average_trials, join
from tinyops.readers.cells import canonical_name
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
    r"""Read several models' scores into one table, joining the sources by model and item.

    Args:
        *sources: Data frames, or paths of tables, logs or folders of logs. Repeated trials are averaged.
        items: The items, or a file of them, to which answers are matched by id or by text.
        metric: The metric to read where a source has several. Of a list, the first that it has is used.

    Returns:
        A row per model: `model`, any of `date`, `run`, `step`, `source` and `protocol`, then a score in [0, 1] or
        NaN per item.

    Example:
        >>> from pathlib import Path
        >>> _ = Path("scores.csv").write_text("model,item_id,score\nsmall,q1,0\nsmall,q2,1\nlarge,q1,1\n")
        >>> tinyops.read_responses("scores.csv")
           model   q1   q2
        0  small  0.0  1.0
        1  large  1.0  NaN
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
    """Read one model's scores with its repeated trials kept apart, as `bayes_at_n` and `pass_at_k` take them.

    Args:
        *sources: Data frames, or paths of tables, logs or folders of logs.
        items: The items, or a file of them, to which answers are matched by id or by text.
        metric: The metric to read where a source has several. Of a list, the first that it has is used.
        model: The model to read, if the sources hold more than one.
        settle: A function that narrows each log's scores before they are read, as a bank does to pick its metric.

    Returns:
        A row per answered item, indexed by id, and a column per trial. A trial without a score is NaN.

    Example:
        >>> import pandas as pd
        >>> table = pd.DataFrame({"item_id": ["q1", "q1", "q2"], "trial": [1, 2, 1], "score": [1, 0, 1]})
        >>> tinyops.read_trials(table)
              1    2
        q1  1.0  0.0
        q2  1.0  NaN
    """
    block = _read(sources, items, metric, settle)
    model = model and canonical_name(model)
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
