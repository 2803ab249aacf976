"""JSON over HTTP, with retries: for served models, judges and webhooks."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

import requests
from requests.adapters import HTTPAdapter, Retry

from tinyops.errors import EndpointError, UnreachableError

_PASSING_FAULTS = (408, 429, 500, 502, 503, 504)


class Endpoint:
    """One server. It may be called from `concurrency` threads at once."""

    def __init__(
        self, url: str, key: str | None = None, timeout: float = 120, retries: int = 4, concurrency: int = 8
    ) -> None:
        self._url, self._key, self._timeout = url.rstrip("/"), key, timeout
        self.host = urlsplit(url).netloc.rpartition("@")[2]
        """All that a message may say of the address, whose path or user part can be a secret."""
        retry = Retry(
            retries,
            allowed_methods=None,
            status_forcelist=_PASSING_FAULTS,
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
        """POST `body`, or GET without one."""
        try:
            method = "GET" if body is None else "POST"
            reply = self._http.request(method, self._url + path, json=body, timeout=self._timeout)
        except requests.RequestException as error:  # its text holds the whole address
            raise UnreachableError(
                f"{self.host} did not answer ({type(error).__name__}). Check that it runs."
            ) from None
        if not reply.ok:
            said = " ".join((reply.text.replace(self._key, "***") if self._key else reply.text).split())[:200]
            fault = UnreachableError if reply.status_code in _PASSING_FAULTS else EndpointError
            raise fault(f"{self.host} answered {reply.status_code}: {said or reply.reason}. Check the server and key.")
        return reply

    def json(self, path: str, body: Mapping[str, Any] | None = None) -> Any:
        try:
            return self.send(path, body).json()
        except requests.JSONDecodeError:
            raise EndpointError(f"{self.host} did not answer in JSON. Check the address.") from None
