import secrets
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tinyops.settings import load_settings
from tinyops.tracking import lease
from tinyops.tracking.lease import Lease


@pytest.fixture
def new_lease():
    subject = secrets.token_hex(4)
    return lambda: Lease(load_settings(experiment=secrets.token_hex(4)), subject)


def gets(one, rest=0):
    with one.taken(rest, 0) as mine:
        return mine


def test_one_of_many_gets_the_turn_and_the_others_wait_out_the_rest(new_lease):
    rivals = [new_lease() for _ in range(4)]
    with ThreadPoolExecutor(4) as threads:
        assert sum(threads.map(lambda one: gets(one, rest=60), rivals)) == 1
    assert gets(new_lease())


def test_a_live_holder_keeps_its_turn_and_a_silent_one_loses_it(new_lease, monkeypatch):
    monkeypatch.setattr(lease, "SECONDS", 1)
    holder, rival = new_lease(), new_lease()
    with holder.taken(0, 0):
        time.sleep(1.1)
        assert not gets(rival)
        assert not holder.is_lost
        monkeypatch.setattr(holder, "_say", lambda state: None)  # as if it were killed
        time.sleep(1.2)
        assert gets(rival)
        assert holder.is_lost
