"""This module reads Inspect's logs: `.json` files, and `.eval` files, which are zip files of the same parts."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tinyops.readers.files import open_zip, read_json, reading
from tinyops.readers.logs.log import Log, Sample
from tinyops.readers.matching import Document

_OPENING = re.compile(rb'"eval":\s*\{')
_SAMPLE_MEMBER = re.compile(r"samples/.*_epoch_\d+(/sample)?\.json", re.DOTALL)
_GRADES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}  # N is a refusal to answer, which Inspect counts as wrong


def is_json_log(path: Path) -> bool:
    with reading(path), path.open("rb") as file:
        return bool(_OPENING.search(file.read(500)))


def read_json_log(path: Path) -> Log:
    content = read_json(path)
    with reading(path):
        return _log(path, content["eval"], content.get("samples") or ())


def read_eval_log(path: Path) -> Log:
    with reading(path), open_zip(path) as archive:
        members = dict.fromkeys(archive.namelist())  # a sample that was written again counts once, as its last copy
        header = "header.json" if "header.json" in members else "_journal/start.json"  # a run that never finished
        samples = (json.loads(archive.read(name)) for name in members if _SAMPLE_MEMBER.fullmatch(name))
        return _log(path, json.loads(archive.read(header))["eval"], samples)


def _log(path: Path, run: dict[str, Any], samples: Iterable[dict[str, Any]]) -> Log:
    return Log(str(path), run["model"], run["task"].rpartition("/")[2], [_sample(path, one) for one in samples])


def _sample(path: Path, sample: dict[str, Any]) -> Sample:
    metadata = sample.get("metadata") or {}
    fields = {name: metadata[name] for name in ("item_id", "subject", "category") if name in metadata}
    fields |= {"id": sample["id"], "question": _question(sample), "choices": sample.get("choices")}
    scores: dict[str, Any] = {}
    for scorer, score in (sample.get("scores") or {}).items():
        value = score["value"]
        parts = {f"{scorer},{key}": part for key, part in value.items()} if isinstance(value, dict) else {scorer: value}
        scores |= {name: _GRADES.get(str(part), part) for name, part in parts.items()}
    return Sample(Document.of(sample["id"], fields), f"{path}, sample {sample['id']!r}", scores, str(sample["epoch"]))


def _question(sample: dict[str, Any]) -> str:
    content = sample["input"]
    if isinstance(content, list):
        content = next((message["content"] for message in reversed(content) if message["role"] == "user"), "")
    texts = [content] if isinstance(content, str) else [part.get("text", "") for part in content]
    attachments = sample.get("attachments") or {}
    return "".join(attachments.get(text.removeprefix("attachment://"), text) for text in texts)
