"""Keeping the libraries under tinyops from reporting to their makers, and secrets out of messages."""

import os
import re

NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_UPDATE_DOWNLOAD_COUNTS": "0",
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


def without_logins(text: str) -> str:
    """`text` without the passwords and tokens in its addresses. `abfs://container@account` holds none."""
    text = re.sub(r"(?<=://)[^/\s:@]*:(?!\d+(?:[/?\s]|$))\S*@|(?:(?<=http://)|(?<=https://))[^/\s]*@", "", text)
    return re.sub(r"(?i)([?&][\w-]*(?:password|token|key|secret|sig|signature)=)[^&\s]+", r"\1***", text)
