"""A task is a program, and can raise anything. Its errors become one line that names a remedy."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePath

from tinyops.errors import InputError, TinyopsError, first_line

CONSENT = "Give --confirm-run-unsafe-code, and only in a sandbox."
_CODE_VARIABLE = "HF_ALLOW_CODE_EVAL"


def is_of_the_setup(error: BaseException) -> bool:
    """Say whether a package or NLTK's data is missing, which is no fault of one item."""
    return isinstance(error, ImportError) or (type(error) is LookupError and "nltk" in str(error).lower())


def where(error: BaseException) -> str:
    """Return the error's type and place, without its message, which may quote a private item."""
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} in line {place.lineno} of {PurePath(place.filename).name}"


@contextmanager
def explaining(action: str) -> Iterator[None]:
    """Turn any error into an `InputError` that says that lm-eval could not do `action`."""
    try:
        yield
    except TinyopsError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(f"lm-eval could not {action}: {_cause_and_remedy(error)}") from None


def _cause_and_remedy(error: BaseException) -> str:
    if _CODE_VARIABLE in str(error):
        return f"it runs code that the model writes, and needs {_CODE_VARIABLE}=1. {CONSENT}"
    if isinstance(error, ImportError):
        return f"{first_line(error)}. Install what the task imports."
    if is_of_the_setup(error):
        return "NLTK's data is missing. Run `python -m nltk.downloader punkt_tab`, or set NLTK_DATA to a copy."
    if isinstance(error, OSError):
        return f"{first_line(error)}. Check its dataset_path and data_files, and that the hub can be reached."
    return f"{first_line(error)} ({where(error)}). Check the task."
