import threading

import pytest

from tests.processes import wait_until
from tinyops.cluster.sharing import WorkerSharing


@pytest.mark.parametrize(("capacity", "waits"), [(1, True), (2, False)])
def test_scoring_waits_for_the_long_task_only_if_that_has_the_last_worker(capacity, waits):
    turns, scored = WorkerSharing(lambda: capacity), threading.Event()

    def score():
        with turns.scoring():
            scored.set()

    with turns.spare():
        threading.Thread(target=score).start()
        wait_until(lambda: turns.scorers or scored.is_set())
        assert (scored.wait(0.2), turns.wanted) == (not waits, waits)
    assert scored.wait(10)
