"""Checkpoints that MLflow keeps are downloaded by the worker that scores them."""

import re
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from tinyops.errors import CheckpointError, first_line

if TYPE_CHECKING:
    from mlflow.entities.model_registry import ModelVersion

    from tinyops.tracking.store import Store

SCHEMES = ("runs:/", "models:/")
VERSION_URI = re.compile(r"models:/([^/@]+)(?:/(\d+)|@([\w-]+))")


def find_version(store: Store, uri: re.Match[str]) -> ModelVersion:
    """Return the registered version that a match of `VERSION_URI` names, by number or by alias."""
    find = store.client.get_model_version if uri[2] else store.client.get_model_version_by_alias
    return find(uri[1], uri[2] or uri[3])


def registered_source(store: Store, uri: str) -> str:
    """Return what a version was registered from. If there is none, that is left for the download to report."""
    from mlflow.exceptions import MlflowException

    with suppress(MlflowException):
        if match := VERSION_URI.fullmatch(uri):
            return find_version(store, match).source or ""
    return ""


def download_model(uri: str, tracking_uri: str, scratch: Path) -> Path:
    """Download a model into `scratch`, with the login of the worker's own environment."""
    import mlflow
    from mlflow.exceptions import MlflowException

    # The registry's look-ups ignore the arguments, and a worker's process serves nobody else.
    mlflow.set_tracking_uri(tracking_uri)
    try:
        return Path(mlflow.artifacts.download_artifacts(uri, dst_path=str(scratch), tracking_uri=tracking_uri))
    except MlflowException as error:
        raise CheckpointError(f"Could not download {uri} from MLflow: {first_line(error)}. Check the URI.") from error
