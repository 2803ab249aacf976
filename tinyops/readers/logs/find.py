"""This module finds the logs at a path, and hands each to the reader for the tool that wrote it."""

from collections.abc import Iterator
from pathlib import Path

from tinyops import progress
from tinyops.errors import InputError
from tinyops.readers.logs import helm, inspect_ai, lm_eval
from tinyops.readers.logs.log import Log
from tinyops.readers.tables import JSON_LINES

_KEEP_SAMPLES = "Run lm-eval with --log_samples, and Inspect without --no-log-samples."


def find_logs(path: Path) -> Iterator[Log]:
    """Yield the logs at a path. A file that is no log yields nothing, but a folder must hold one, at any depth."""
    results = [] if path.is_dir() else lm_eval.results_files(path)
    if path.is_dir():
        files = sorted(file for file in path.rglob("*") if _may_be_log(file))
    elif results:
        files = [file for one in results for file in lm_eval.samples_files(one)]
    else:
        files = [path]
    empty, found = [], False
    for log in filter(None, map(_read, files)):
        if log.samples:
            found = True
            yield log
        else:
            empty.append(log.name)
    if empty and not found:
        raise InputError(f"{empty[0]} has no samples, only totals. {_KEEP_SAMPLES}")
    if not found and (path.is_dir() or results):
        raise InputError(f"Found no samples logged by lm-eval, Inspect or HELM at {path}. {_KEEP_SAMPLES}")
    for name in empty:
        progress.log.warning("%s has no samples, and is left out.", name)


def _may_be_log(file: Path) -> bool:
    if file.name.startswith(".") or file.name in (helm.STATE, helm.SPEC) or not file.is_file():
        return False
    return file.suffix in (".eval", ".json") or file.match("samples_*.jsonl")


def _read(file: Path) -> Log | None:
    suffix = file.suffix.lower()
    if file.name in (helm.STATS, helm.STATE, helm.SPEC):
        return helm.read_run(file.parent)
    if suffix == ".eval":
        return inspect_ai.read_eval_log(file)
    if suffix == ".json" and inspect_ai.is_json_log(file):
        return inspect_ai.read_json_log(file)
    if suffix in JSON_LINES and lm_eval.is_samples_file(file):
        return lm_eval.read_samples(file)
    return None
