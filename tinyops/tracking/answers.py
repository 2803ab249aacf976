"""The answers behind a gate or a comparison are kept in its run."""

import tempfile
from collections.abc import Collection
from pathlib import Path

from tinyops.records import Answer
from tinyops.tracking.record import ANSWERS, write_answers
from tinyops.tracking.store import Store


def store_answers(store: Store, run_id: str, folder: str, answers: Collection[Answer], private: bool) -> None:
    """Store the answers as an artifact in `folder`, without their text if the bank is private."""
    if answers:
        with tempfile.TemporaryDirectory() as scratch, store.calling("store the answers"):
            write_answers(Path(scratch), answers, private)
            store.client.log_artifact(run_id, str(Path(scratch, ANSWERS)), folder)
