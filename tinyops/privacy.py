"""Switches that keep the libraries under tinyops from reporting to their makers."""

import os

NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    "VLLM_NO_USAGE_STATS": "1",
}


def set_defaults(variables: dict[str, str]) -> None:
    """Set the environment variables that the user has not."""
    for name, value in variables.items():
        os.environ.setdefault(name, value)
