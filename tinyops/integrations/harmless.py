"""Once training has begun, nothing that goes wrong in tinyops may end it."""

from collections.abc import Iterator
from contextlib import contextmanager

from tinyops.errors import first_line
from tinyops.progress import log


@contextmanager
def harmless(action: str) -> Iterator[None]:
    """Log any error as a warning that `action` failed, so that training goes on."""
    try:
        yield
    except Exception as error:
        log.warning("tinyops could not %s: %s. Training goes on.", action, first_line(error))
