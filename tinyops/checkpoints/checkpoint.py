"""A checkpoint that has been found whole, and what identifies it."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import xxhash

from tinyops.checkpoints.files import ADAPTER_CONFIG, CONFIG, read_json, tensor_shapes, weight_files
from tinyops.errors import CheckpointError

TRAINER_STATE = "trainer_state.json"
_STEP_IN_NAME = re.compile(r"(?:checkpoint|ckpt|step|iter(?:ation)?)s?[-_=]?(\d+)(?:[-_.]|$)|^(\d+)$", re.IGNORECASE)
_TOKENIZER_PARTS = ("*token*.json", "*.model", "vocab.json", "merges.txt", "tekken.json", "chat_template.*")
_INCIDENTAL_SETTINGS = {"transformers_version", "_name_or_path", "use_cache", "pad_token_id", "dtype", "torch_dtype"}


@dataclass(frozen=True)
class Checkpoint:
    name: str
    """As the user gave it."""
    folder: Path
    tokenizer: Path
    tokenizer_fingerprint: str
    fingerprint: str
    """Of the weights and their configuration; an adapter's covers its base too."""
    architecture: str
    """Equal for checkpoints whose weights can replace each other in a running engine."""
    step: int | None = None
    base: "Checkpoint | None" = None
    """The model under a LoRA adapter."""
    written: tuple[tuple[Path, int], ...] = ()
    """When each weight file was last changed, as of the fingerprint."""

    def check_unchanged(self) -> None:
        """Weights are mapped from their files, so one that is overwritten changes even a loaded model."""
        if any(path.exists() and path.stat().st_mtime_ns != time for path, time in self.written):
            raise CheckpointError(f"{self.name} was overwritten while it was being evaluated. Evaluate it again.")

    @property
    def model(self) -> "Checkpoint":
        return self.base or self


def describe_checkpoint(
    name: str, folder: Path, tokenizer: Path, base: Checkpoint | None = None, allow_pickle: bool = False
) -> Checkpoint:
    weights = weight_files(folder, allow_pickle)
    written = tuple((path, path.stat().st_mtime_ns) for path in weights) + (base.written if base else ())
    config = read_json(folder / (ADAPTER_CONFIG if base else CONFIG))
    config = {key: value for key, value in config.items() if key not in _INCIDENTAL_SETTINGS}
    if base and isinstance(config.get("target_modules"), list):
        config["target_modules"] = sorted(config["target_modules"])  # PEFT saves a set, in any order
    fingerprint = _hash([config, base and base.fingerprint, hash_files(weights)])
    architecture = base.architecture if base else _hash([config, tensor_shapes(weights) or fingerprint])
    vocabulary, step = _hash_tokenizer(tokenizer), read_step(folder, name)
    return Checkpoint(name, folder, tokenizer, vocabulary, fingerprint, architecture, step, base, written)


def describe_served(name: str, folder: Path, url: str) -> Checkpoint:
    """A server does not show its weights, so its address and the model's name stand in for them."""
    fingerprint = f"served-{_hash([url, name])}"
    return Checkpoint(name, folder, folder, _hash_tokenizer(folder), fingerprint, fingerprint, step_in_name(name))


def read_step(folder: Path, name: str) -> int | None:
    """The training step, from the trainer's state or else the last part of the name."""
    if (state := folder / TRAINER_STATE).is_file() and type(step := read_json(state).get("global_step")) is int:
        return step
    return step_in_name(name)


def step_in_name(name: str) -> int | None:
    # A registry version is a number too, but no step.
    match = None if name.startswith("models:") else _STEP_IN_NAME.search(name.rstrip("/").rpartition("/")[2])
    return int(match[1] or match[2]) if match else None


def hash_files(paths: Iterable[Path]) -> str:
    digest = xxhash.xxh3_128()
    for path in paths:
        with path.open("rb", buffering=0) as file:
            while block := file.read(1 << 20):
                digest.update(block)
    return digest.hexdigest()


def _hash_tokenizer(folder: Path) -> str:
    return hash_files(path for pattern in _TOKENIZER_PARTS for path in sorted(folder.glob(pattern)))


def _hash(content: Any) -> str:
    return xxhash.xxh3_64_hexdigest(json.dumps(content, sort_keys=True).encode())
