"""This module describes a checkpoint that has been found whole, and computes the fingerprints that identify it."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import xxhash

from tinyops.checkpoints.adapters import adapter_shapes, check_supported, is_plain_lora, vocabulary_matrices
from tinyops.checkpoints.files import ADAPTER_CONFIG, CONFIG, read_json, tensor_shapes
from tinyops.checkpoints.steps import step_in_name
from tinyops.checkpoints.weights import Save
from tinyops.errors import CheckpointError
from tinyops.privacy import without_logins
from tinyops.settings import Settings

_TOKENIZER_PARTS = ("*token*.json", "*.model", "vocab.json", "merges.txt", "tekken.json", "chat_template.*")
_INCIDENTAL_SETTINGS = {"transformers_version", "_name_or_path", "use_cache", "pad_token_id", "dtype", "torch_dtype"}


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint is full weights, or an adapter on a base, with the tokenizer to use. It is ready to load."""

    name: str
    """As the user gave it."""
    save: Save
    tokenizer: Path
    tokenizer_fingerprint: str
    fingerprint: str
    """Of the weights and their configuration; an adapter's covers its base too."""
    architecture: str
    """Equal for checkpoints whose weights can replace each other in a running engine."""
    step: int | None = None
    base: Checkpoint | None = None
    """The model under an adapter."""
    alters_base: bool = False
    """Whether the adapter is more than a plain LoRA, so that no engine can take it off again."""
    vocabulary_size: int | None = None
    """That of an adapter which brings its own embeddings."""
    written: tuple[tuple[Path, int], ...] = ()
    """When each weight file was last changed, as of the fingerprint."""

    def check_unchanged(self) -> None:
        """Raise if a weight file was overwritten. Weights are mapped, so that changes even a loaded model."""
        if any(path.exists() and path.stat().st_mtime_ns != time for path, time in self.written):
            raise CheckpointError(f"{self.name} was overwritten while it was being evaluated. Evaluate it again.")

    @property
    def model(self) -> Checkpoint:
        """Return the checkpoint that holds the full weights: an adapter's base, or else this one."""
        return self.base or self

    @property
    def folder(self) -> Path:
        return self.save.folder


def describe_checkpoint(
    name: str, save: Save, tokenizer: Path, step: int | None = None, base: Checkpoint | None = None
) -> Checkpoint:
    """Read and fingerprint the weights of `save`, which are an adapter's if there is a `base`."""
    written = tuple((path, path.stat().st_mtime_ns) for path in save.shards) + (base.written if base else ())
    config = read_json(save.folder / (ADAPTER_CONFIG if base else CONFIG))
    config = {key: value for key, value in config.items() if key not in _INCIDENTAL_SETTINGS}
    if base and isinstance(config.get("target_modules"), list):
        config["target_modules"] = sorted(config["target_modules"])  # PEFT saves a set, in any order
    fingerprint = _hash([config, base and base.fingerprint, hash_files(save.shards)])
    known = name, save, tokenizer, _hash_tokenizer(tokenizer), fingerprint
    if not base:
        return Checkpoint(*known, _hash([config, tensor_shapes(save.shards) or fingerprint]), step, written=written)
    check_supported(name, config)
    shapes = adapter_shapes(save.shards[0])
    alters_base = not is_plain_lora(config, shapes)
    architecture = _hash([base.architecture, config, shapes]) if alters_base else base.architecture
    vocabulary_size = max(vocabulary_matrices(shapes).values(), default=None)
    return Checkpoint(*known, architecture, step, base, alters_base, vocabulary_size, written)


def describe_served(name: str, folder: Path, settings: Settings) -> Checkpoint:
    """Describe a model on a server, whose tokenizer and configuration are in `folder`."""
    mark = f"served-{served_fingerprint(settings, name)}"
    return Checkpoint(name, Save(folder, ()), folder, _hash_tokenizer(folder), mark, mark, step_in_name(name))


def served_fingerprint(settings: Settings, *marks: Any) -> str:
    """Return what stands for weights that cannot be seen: a hash of their address, any revision and their `marks`."""
    revision = [settings.served_revision] if settings.served_revision else []
    return _hash([without_logins(settings.served_url or ""), *marks, *revision])


def hash_files(paths: Iterable[Path]) -> str:
    """Return one hash of the contents of all the files."""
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
