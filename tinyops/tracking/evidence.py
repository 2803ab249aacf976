"""The answers behind a decision, kept in its run."""

import tempfile
from collections.abc import Iterable
from dataclasses import asdict, replace
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from tinyops.records import Answer
from tinyops.tracking.record import ANSWERS
from tinyops.tracking.store import Store


def store_answers(store: Store, run_id: str, folder: str, answers: Iterable[Answer], private: bool) -> None:
    rows = [asdict(replace(answer, prompt="", output="") if private else answer) for answer in answers]
    if not rows:
        return
    with tempfile.TemporaryDirectory() as scratch, store.calling("store the answers"):
        pq.write_table(pa.Table.from_pylist(rows), path := Path(scratch, ANSWERS), compression="zstd")
        store.client.log_artifact(run_id, str(path), folder)
