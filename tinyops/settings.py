"""What a user can set: by flag, then environment (`TINYOPS_<NAME>`), then YAML file, then default."""

import os
from pathlib import Path
from typing import Any, Literal

from platformdirs import user_cache_path
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsConfigDict

from tinyops.config import read_yaml, validating
from tinyops.errors import InputError

EngineName = Literal["auto", "transformers", "vllm"]
Dtype = Literal["auto", "float32", "bfloat16", "float16"]
_MLFLOW_VARIABLES = {"tracking_uri": "MLFLOW_TRACKING_URI", "experiment": "MLFLOW_EXPERIMENT_NAME"}


class Settings(BaseSettings):
    model_config = SettingsConfigDict(frozen=True, extra="forbid", env_prefix="TINYOPS_", env_ignore_empty=True)

    tracking_uri: str | None = None
    experiment: str | None = None

    engine: EngineName = "auto"
    dtype: Dtype = "auto"
    batch_size: PositiveInt | None = None
    max_length: PositiveInt = 32768
    tokenizer: str | None = None
    trust_remote_code: bool = False
    allow_pickle: bool = False
    cache: bool = True
    cache_dir: Path = Field(default_factory=lambda: user_cache_path("tinyops"))

    gpus_per_worker: NonNegativeFloat | None = None
    max_gpus: PositiveFloat | None = None
    idle_seconds: NonNegativeFloat = 300
    placement_seconds: PositiveFloat = 600

    audit: NonNegativeInt = 0
    seed: NonNegativeInt = 0


def load_settings(config: str | Path | None = None, **flags: Any) -> Settings:
    """Flags that are None were not given."""
    from_file = (read_yaml(Path(config)) if config else None) or {}
    if not isinstance(from_file, dict):
        raise InputError(f"{config} must hold `name: value` lines.")
    from_mlflow = {name: os.environ[variable] for name, variable in _MLFLOW_VARIABLES.items() if os.getenv(variable)}
    given = {name: value for name, value in flags.items() if value is not None}
    with validating(f"Settings{f' in {config}' if config else ''}"):
        return Settings.model_validate(from_file | from_mlflow | EnvSettingsSource(Settings)() | given)
