"""These are the errors that tinyops raises. Each message is one line: what was wrong, where, and what to do next."""

import re

from tinyops.privacy import without_logins


class TinyopsError(Exception):
    """Every error that tinyops raises derives from this class, and also from the matching built-in error.

    An error carries only its message, so it crosses process boundaries intact.

    Args:
        message: One line that says what was wrong, where, and what to do next.

    Example:
        >>> try:
        ...     tinyops.read_responses("missing.csv")
        ... except tinyops.TinyopsError as error:
        ...     print(error)
        Cannot read missing.csv: No such file or directory. Check the path.
    """


class InputError(TinyopsError, ValueError):
    """A file, setting or argument cannot be used."""


class MissingExtraError(TinyopsError, ImportError):
    """An optional package is not installed."""


class BankError(TinyopsError, ValueError):
    """A bank is missing, damaged, or unfit for what was asked of it."""


class CheckpointError(TinyopsError, OSError):
    """A checkpoint is missing, incomplete or damaged."""


class EngineError(TinyopsError, RuntimeError):
    """A model could not be loaded or run."""


class OutOfMemoryError(EngineError):
    """The device has too little memory for the model or the batch."""


class ContextTooShortError(EngineError):
    """A running engine was sized for shorter prompts, and must start again."""


class ClusterError(TinyopsError, RuntimeError):
    """Ray could not be reached, or could not place or keep a worker."""


class TrackingError(TinyopsError, RuntimeError):
    """MLflow refused a request."""


class LoginError(TrackingError):
    """MLflow refused the login, or the login lacks a permission."""


class DiskError(TinyopsError, OSError):
    """One of tinyops' own folders is full or cannot be written, so the same work may succeed later."""


class GradingError(TinyopsError, RuntimeError):
    """A grader or judge gave no score."""


class EndpointError(TinyopsError, RuntimeError):
    """A server refused a request, or its reply makes no sense."""


class UnreachableError(TinyopsError, ConnectionError):
    """A server is down or overloaded, so the same request may work later."""


class HubOutageError(CheckpointError, UnreachableError):
    """A model that a checkpoint needs could not be fetched from the hub, and may be later."""


PASSING_FAULTS = (UnreachableError, TrackingError, DiskError)
"""After one of these, a refused login aside, the same work may succeed later."""
_SIGNS_OF_NO_MEMORY = ("out of memory", "allocate memory", "KV cache", "cache blocks", "Free memory on device")


def is_out_of_memory(error: BaseException) -> bool:
    """Say whether another library's error means that a device has too little memory."""
    return isinstance(error, MemoryError) or any(sign in str(error) for sign in _SIGNS_OF_NO_MEMORY)


def first_line(error: BaseException) -> str:
    """Return the start of another library's error, without secrets and short enough to quote in one of ours."""
    # A line that ends in a colon has its cause on the next.
    lines = re.sub(r":\s*\n\s*", ": ", without_logins(str(error)).strip()).splitlines()
    return lines[0].rstrip(".")[:300] if lines else type(error).__name__
