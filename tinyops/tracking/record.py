"""One evaluation as it is stored: a folder with `record.json` and `answers.parquet`."""

import json
import secrets
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from tinyops.errors import TrackingError
from tinyops.records import Answer, Origin

FORMAT = 2
"""In format 1 an estimate names no estimator, and leaves the audit items out."""
RECORD = "record.json"
ANSWERS = "answers.parquet"


@dataclass(frozen=True)
class Record:
    run_id: str
    series: str
    """The first part of the metrics' names."""
    kind: str
    """`estimate`, `full` or `samples`. A step has one record of each kind for the same weights."""
    step: int
    origin: Origin
    bank: dict[str, Any]
    """Its `ref`, its `digest`, the digests of its `protocols`, and the version of the `extractors` if it has any."""
    result: dict[str, Any]
    metrics: dict[str, float]
    """By name within the series."""
    stamp: str = ""
    """Of the files as a watcher saw them, by which it knows them again without reading them."""
    seconds: dict[str, float] = field(default_factory=dict)
    """That the worker spent in `load` and in `model`."""
    time: int = field(default_factory=lambda: time.time_ns() // 10**6)
    id: str = field(default_factory=lambda: secrets.token_hex(4))

    @property
    def artifact_path(self) -> str:
        return f"{self.series}/step-{self.step}/{self.kind}-{self.id}"


def extractors_of(bank: Mapping[str, Any]) -> int:
    """Return the version of the extractors in a `Record.bank`. Release 0.1 had the first, and recorded none."""
    return int(bank.get("extractors", 1))


def graded_alike(bank: Mapping[str, Any], other: Mapping[str, Any]) -> bool:
    """Return whether two values of `Record.bank` have the same items, protocols and extractors."""
    return bank["digest"] == other["digest"] and extractors_of(bank) == extractors_of(other)


def write_record(folder: Path, record: Record, answers: Sequence[Answer], private: bool = False) -> None:
    (folder / RECORD).write_text(json.dumps({"tinyops_record_format": FORMAT} | asdict(record), indent=1))
    write_answers(folder, answers, private)


def write_answers(folder: Path, answers: Iterable[Answer], private: bool) -> None:
    rows = [asdict(replace(answer, prompt="", output="") if private else answer) for answer in answers]
    pq.write_table(pa.Table.from_pylist(rows), folder / ANSWERS, compression="zstd")


def read_record(path: Path) -> Record:
    content = json.loads(path.read_bytes())
    if (version := content.pop("tinyops_record_format")) > FORMAT:
        raise TrackingError(f"A logged result has format {version}, and this tinyops reads up to {FORMAT}. Upgrade it.")
    return Record(**content | {"origin": Origin(**content["origin"])})


def read_answers(path: Path) -> list[Answer]:
    rows = pq.ParquetFile(path).read().to_pylist()
    return [Answer(**row | {"log_likelihoods": tuple(row["log_likelihoods"])}) for row in rows]
