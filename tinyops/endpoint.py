"""Served models, judges and webhooks are called through this HTTP client, which retries and keeps secrets hidden."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import requests
from requests.adapters import HTTPAdapter, Retry
from urllib3.exceptions import InvalidHeader

from tinyops.errors import EndpointError, InputError, UnreachableError
from tinyops.privacy import HIDDEN, without_logins

_RETRIED_STATUSES = (408, 429, 500, 502, 503, 504, 529)
_RETRIES = 4
_FILTER_CODE = re.compile(r'"code":\s*"(?:content_filter|invalid_prompt|data_inspection_failed)"')


class FilteredError(EndpointError):
    """A server's content filter refused this one request."""


class _Retry(Retry):
    def parse_retry_after(self, retry_after: str) -> float:
        """Return the seconds to wait, or 0 for the usual back-off. The library gives up on a value such as `1.5`."""
        with suppress(InvalidHeader):
            return super().parse_retry_after(retry_after)
        return 0


class Endpoint:
    """An endpoint sends JSON requests to one server, from up to `concurrency` threads at once.

    A request is repeated after a fault of the connection, and `busy_retries` times if the server says that it is busy.
    """

    def __init__(
        self, url: str, key: str = "", timeout: float = 120, busy_retries: int = _RETRIES, concurrency: int = 8
    ) -> None:
        self._url, self._key, self._timeout = url, (key := key.strip()), timeout
        self.host = urlsplit(url).netloc.rpartition("@")[2]
        """Messages show only this part of the address, since its path or user name can be a secret."""
        if not (key.isascii() and key.isprintable()):
            raise InputError(f"The key for {self.host} holds a line break or a character outside ASCII. Copy it again.")
        retry = _Retry(
            max(_RETRIES, busy_retries),
            connect=_RETRIES,
            read=_RETRIES,
            other=_RETRIES,
            allowed_methods=None,
            status_forcelist=_RETRIED_STATUSES,
            backoff_factor=0.5,
            raise_on_status=False,
            retry_after_max=60,
        )
        self._http = requests.Session()
        for scheme in ("http://", "https://"):
            self._http.mount(scheme, HTTPAdapter(max_retries=retry, pool_maxsize=concurrency))
        if key:
            self._http.headers["Authorization"] = f"Bearer {key}"

    def send(self, path: str = "", body: Mapping[str, Any] | None = None) -> requests.Response:
        """POST `body`, or GET if there is none, and return the reply. A failure that outlasts the retries raises."""
        place, mark, query = self._url.partition("?")
        url = place.rstrip("/") + path + mark + query if path else self._url
        try:
            method = "GET" if body is None else "POST"
            reply = self._http.request(method, url, json=body, timeout=self._timeout)
        except requests.RequestException as error:  # its text holds the whole address
            raise UnreachableError(
                f"{self.host} did not answer ({type(error).__name__}). Check that it runs."
            ) from None
        if not reply.ok:
            text = reply.text.replace(self._key, HIDDEN) if self._key else reply.text
            said = without_logins(" ".join(text[:10_000].split()))[:200]
            refusal = FilteredError if _FILTER_CODE.search(text) else EndpointError
            fault = UnreachableError if reply.status_code in _RETRIED_STATUSES else refusal
            raise fault(f"{self.host} answered {reply.status_code}: {said or reply.reason}. Check the server and key.")
        return reply

    def json(self, path: str, body: Mapping[str, Any] | None = None) -> Any:
        """Send a request as `send` does, and return the reply's parsed JSON."""
        try:
            return self.send(path, body).json()
        except requests.JSONDecodeError:
            raise EndpointError(f"{self.host} did not answer in JSON. Check the address.") from None
