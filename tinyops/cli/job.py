"""The command that was typed can be sent to a cluster as a Ray job."""

import shutil
import socket
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import typer

from tinyops.bank.ref import MANIFEST, BankRef
from tinyops.cli.output import RESULT_MARK
from tinyops.cluster.jobs import Job
from tinyops.privacy import without_logins
from tinyops.progress import log
from tinyops.settings import SUBMITTER_VARIABLE, Settings, absolute_store
from tinyops.tasks.choice import TaskChoice

_UPLOADED = {"bank", "items", "protocol", "fewshot", "policy", "templates", "responses"}
_ON_SHARED_STORAGE = {"checkpoint", "checkpoints", "folder", "tensorboard"}


def run_as_job(context: typer.Context, arguments: Mapping[str, Any], settings: Settings) -> int:
    """Submit the command with its small files, show its log, and return its exit status."""
    # Everybody who can see the cluster's jobs can read these, so logins come from the cluster's own environment.
    variables = {name: without_logins(value) for name, value in settings.as_variables().items()}
    if settings.tracking_uri:
        variables["TINYOPS_TRACKING_URI"] = without_logins(absolute_store(settings.tracking_uri))
    for name, model in (("TOKENIZER", settings.tokenizer), ("BASE_MODEL", settings.base_model)):
        if model and Path(model).exists():
            variables[f"TINYOPS_{name}"] = str(Path(model).absolute())
    for name in ("RAY_ADDRESS", "CACHE_DIR", "STATE_DIR", "WEBHOOK_URL"):
        variables.pop(f"TINYOPS_{name}", None)
    variables |= {SUBMITTER_VARIABLE: socket.gethostname(), "RAY_COLOR_PREFIX": "0"}
    with tempfile.TemporaryDirectory() as scratch:
        files = Path(scratch)
        words = [*context.command_path.split()[1:], *_words(context, arguments, files)]
        job = Job(str(settings.ray_address), words, variables, files if any(files.iterdir()) else None)
    log.info("Submitted as job %s.", job.id)
    try:
        return job.follow(_show)
    except KeyboardInterrupt:
        log.info("The job goes on. End it with `ray job stop --address %s %s`.", job.address, job.id)
        raise


def _show(line: str) -> None:
    if line.startswith(RESULT_MARK):
        print(line.removeprefix(RESULT_MARK))
    else:
        log.info("%s", line)


def _words(context: typer.Context, arguments: Mapping[str, Any], files: Path) -> Iterator[str]:
    positional = []
    for parameter in context.command.params:
        name = str(parameter.name)
        given = arguments.get(name)
        for value in given if isinstance(given, list | tuple) else [given]:
            if value is None or value is False:
                continue
            text = without_logins(_for_the_cluster(name, str(value), files))
            if parameter.param_type_name == "argument":
                positional.append(text)
            else:
                yield parameter.opts[0] if value is True else f"{parameter.opts[0]}={text}"
    yield from ("--", *positional)


def _for_the_cluster(name: str, value: str, files: Path) -> str:
    path = Path(value).expanduser()
    if name == "bank" and (parts := BankRef.parse(value).parts):
        return "+".join(_for_the_cluster(name, str(part), files) for part in parts)
    if name == "task":  # its file needs those beside it, so it is not uploaded
        return ",".join(TaskChoice.of(value).tasks)
    if name in _ON_SHARED_STORAGE and (path.exists() or (name in ("folder", "tensorboard") and "://" not in value)):
        return str(path.absolute())
    if name not in _UPLOADED or not path.exists() or (name == "bank" and not (path / MANIFEST).is_file()):
        return value
    copy = files / str(len(list(files.iterdir()))) / path.resolve().name
    copy.parent.mkdir()
    (shutil.copytree if path.is_dir() else shutil.copy)(path, copy)
    return f"./{copy.relative_to(files)}"
