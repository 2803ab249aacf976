"""The tags of a model version, in the form that its registry takes.

Unity Catalog refuses a key with a dot or a hyphen, and a value of over 1,000 characters. There, a key has underscores.
"""

import json
import re
from collections.abc import Mapping
from typing import Any

from mlflow.exceptions import MlflowException

from tinyops.tracking.store import LONGEST_TAG, Store, status_of

_LONGEST_CATALOG_TAG = 1000


def set_version_tags(store: Store, name: str, version: str, tags: Mapping[str, Any]) -> None:
    """Set the tags in their order. A list is stored as JSON, and any value is cut to fit."""
    is_catalog = False
    with store.calling(f"tag models:/{name}/{version}"):
        for key, value in tags.items():
            if not is_catalog:
                try:
                    store.client.set_model_version_tag(name, version, key, _fitted(value, LONGEST_TAG))
                    continue
                except MlflowException as error:
                    if status_of(error) != 400:
                        raise
                    is_catalog = True
            store.client.set_model_version_tag(name, version, _plain(key), _fitted(value, _LONGEST_CATALOG_TAG).strip())


def version_tag(tags: Mapping[str, str], key: str) -> str | None:
    """Return what `set_version_tags` has stored under `key`."""
    return tags.get(key, tags.get(_plain(key)))


def _plain(key: str) -> str:
    return re.sub(r"\W", "_", key)


def _fitted(value: Any, longest: int) -> str:
    if not isinstance(value, list | tuple):
        return str(value)[:longest]
    while len(text := json.dumps(value)) > longest:
        value = value[: len(value) * 9 // 10]
    return text
