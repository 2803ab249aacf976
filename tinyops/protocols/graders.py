"""Users can grade with functions of their own. A protocol holds a grader's name and version, never a path to code."""

import hashlib
import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from importlib.metadata import entry_points
from typing import Any

from pydantic import ConfigDict, model_validator

from tinyops.config import Frozen
from tinyops.errors import InputError, first_line
from tinyops.protocols import ifeval
from tinyops.records import Item

ENTRY_POINTS = "tinyops.graders"
GradeFunction = Callable[[Item, str], float | str | None]
_BUILT_IN: dict[str, Callable[[], Mapping[str, GradeFunction]]] = {"lm_eval.ifeval": ifeval.versions}
"""What loads each grader that comes with tinyops."""
_registered: dict[str, dict[str, GradeFunction]] = {}


class Grader(Frozen):
    """A grader refers to a grading function. It is given as a name, a name and a version, or the function itself."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    name: str
    version: str

    @model_validator(mode="before")
    @classmethod
    def _with_version(cls, given: Any) -> Any:
        if callable(given):
            return register_grader(given).model_dump()
        given = {"name": given} if isinstance(given, str) else given
        if isinstance(given, dict) and given.keys() == {"name"}:
            return given | {"version": list(_versions(str(given["name"])))[-1]}
        return given

    def function(self) -> GradeFunction:
        """Return the registered or installed function of this name and version."""
        versions = _versions(self.name)
        if self.version not in versions:
            raise InputError(
                f"The protocol needs version {self.version!r} of the grader {self.name!r}, and the one here is "
                f"{list(versions)[-1]!r}. Restore that version, or run `tinyops regrade` and fit the bank again."
            )
        return versions[self.version]


def register_grader(function: GradeFunction, name: str | None = None, version: str | None = None) -> Grader:
    """Register a grading function, so that protocols in this process can name it as their `grader`.

    Args:
        function: It takes an item and a model's output, and returns a score from 0 to 1 or one of the `categories`.
        name: The name that protocols use. By default it is the function's own.
        version: What identifies the function's behaviour. By default it is its `version` attribute, or else a hash of
            its source.

    Returns:
        The grader's name and version, as a protocol stores them.

    Example:
        >>> tinyops.register_grader(lambda item, output: float(len(output) < 80), name="brief", version="1")
        Grader(name='brief', version='1')
    """
    name = name or str(getattr(function, "__name__", type(function).__name__))
    grader = Grader(name=name, version=version or _version_of(function, name))
    versions = _registered.setdefault(name, {})
    versions.pop(grader.version, None)  # so that the latest stands last
    versions[grader.version] = function
    return grader


def registered_graders() -> dict[tuple[str, str], GradeFunction]:
    """Return the functions that this process has registered, by name and version, with each one's latest last."""
    return {(name, version): function for name, own in _registered.items() for version, function in own.items()}


def _versions(name: str) -> Mapping[str, GradeFunction]:
    """Return a grader's functions by version, with the latest last. Registered ones hide an installed one."""
    if name in _registered:
        return _registered[name]
    if name in _BUILT_IN:
        return _BUILT_IN[name]()
    installed = entry_points(group=ENTRY_POINTS)
    if name not in installed.names:
        raise InputError(
            f"No grader {name!r} is installed. Install a package with that entry point in {ENTRY_POINTS!r}. A script, "
            "but not a command, can instead call `tinyops.register_grader` first. "
            f"Known: {', '.join(sorted({*installed.names, *_registered, *_BUILT_IN}))}."
        )
    try:
        function = installed[name].load()
    except Exception as error:
        raise InputError(f"The grader {name!r} did not load: {first_line(error)}. Reinstall its package.") from error
    return {_version_of(function, name): function}


def _version_of(function: GradeFunction, name: str) -> str:
    """Return a function's `version` attribute, or else a hash of its source if that fully describes it."""
    if (version := getattr(function, "version", None)) is not None:
        return str(version)
    plain = inspect.unwrap(function)
    if inspect.isfunction(plain) and not plain.__closure__ and plain.__name__ != "<lambda>":
        with suppress(OSError):
            return hashlib.sha256(inspect.getsource(plain).encode()).hexdigest()[:12]
    raise InputError(
        f"The grader {name!r} is no plain function in a file, so its source cannot identify it. "
        "Give it a `version` attribute, or pass `version=` to `tinyops.register_grader`."
    )
