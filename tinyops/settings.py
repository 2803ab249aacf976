"""This module defines what a user can set. Flags beat `TINYOPS_<NAME>` variables, which beat a YAML file."""

import json
import os
import re
import secrets
import shlex
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from platformdirs import user_cache_path, user_state_path
from pydantic import (
    Field,
    JsonValue,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    field_validator,
)
from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsConfigDict, SettingsError

from tinyops.config import Address, read_yaml, validating
from tinyops.errors import InputError
from tinyops.records import Weighting

EngineName = Literal["auto", "transformers", "vllm", "served"]
Dtype = Literal["auto", "float32", "bfloat16", "float16"]
DEFAULT_STORE = "mlflow.db"
SUBMITTER_VARIABLE = "TINYOPS_SUBMITTED_FROM"
"""Tells a Ray job the name of the machine that submitted it."""
_STANDARD_VARIABLES = {
    "tracking_uri": "MLFLOW_TRACKING_URI",
    "experiment": "MLFLOW_EXPERIMENT_NAME",
    "ray_address": "RAY_ADDRESS",
}
_RESERVED_VLLM_OPTIONS = {
    "model": "name the checkpoint instead",
    "hf_token": "set HF_TOKEN instead, since a job's settings are shown to the cluster",
    "max_model_len": "set max_length instead",
    "tensor_parallel_size": "set gpus_per_worker instead",
    **{name: f"use the setting {name} instead" for name in ("dtype", "tokenizer", "trust_remote_code")},
    **dict.fromkeys(("generation_config", "logprobs_mode"), "scores depend on its value"),
}
_RESERVED_SERVED_OPTIONS = ("model", "messages", "n", "stream", "max_tokens", "max_completion_tokens", "stop")
_PROTOCOLS_OWN_OPTIONS = ("temperature", "top_p", "seed", "chat_template_kwargs")
"""A server that refuses one of these may be spared it, but another value would make it another protocol."""


