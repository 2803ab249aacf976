"""Served models, judges and webhooks are called through this HTTP client, which retries and keeps secrets hidden."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

import requests
from requests.adapters import HTTPAdapter, Retry

from tinyops.errors import EndpointError, UnreachableError

_RETRIED_STATUSES = (408, 429, 500, 502, 503, 504)


class Endpoint:
    """An endpoint sends JSON requests to one server, from up to `concurrency` threads at once."""

    def __init__(
        self, url: str, key: str | None = None, timeout: float = 120, retries: int = 4, concurrency: int = 8
    ) -> None:
        self._url, self._key, self._timeout = url.rstrip("/"), key, timeout
        self.host = urlsplit(url).netloc.rpartition("@")[2]
        """Messages show only this part of the address, since its path or user name can be a secret."""
        retry = Retry(
            retries,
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
        try:
            method = "GET" if body is None else "POST"
            reply = self._http.request(method, self._url + path, json=body, timeout=self._timeout)
        except requests.RequestException as error:  # its text holds the whole address
            raise UnreachableError(
                f"{self.host} did not answer ({type(error).__name__}). Check that it runs."
            ) from None
        if not reply.ok:
            said = " ".join((reply.text.replace(self._key, "***") if self._key else reply.text).split())[:200]
            fault = UnreachableError if reply.status_code in _RETRIED_STATUSES else EndpointError
            raise fault(f"{self.host} answered {reply.status_code}: {said or reply.reason}. Check the server and key.")
        return reply

    def json(self, path: str, body: Mapping[str, Any] | None = None) -> Any:
        """Send a request as `send` does, and return the reply's parsed JSON."""
        try:
            return self.send(path, body).json()
        except requests.JSONDecodeError:
            raise EndpointError(f"{self.host} did not answer in JSON. Check the address.") from None
