"""A lease admits one process at a time, on any machine. A turn is claimed by a parameter, which is set only once."""

import contextlib
import json
import secrets
import threading
import time
from collections.abc import Iterator

import xxhash

from tinyops.errors import TinyopsError
from tinyops.settings import Settings
from tinyops.tracking.store import UPKEEP_EXPERIMENT, Store

SECONDS = 180
"""How long a turn outlasts its holder's last sign of life."""


def upkeep_run(settings: Settings, name: str) -> tuple[Store, str]:
    """Return the store and id of tinyops' own run of this name, whichever experiment the caller logs to."""
    store = Store(settings.model_copy(update={"experiment": UPKEEP_EXPERIMENT}))
    return store, store.run_for("tinyops.upkeep", xxhash.xxh3_64_hexdigest(name.encode()), name)


class Lease:
    """The right to work on a subject, such as refitting one bank."""

    def __init__(self, settings: Settings, subject: str) -> None:
        self._store, self._run_id = upkeep_run(settings, subject)
        self._number = -1

    @contextlib.contextmanager
    def taken(self, rest_after_success: float, rest_after_failure: float) -> Iterator[bool]:
        """Yield True with the lease held, or False while another holds it or its rest after the last turn lasts."""
        if not self._take({"succeeded": rest_after_success, "failed": rest_after_failure}):
            yield False
            return
        ending, state = threading.Event(), "interrupted"
        (beating := threading.Thread(target=self._beat, args=[ending], daemon=True)).start()
        try:
            yield True
            state = "succeeded"
        except Exception:
            state = "failed"
            raise
        finally:
            ending.set()
            beating.join()
            self._say(state)

    @property
    def is_lost(self) -> bool:
        """Whether this turn lapsed, as in a long outage, and another has begun."""
        return f"turn.{self._number + 1}" in self._store.run(self._run_id).data.params

    def _take(self, rests: dict[str, float]) -> bool:
        data = self._store.run(self._run_id).data
        self._number = len(data.params)
        if claim := data.params.get(last := f"turn.{self._number - 1}"):
            news = json.loads(data.tags.get(last, claim))
            if time.time() < news["time"] + ({"running": SECONDS, "interrupted": 0} | rests)[news["state"]]:
                return False
        key, claim = f"turn.{self._number}", json.dumps(_news("running") | {"holder": secrets.token_hex(8)})
        self._store.set_once(self._run_id, key, claim)
        return bool(self._store.run(self._run_id).data.params[key] == claim)

    def _beat(self, ending: threading.Event) -> None:
        while not ending.wait(SECONDS / 6):
            self._say("running")

    def _say(self, state: str) -> None:
        with contextlib.suppress(TinyopsError), self._store.calling("tag the run"):  # unheard, the turn lapses
            self._store.client.set_tag(self._run_id, f"turn.{self._number}", json.dumps(_news(state)), synchronous=True)


def _news(state: str) -> dict[str, object]:
    return {"state": state, "time": time.time()}
