"""The program of a local worker's process. It calls an `Actor`'s methods as its parent asks, and ends with it."""

import gc
import os
import pickle
import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import suppress
from multiprocessing.connection import Connection

from tinyops.errors import TinyopsError, first_line


def serve(connection: Connection) -> None:
    """Reply to each call with its values, one or many, and then with its end or its error."""
    gc.disable()  # imports make millions of lasting objects, which the collector would walk again and again
    from tinyops.cluster.actor import Actor

    actor = Actor(*connection.recv())
    with suppress(Exception):  # the first call meets the same fault, and reports it
        actor.describe_engine()
    gc.freeze()
    gc.enable()
    while True:
        request = connection.recv_bytes()
        try:
            method, arguments = pickle.loads(request)
            returned = getattr(actor, method)(*arguments)
            for value in returned if isinstance(returned, Iterator) else [returned]:
                connection.send(("value", value))
            connection.send(("end", None))
        except Exception as error:
            traceback.print_exc()
            # Another library's error may not survive pickling.
            connection.send(("error", error if isinstance(error, TinyopsError) else RuntimeError(first_line(error))))


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)  # it returns when the parent's end of the pipe closes
    os.killpg(os.getpid(), signal.SIGKILL)  # it leads a group of its own, with whatever its engine has started


if __name__ == "__main__":
    threading.Thread(target=_end_with_parent, daemon=True).start()
    serve(Connection(int(sys.argv[1])))
