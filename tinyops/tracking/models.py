"""Checkpoints that MLflow keeps are downloaded by the worker that scores them."""

from pathlib import Path

from tinyops.errors import CheckpointError, first_line

SCHEMES = ("runs:/", "models:/")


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
