"""A task's version is a hash of all that decides its prompts and scores, wherever its files are."""

import ast
import hashlib
import inspect
import json
from collections.abc import Sequence
from dataclasses import is_dataclass
from functools import partial
from pathlib import Path
from typing import Any

from lm_eval.api.task import ConfigurableTask

_OF_NO_EFFECT = {"task_alias", "tag", "metadata", "dataset_path", "dataset_name", "dataset_kwargs", "custom_dataset"}
"""These are labels, or say where the documents are, which are hashed themselves."""


def version_of(task: Any, documents: Sequence[Any]) -> str:
    """Return a hash of the task's settings, the files of its functions, its documents and its pool of shots."""
    settings = {name: value for name, value in vars(task.config).items() if name not in _OF_NO_EFFECT and value}
    code = None if type(task) is ConfigurableTask else type(task)
    pool = getattr(getattr(task, "sampler", None), "df", None)
    delimiters = task.config.target_delimiter, task.config.fewshot_delimiter, task.config.num_fewshot
    content = json.dumps([settings, delimiters, code, documents, pool], default=_as_data)
    return hashlib.sha256(content.encode()).hexdigest()


def _as_data(value: Any) -> Any:
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if inspect.isfunction(value) or inspect.isclass(value) or inspect.ismethod(value):
        return [value.__qualname__, _code_around(value)]
    if is_dataclass(value):
        return vars(value)
    return type(value) if callable(value) else str(value)


def _code_around(function: Any) -> str | None:
    """Return the whole file that holds the function, and so its helpers, without comments and layout."""
    try:
        return ast.unparse(ast.parse(Path(inspect.getfile(inspect.unwrap(function))).read_bytes()))
    except OSError, TypeError, SyntaxError, ValueError:  # it is compiled
        return None
