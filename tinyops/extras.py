"""Some features need libraries that are installed only on request."""

from importlib.util import find_spec
from pathlib import Path

from tinyops.errors import MissingExtraError


def require_lm_eval(subject: str, *others: str) -> Path:
    """Return lm-eval's folder without importing it, or say that `subject` needs it, or one of the `others`."""
    specs = {name: find_spec(name) for name in ("lm_eval", *others)}
    if missing := [name for name, spec in specs.items() if not spec]:
        raise MissingExtraError(f"{subject} need {missing[0]}, which is missing. Run `pip install 'tinyops[lm-eval]'`.")
    return Path(str(specs["lm_eval"] and specs["lm_eval"].origin)).parent


def require_extra(name: str, subject: str) -> None:
    """Say that `subject` needs the extra, if the library of the same name is missing."""
    if not find_spec(name):
        raise MissingExtraError(f"{subject} needs {name}, which is missing. Run `pip install 'tinyops[{name}]'`.")
