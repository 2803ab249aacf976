"""Keeping linear algebra on one thread."""

from collections.abc import Iterator
from contextlib import contextmanager

import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS, so that the controller finds it)
from threadpoolctl import ThreadpoolController

_controller = ThreadpoolController()


@contextmanager
def one_thread() -> Iterator[None]:
    """The matrices here are small. On a busy machine, threads that wait for each other are ten times as slow."""
    with _controller.limit(limits=1, user_api="blas"):
        yield
