"""A task is found by its name or file, and built by lm-eval's `TaskManager`.

To index all of lm-eval's 14,000 files would take over ten seconds, so only the folders that mention a name are read.
"""

import difflib
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

import lm_eval.tasks
from lm_eval.api.group import Group
from lm_eval.tasks import TaskManager
from lm_eval.tasks._index import Entry, Kind, TaskIndex
from lm_eval.tasks._yaml_loader import load_yaml

from tinyops.errors import InputError
from tinyops.tasks.choice import is_file

_WORD = re.compile(r"""[^\s"',:{}\[\]]+""")


def build(task: str) -> Any:
    """Return lm-eval's task or group. A tag's tasks come as a group without a score."""
    manager = TaskManager(include_defaults=False)
    name = _add_file(manager.task_index, Path(task)) if is_file(task) else task
    _add_built_in(manager.task_index, name, set())
    if name not in manager.task_index:
        words = {word for own in _words_by_folder().values() for word in own}
        near = [word for word in difflib.get_close_matches(name, words, 8) if word != name and _built_in(word)]
        hint = f"Did you mean {near[0]!r}? " if near else ""
        raise InputError(f"lm-eval has no task {name!r}. {hint}Give a name from `lm-eval ls tasks`, or a YAML file.")
    loaded = manager.load([name])
    if (kind := manager.task_index[name].kind) is not Kind.TAG:
        return next(iter(loaded["groups" if kind is Kind.GROUP else "tasks"].values()))
    group = Group(name)
    for member in loaded["tasks"].values():
        group.add(member)
    return group


def _add_file(index: dict[str, Entry], path: Path) -> str:
    """Index the file, and for a group the folder that it is in, as `--include_path` would. Return its name."""
    if not path.is_file():
        raise InputError(f"There is no task file {path}. Check the path.")
    config = load_yaml(path, resolve_func=False)
    if not isinstance(name := config.get("group") or config.get("task"), str):
        raise InputError(f"{path} names no task or group. Give it a line `task: NAME` or `group: NAME`.")
    own: dict[str, Entry] = {}
    TaskIndex.process_cfg(config, path, own)
    if own[name].kind is Kind.GROUP:
        index |= TaskIndex.build([path.parent])
    index[name] = own[name]
    return name


def _add_built_in(index: dict[str, Entry], name: str, seen: set[str]) -> None:
    """Index lm-eval's own entry of this name, unless the user has one, and then those of its members."""
    seen.add(name)
    if entry := index.get(name) or _built_in(name):
        index[name] = entry
        for member in entry.tags if entry.kind is Kind.TAG else _members(entry.cfg or {}):
            if member not in seen:
                _add_built_in(index, member, seen)


def _members(config: Mapping[str, Any]) -> Iterator[str]:
    members = config.get("task") if "group" in config else None
    for member in members if isinstance(members, list) else ():
        if isinstance(member, dict):
            yield str(member.get("group") or member.get("task"))
            yield from _members(member)
        else:
            yield str(member)


def _built_in(name: str) -> Entry | None:
    """Return the entry that lm-eval's whole index has: the first of this name, or a tag's tasks from all folders."""
    wanted = set(_WORD.findall(name))
    folders = [folder for folder, words in _words_by_folder().items() if wanted and wanted <= words]
    if not (entries := [entry for folder in folders if (entry := _index_of(folder).get(name))]):
        return None
    return replace(entries[0], tags={task for entry in entries if entry.kind is Kind.TAG for task in entry.tags})


@cache
def _index_of(folder: Path) -> dict[str, Entry]:
    return TaskIndex.build([folder])


@cache
def _words_by_folder() -> dict[Path, set[str]]:
    folders = sorted(path for path in Path(lm_eval.tasks.__file__).parent.iterdir() if path.is_dir())
    return {folder: _words_in(folder) for folder in folders}


def _words_in(folder: Path) -> set[str]:
    return set().union(*map(_words_of, folder.rglob("*.yaml")))


def _words_of(file: Path) -> set[str]:
    """Return the words of a file and of those that it includes, which often hold its tags."""
    words = _WORD.findall(file.read_text(errors="replace"))
    included = (file.parent / name for key, name in pairwise(words) if key == "include")
    return set(words).union(*(_words_of(path) for path in included if path.is_file()))
