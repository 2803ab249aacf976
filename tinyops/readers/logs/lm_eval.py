"""This module reads the files that lm-eval writes with `--log_samples`."""

import json
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

from tinyops.readers.files import json_lines, read_json, reading
from tinyops.readers.logs.log import EXPORT_FIELD, Framing, Log, Reply, Sample
from tinyops.readers.matching import Document

_FILE_NAME = re.compile(r"(?:samples_)?(?P<task>.*?)(?:_(?P<time>\d{4}-\d\d-\d\dT[\d.-]+))?", re.DOTALL)
_NOT_METRICS = {"doc_id", "doc", "target", "arguments", "resps", "filtered_resps", "filter", "metrics"}
_NOT_METRICS |= {"doc_hash", "prompt_hash", "target_hash"}
_MODEL_ARGUMENTS = ("peft", "delta", "pretrained", "model", "model_id", "path", "engine")


def is_samples_file(path: Path) -> bool:
    return next((record.keys() >= {"doc_id", "doc"} for _, record in json_lines(path)), False)


def results_files(path: Path) -> list[Path]:
    """Return the results files that a path stands for: itself, or those written for it as `--output_path`.

    lm-eval names one `results_<time>.json`, or `step5_<time>.json` if it was given `step5.json`.
    """
    if path.suffix != ".json":
        return []
    if path.exists():
        return [path] if (_time(path) or path.match("results_*")) and _results(path) else []
    written = path.parent.glob("*.json")
    return sorted(file for file in written if file.stem == f"{path.stem}_{_time(file)}" and _results(file))


def samples_files(results: Path) -> list[Path]:
    """Return the samples files of the run that wrote a results file."""
    return sorted(results.parent.glob(f"samples_*_{_time(results) or results.stem.removeprefix('results_')}.jsonl"))


def read_samples(path: Path) -> Log:
    """Read a samples file. The model and its settings come from the results file beside it, if there is one."""
    name = _FILE_NAME.fullmatch(path.stem)
    assert name
    beside = sorted(path.parent.glob(f"*_{name['time']}.json")) if name["time"] else []
    results: dict[str, Any] = next(filter(None, map(_results, beside)), {})
    samples = []
    seen: Counter[Document] = Counter()
    with reading(path):
        reported = results.get("results", {}).get(name["task"], {})
        filters = list(dict.fromkeys(key.partition(",")[2] for key in reported if "," in key))
        for number, record in json_lines(path):
            document = _document(record)
            # Older logs repeat a document for each filter, in the results' order, without naming the filter.
            turn = seen[document]
            seen[document] += 1
            unnamed = filters[turn] if turn < len(filters) else f"filter-{turn + 1}" if turn else "none"
            suffix = f",{record.get('filter', unnamed)}".removesuffix(",none")
            scores = {metric + suffix: score for metric, score in _scores(record).items()}
            samples.append(Sample(document, f"{path}, line {number}", scores, reply=_reply(record)))
        shots = results.get("n-shot", {}).get(name["task"])
        model = _model(results) or path.resolve().parent.name
        return Log(str(path), model, name["task"], samples, shots, _framing(results))


def _time(path: Path) -> str | None:
    name = _FILE_NAME.fullmatch(path.stem)
    return name["time"] if name else None


def _results(path: Path) -> dict[str, Any]:
    """Return a results file's content, or nothing for another JSON file."""
    content = read_json(path)
    return content if isinstance(content, dict) and content.keys() & {"results", "n-shot"} else {}


def _framing(results: dict[str, Any]) -> Framing | None:
    if "chat_template" not in results:
        return None
    system, turns = (bool(results.get(key)) for key in ("system_instruction", "fewshot_as_multiturn"))
    return Framing(results["chat_template"], system, turns)


def _document(record: dict[str, Any]) -> Document:
    fields = record["doc"]
    if "task_data" in fields:  # Unitxt keeps the item there, beside the prompt that it made of it
        fields = json.loads(data) if isinstance(data := fields["task_data"], str) else data
    if EXPORT_FIELD in fields:
        exported = json.loads(fields[EXPORT_FIELD])
        fields = exported["fields"] | {"item_id": exported["item_id"]}
    document = Document.of(record["doc_id"], fields)
    if document.text_hash or document.source_id or "doc_hash" not in record:
        return document
    return replace(document, source_id=record["doc_hash"][:16])


def _scores(record: dict[str, Any]) -> dict[str, Any]:
    """Return a sample's score by metric. Metrics such as BLEU log only their inputs, and are left out."""
    metrics = record.get("metrics") or [name for name in record if name not in _NOT_METRICS]
    scores = {name: record.get(name) for name in metrics if not isinstance(record.get(name), list | dict)}
    fields = record["doc"]
    # Unitxt logs its inputs too, but names its rule, and this is the rule of its multiple-choice tasks.
    if (fields.get("metrics"), fields.get("postprocessors")) == (["metrics.accuracy"], ["processors.first_character"]):
        said, *right = (re.findall(r"\w", text)[:1] for text in (record["filtered_resps"][0], *fields["references"]))
        return dict.fromkeys(metrics, said in right) | scores
    return scores


def _reply(record: dict[str, Any]) -> Reply | None:
    """Return what the model was asked and gave, if the sample is of a task that tinyops exported."""
    fields = record["doc"]
    if EXPORT_FIELD not in fields:
        return None
    asked = record["arguments"]["gen_args_0"]["arg_0"]
    outputs = tuple(reply[0] if isinstance(reply[0], str) else reply[0][0] for reply in record["resps"])
    exported = json.loads(fields[EXPORT_FIELD])
    return Reply(exported["digests"], exported["fields"], asked, asked != fields["prompt"], outputs)


def _model(results: dict[str, Any]) -> str:
    arguments = results.get("config", {}).get("model_args") or {}
    if isinstance(arguments, str):
        arguments = dict(part.partition("=")[::2] for part in arguments.split(","))
    name = results.get("model_name") or next((arguments[key] for key in _MODEL_ARGUMENTS if key in arguments), "")
    # The checkpoints of one run often share a name on the hub.
    return "@".join([name, *(str(arguments[key]) for key in ("revision", "subfolder") if key in arguments)])
