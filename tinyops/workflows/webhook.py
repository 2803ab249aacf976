"""Drift alerts and falls of a score are sent to the team's webhook, each once, however many processes see it."""

import html
import math
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import asdict
from typing import Any

from tinyops.endpoint import Endpoint
from tinyops.errors import PASSING_FAULTS, EndpointError, UnreachableError
from tinyops.progress import log
from tinyops.results import Fall
from tinyops.settings import Settings
from tinyops.tracking.lease import Lease

_SECONDS = 10


def announce(settings: Settings, subject: str, text: str, details: Mapping[str, Any]) -> bool:
    """Post `text` with its `details`, unless `subject` has been announced. Return whether this call delivered it."""
    if not settings.webhook_url:
        return False
    url = settings.webhook_url.get_secret_value()
    endpoint, body = Endpoint(url, timeout=_SECONDS), {"text": html.escape(text, quote=False), "mrkdwn": False}
    try:
        with ExitStack() as stack:
            mine = True  # while MLflow is down, an alert that comes twice is better than none
            with suppress(*PASSING_FAULTS):
                mine = stack.enter_context(Lease(settings, subject).taken(math.inf, rest_after_failure=0))
            if mine:
                endpoint.send(body={**body, **details})
            return mine
    except EndpointError, UnreachableError:  # a server's reply may repeat the secret address
        log.warning("The webhook at %s did not take the alert. Check webhook_url.", endpoint.host)
        return False


def announce_fall(settings: Settings, run_id: str, fall: Fall) -> None:
    """Post that a run's score has fallen."""
    subject = f"{run_id} {settings.series}.fall.{fall.step}.{fall.scenario}"
    details = {"fall": {"run_id": run_id, **asdict(fall)}}
    announce(settings, subject, f"At step {fall.step} of run {run_id}, {fall}.", details)
