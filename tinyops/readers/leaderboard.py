"""This module reads `lb.pickle`, tinyBenchmarks' Open LLM Leaderboard matrix, without running any code from it."""

import pickle
import re
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
import pandas as pd

from tinyops.errors import InputError
from tinyops.readers.files import reading
from tinyops.readers.mapping import numbered_id
from tinyops.records import Item

PICKLES = (".pickle", ".pkl")
_KEY = re.compile(r"harness_(?:hendrycksTest_(\w+)|(arc_challenge|hellaswag|truthfulqa|winogrande|gsm8k)(?:_mc)?)_\d+")
_SHUFFLE_SEED = 42
"""The leaderboard's harness shuffled each subscenario with this seed, and logged the answers in that order."""


def read_leaderboard(path: Path) -> tuple[pd.DataFrame, tuple[Item, ...]]:
    """Return a wide table and its items, which have no text and are numbered by their row in the data set."""
    items: list[Item] = []
    parts = []
    with reading(path), path.open("rb") as file:
        content = _Unpickler(file).load()
        models = [str(_plain(name)) for name in _plain(content["models"])]
        for key, part in content["data"].items():
            if not (name := _KEY.fullmatch(key)):
                raise InputError(f"{path} has the key {key!r}, which is no leaderboard scenario. Give lb.pickle.")
            scenario, subscenario = name[2] or "mmlu", name[1] or name[2]
            scores = np.asarray(_plain(part["correctness"]), dtype=float)
            if scores.shape[1:] != (len(models),):
                raise InputError(
                    f"{path}: {key!r} has the shape {scores.shape}. It needs items by {len(models)} models."
                )
            rows = list(range(len(scores)))
            Random(_SHUFFLE_SEED).shuffle(rows)
            parts.append(scores[np.argsort(rows)])
            items += [Item(numbered_id(scenario, subscenario, row), scenario, subscenario) for row in sorted(rows)]
        index = pd.Index(models, name="model")
        return pd.DataFrame(np.concatenate(parts).T, index, [item.item_id for item in items]), tuple(items)


class _Placeholder:
    """This records how a numpy object was pickled. Numpy's own constructors would let a file forge pointers."""

    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


def _array(data: Any, kind: _Placeholder, shape: tuple[int, ...] = (), order: str = "C") -> Any:
    if isinstance(data, list):  # an array of objects
        return data
    dtype = np.dtype(str(kind.arguments[0])).newbyteorder(kind.state[1])
    if dtype.kind not in "biufU":
        raise pickle.UnpicklingError(f"it holds an array of {dtype}")
    return np.frombuffer(data, dtype).reshape(shape, order="F" if order == "F" else "C")


def _plain(value: Any) -> Any:
    if not isinstance(value, _Placeholder):
        return value
    _, shape, kind, fortran, data = value.state
    return _array(data, kind, shape, "F" if fortran else "C")


class _Unpickler(pickle.Unpickler):
    """This unpickler builds only arrays and plain containers, and imports nothing."""

    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "numpy" and name in ("dtype", "ndarray", "_reconstruct"):
            return lambda *arguments: _Placeholder(*arguments)
        if module.partition(".")[0] == "numpy" and name in ("_frombuffer", "scalar"):
            return lambda *given: _array(*given) if name == "_frombuffer" else _array(given[1], given[0]).item()
        if (module, name) == ("_codecs", "encode"):  # how protocol 2 writes bytes
            return lambda text, _: text.encode("latin-1")
        if (module, name) == ("collections", "OrderedDict"):
            return lambda: {}
        raise pickle.UnpicklingError(f"it names {f'{module}.{name}'!r}, and may hold only arrays and plain containers")
