"""The estimators' matrices are small, so their linear algebra runs on one thread."""

from collections.abc import Iterator
from contextlib import contextmanager

import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS, so that the controller finds it)
from threadpoolctl import ThreadpoolController

_controller = ThreadpoolController()


@contextmanager
def one_thread() -> Iterator[None]:
    """Limit BLAS to one thread in the block. On a busy machine, threads that wait on each other are far slower."""
    with _controller.limit(limits=1, user_api="blas"):
        yield
