"""One evaluation is stored as a record: a folder with `record.json` and `answers.parquet`."""

import json
import secrets
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Literal

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import Field

from tinyops.bank.identity import BankIdentity
from tinyops.config import Frozen
from tinyops.errors import TrackingError
from tinyops.records import Answer, Origin
from tinyops.results import Result

FORMAT = 2
"""In format 1 an estimate names no estimator and no opening, and leaves the audit items out."""
RECORD = "record.json"
ANSWERS = "answers.parquet"
Kind = Literal["estimate", "samples", "full"]


class Record(Frozen):
    """The content of `record.json`. A step has at most one record of each kind for the same weights."""

    tinyops_record_format: int = FORMAT
    run_id: str
    series: str
    """The first part of the metrics' names."""
    kind: Kind
    step: int
    origin: Origin
    bank: BankIdentity
    result: Result
    metrics: dict[str, float]
    """They are named within the series."""
    stamp: str = ""
    """The state of the files as a watcher saw them, by which it knows them again without reading them."""
    seconds: Mapping[str, float] = {}
    """The time that the worker spent in `load` and in `model`."""
    work: Mapping[str, int] = {}
    """The engine's sequential `steps` and computed `tokens`. A server tells neither, and a cached answer takes none."""
    time: int = Field(default_factory=lambda: time.time_ns() // 10**6)
    id: str = Field(default_factory=lambda: secrets.token_hex(4))

    @property
    def artifact_path(self) -> str:
        return f"{self.series}/step-{self.step}/{self.kind}-{self.id}"


def write_record(folder: Path, record: Record, answers: Sequence[Answer], private: bool = False) -> None:
    """Write both of a record's files into `folder`."""
    (folder / RECORD).write_text(json.dumps(record.model_dump() | {"bank": record.bank.to_dict()}, indent=1))
    write_answers(folder, answers, private)


def write_answers(folder: Path, answers: Iterable[Answer], private: bool) -> None:
    """Write `answers.parquet`, without prompts and outputs if the bank is private."""
    rows = [
        asdict(replace(answer, prompt="", output="", further_outputs=()) if private else answer) for answer in answers
    ]
    pq.write_table(pa.Table.from_pylist(rows), folder / ANSWERS, compression="zstd")


def read_record(path: Path) -> Record:
    """Read a `record.json` of this format or an earlier one."""
    content = json.loads(path.read_bytes())
    if (version := content["tinyops_record_format"]) > FORMAT:
        raise TrackingError(f"A logged result has format {version}, and this tinyops reads up to {FORMAT}. Upgrade it.")
    return Record(**content)


def read_answers(path: Path) -> list[Answer]:
    """Read an `answers.parquet`."""
    rows = pq.ParquetFile(path).read().to_pylist()
    return [Answer(**row | {name: tuple(x) for name, x in row.items() if isinstance(x, list)}) for row in rows]