class Settings(BaseSettings):
    """Settings say where tinyops stores, runs and grades. docs/reference.md describes each one."""

    model_config = SettingsConfigDict(
        frozen=True, extra="forbid", env_prefix="TINYOPS_", env_ignore_empty=True, hide_input_in_errors=True
    )

    tracking_uri: Address | None = None
    experiment: str = "tinyops"
    experiment_folder: Annotated[str, Field(pattern=r"^/")] = "/Shared"
    series: Annotated[str, Field(pattern=r"^\w[\w-]{0,60}$")] = "tinyops"

    engine: EngineName = "auto"
    dtype: Dtype = "auto"
    batch_size: PositiveInt | None = None
    max_length: PositiveInt = 32768
    tokenizer: str | None = None
    base_model: str | None = None
    model_key: str | None = None
    convert_command: str | None = None
    convert_seconds: PositiveFloat = 3600
    trust_remote_code: bool = False
    allow_pickle: bool = False
    vllm_options: dict[str, JsonValue] = {}
    cache: bool = True
    cache_gb: PositiveFloat = 2
    cache_dir: Path = Field(default_factory=lambda: user_cache_path("tinyops"))
    state_dir: Path = Field(default_factory=lambda: user_state_path("tinyops"))

    served_url: Address | None = None
    served_concurrency: PositiveInt = 8
    served_options: dict[str, JsonValue] = {}
    served_revision: Annotated[str, Field(coerce_numbers_to_str=True)] | None = None
    judge_url: Address | None = None
    judge_calls: PositiveInt = 5000
    judge_concurrency: PositiveInt = 8
    judge_seconds: PositiveFloat = 120

    ray_address: Address | None = None
    cpus_per_worker: PositiveInt | None = None
    gpus_per_worker: NonNegativeFloat | None = None
    max_gpus: PositiveFloat | None = None
    idle_seconds: NonNegativeFloat | None = None
    placement_seconds: PositiveFloat = 600

    poll_seconds: PositiveFloat | None = None
    settle_seconds: NonNegativeFloat = 1
    held_gb: NonNegativeFloat = 200

    weighting: Weighting | None = None
    audit: NonNegativeInt = 25
    long_output: PositiveInt = 64
    history: bool = True
    baseline_items: NonNegativeInt = 2000
    seed: NonNegativeInt = 0

    drift_tolerance: Annotated[float, Field(ge=0.01, le=0.3)] | None = None
    webhook_url: SecretStr | None = None
    refit_items: NonNegativeInt = 40_000
    refit_cool_down_seconds: NonNegativeFloat = 6 * 3600

    @field_validator("webhook_url")
    @classmethod
    def _is_an_address(cls, url: SecretStr | None) -> SecretStr | None:
        if url is not None and not re.fullmatch(r"https?://[^\s/\[\]]+(/\S*)?", url.get_secret_value()):
            raise ValueError("give an address that starts with https:// or http://")
        return url

    @field_validator("convert_command")
    @classmethod
    def _is_one_command(cls, command: str | None) -> str | None:
        if command is not None and not ("{checkpoint}" in command and "{output}" in command):
            raise ValueError("put {checkpoint} and {output} where the program takes those paths")
        if operators := {"&&", "||", "|", ";", ">", "<"}.intersection(shlex.split(command or "")):
            raise ValueError(f"it runs without a shell, so put a command with {min(operators)} in a script")
        return command

    @field_validator("vllm_options")
    @classmethod
    def _are_the_users_to_set(cls, options: dict[str, JsonValue]) -> dict[str, JsonValue]:
        for name in sorted(options.keys() & _RESERVED_VLLM_OPTIONS):
            raise ValueError(f"{name} cannot be set here: {_RESERVED_VLLM_OPTIONS[name]}")
        return options

    @field_validator("served_options")
    @classmethod
    def _leave_the_protocol_alone(cls, options: dict[str, JsonValue]) -> dict[str, JsonValue]:
        for name, value in options.items():
            if name in _RESERVED_SERVED_OPTIONS:
                raise ValueError(f"{name} cannot be set here, as it follows from the model's name or the protocol")
            if name in _PROTOCOLS_OWN_OPTIONS and value is not None:
                raise ValueError(f"{name} follows from the protocol, and can only be null here, which leaves it out")
        return options

    def as_variables(self) -> dict[str, str]:
        """Return what the user has set, as environment variables for another tinyops process."""
        chosen = self.model_dump(mode="json", include=self.model_fields_set, exclude_none=True)
        chosen |= {name: json.dumps(value) for name, value in chosen.items() if isinstance(value, dict)}
        if self.webhook_url:
            chosen["webhook_url"] = self.webhook_url.get_secret_value()
        return {f"TINYOPS_{name.upper()}": str(value) for name, value in chosen.items()}

    def new_scratch_path(self) -> Path:
        """Return a place for one worker's downloads and merged adapters."""
        return self.cache_dir / "downloads" / secrets.token_hex(8)

    @property
    def caches_served(self) -> bool:
        """Say whether a served model's replies are reused. Only the user can vouch that its weights are the same."""
        return self.cache and bool(self.served_revision)

    @property
    def submits_jobs(self) -> bool:
        """Say whether `ray_address` is that of the Jobs API, not of the cluster itself."""
        return bool(self.ray_address and self.ray_address.startswith(("http://", "https://")))


def load_settings(config: str | Path | None = None, **flags: Any) -> Settings:
    """Return the settings from the flags, the environment and the YAML file `config`. A flag of None is not given."""
    from_file = (read_yaml(Path(config)) if config else None) or {}
    if not isinstance(from_file, dict):
        raise InputError(f"{config} must hold `name: value` lines.")
    standard = {name: os.environ[variable] for name, variable in _STANDARD_VARIABLES.items() if os.getenv(variable)}
    given = {name: value for name, value in flags.items() if value is not None}
    try:
        variables = EnvSettingsSource(Settings)()
    except SettingsError as error:
        raise InputError(f'Settings: {error}. Give it as JSON, such as {{"quantization": "fp8"}}.') from None
    with validating(f"Settings{f' in {config}' if config else ''}"):
        return Settings.model_validate(from_file | standard | variables | given)


def is_local_store(tracking_uri: str) -> bool:
    """Say whether an MLflow tracking URI names files on this machine, not a server."""
    return urlsplit(tracking_uri).scheme in ("sqlite", "file", "") and tracking_uri != "databricks"


def absolute_store(tracking_uri: str) -> str:
    """Return a tracking URI that names the same store from any working folder."""
    path = tracking_uri.removeprefix("sqlite:///")
    return tracking_uri if path == tracking_uri else f"sqlite:///{Path(path).absolute()}"
