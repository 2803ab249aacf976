"""This module turns a path or a hub name into a folder on this machine."""

import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from tinyops.checkpoints.files import ADAPTER_CONFIG, CONFIG, PICKLED_WEIGHTS, SMALL_FILES, WEIGHTS
from tinyops.checkpoints.layout import VERL_ADAPTER
from tinyops.errors import CheckpointError, HubOutageError, first_line
from tinyops.settings import Settings

_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?(@[\w./-]+)?")


def is_hub_name(ref: str) -> bool:
    """Say whether `ref` names a model on the hub. Where `out` exists, `out/checkpoint-9` is always a path."""
    return bool(_HUB_NAME.fullmatch(ref)) and not Path(ref.partition("/")[0]).exists()


def name_of_base(adapter_config: Mapping[str, Any]) -> str | None:
    """Return the folder or hub name of an adapter's base, with the revision that it was trained on."""
    name, revision = adapter_config.get("base_model_name_or_path"), adapter_config.get("revision")
    return f"{name}@{revision}" if name and revision and is_hub_name(name) else name


def find_folder(ref: str, settings: Settings, weights: bool) -> Path:
    """Return the folder that `ref` names. A hub's model is downloaded, with or without its `weights`."""
    if not is_hub_name(ref):
        return Path(ref).expanduser().absolute()
    from huggingface_hub import snapshot_download
    from huggingface_hub.errors import HFValidationError

    repository, _, revision = ref.partition("@")
    download = partial(snapshot_download, repository, revision=revision or None)

    def fetch(patterns: list[str], ignored: str | None = "*/*") -> Path:
        try:
            return Path(download(allow_patterns=patterns, ignore_patterns=ignored))
        except Exception as error:  # the hub's client raises its HTTP library's errors as well as its own
            status = getattr(getattr(error, "response", None), "status_code", 503)
            is_refusal = isinstance(error, HFValidationError) or (status < 500 and status != 429)
            raise (CheckpointError if is_refusal else HubOutageError)(
                f"{ref} is no folder here, and the hub did not give it ({first_line(error)}). Check the path or name; "
                "a private model needs HF_TOKEN."
            ) from error

    patterns = SMALL_FILES + ["*.py"] * settings.trust_remote_code
    folder = fetch(patterns + WEIGHTS * weights)
    if weights:  # the hub's client warns of patterns that match nothing
        fetch([CONFIG, ADAPTER_CONFIG, f"{VERL_ADAPTER}adapter_*"], ignored=None)
    if weights and settings.allow_pickle and not any(folder.glob("*.safetensors")):
        fetch(PICKLED_WEIGHTS)
    return folder
