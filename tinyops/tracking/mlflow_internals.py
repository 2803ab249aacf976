"""All that tinyops takes from MLflow beyond its public interface is here, with tests that fail when it changes.

MLflow raises one class of exception for most faults, so some can be told only by their wording.
"""

from mlflow.utils.credentials import get_default_host_creds
from mlflow.utils.rest_utils import http_request

NO_ANSWER = ("failed with exception", "timeout exception")
"""The server could not be reached."""
WRITE_CONFLICT = ("IntegrityError", "UniqueViolation", "Giving up after", "Failed to set tags")
"""Another process added the same row at the same time."""
UNITY_CATALOG = ("Unity Catalog",)
"""The registry is Unity Catalog, which refuses the request."""
_PING_SECONDS = 10


def says(error: Exception, wordings: tuple[str, ...]) -> bool:
    """Return whether the error has one of these wordings."""
    return any(wording in str(error) for wording in wordings)


def ping(uri: str) -> None:
    """Try the server once. MLflow's public calls would retry for four minutes before they report a wrong address."""
    http_request(get_default_host_creds(uri), "/health", "GET", max_retries=0, timeout=_PING_SECONDS)
