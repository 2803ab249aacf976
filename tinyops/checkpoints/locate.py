"""From a folder or a hub name to a verified checkpoint, with its base model and tokenizer."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tinyops.checkpoints.checkpoint import Checkpoint, describe_checkpoint, describe_served
from tinyops.checkpoints.files import (
    ADAPTER_CONFIG,
    CONFIG,
    PICKLED_WEIGHTS,
    SMALL_FILES,
    WEIGHTS,
    has_tokenizer,
    is_adapter,
    read_json,
    weight_files,
)
from tinyops.errors import CheckpointError, first_line
from tinyops.privacy import without_logins
from tinyops.settings import Settings

_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?(@[\w./-]+)?")


def is_hub_name(ref: str) -> bool:
    """`out/checkpoint-9` is a mistyped path where `out` exists, and the hub is not told of it."""
    return bool(_HUB_NAME.fullmatch(ref)) and not Path(ref.partition("/")[0]).exists()


@dataclass(frozen=True)
class Source:
    """A checkpoint by name, and how any machine gets at its files."""

    name: str
    fetch: Callable[[Path], Path] | None = None
    """Given a scratch folder, says where the files are. Without it, the name is a folder or a hub name."""


def open_checkpoint(ref: str, settings: Settings, download: Path | None = None) -> Checkpoint:
    """`download` is where the files of `ref` were put, if it is a URI."""
    if settings.engine == "served":
        return _served(ref, settings)
    folder = _model_folder(download) if download else _folder(ref, settings, weights=True)
    weight_files(folder, settings.allow_pickle)
    base = None
    if is_adapter(folder):
        base_ref = read_json(folder / ADAPTER_CONFIG).get("base_model_name_or_path")
        if not base_ref:
            raise CheckpointError(f"The adapter {ref} names no base model. Set base_model_name_or_path in its config.")
        base_folder = _folder(base_ref, settings, weights=True)
        base = describe_checkpoint(base_ref, base_folder, base_folder, allow_pickle=settings.allow_pickle)
    tokenizer = _find_tokenizer(ref, folder, download, base, settings)
    return describe_checkpoint(ref, folder, tokenizer, base, settings.allow_pickle)


def _served(name: str, settings: Settings) -> Checkpoint:
    """Prompts are sent as token ids, so the model's tokenizer and configuration are needed, but not its weights."""
    folder = _folder(settings.tokenizer or name, settings, weights=False)
    if not has_tokenizer(folder) or not (folder / CONFIG).is_file():
        raise CheckpointError(f"{folder} lacks a tokenizer or {CONFIG}. Name the served model's own with --tokenizer.")
    return describe_served(name, folder, without_logins(settings.served_url or ""))


def _folder(ref: str, settings: Settings, weights: bool) -> Path:
    if not is_hub_name(ref):
        return Path(ref).expanduser().absolute()
    from huggingface_hub import snapshot_download

    repository, _, revision = ref.partition("@")

    def fetch(patterns: list[str]) -> Path:
        try:
            return Path(
                snapshot_download(repository, revision=revision or None, allow_patterns=patterns, ignore_patterns="*/*")
            )
        except Exception as error:  # the hub's client raises its HTTP library's errors as well as its own
            raise CheckpointError(
                f"{ref} is no folder here, and the hub did not give it ({first_line(error)}). Check the path or name; "
                "a private model needs HF_TOKEN."
            ) from error

    patterns = SMALL_FILES + ["*.py"] * settings.trust_remote_code
    folder = fetch(patterns + WEIGHTS * weights)
    if weights and settings.allow_pickle and not any(folder.glob("*.safetensors")):
        fetch(PICKLED_WEIGHTS)
    return folder


def _model_folder(download: Path) -> Path:
    """MLflow's flavours nest the model, under `model/`, `peft/` or `artifacts/`."""
    found = {path.parent for name in (CONFIG, ADAPTER_CONFIG) for path in download.rglob(name)}
    if download in found or not found:
        return download
    if len(found) > 1:
        parts = ", ".join(sorted(str(folder.relative_to(download)) for folder in found)[:3])
        raise CheckpointError(f"The download holds several models ({parts}). Add the path of one to the URI.")
    return found.pop()


def _find_tokenizer(ref: str, folder: Path, download: Path | None, base: Checkpoint | None, settings: Settings) -> Path:
    """The checkpoint's own comes first: it may have tokens that were added for training."""
    nested = [download / "components" / "tokenizer"] if download else []
    for candidate in (folder, *nested):
        if has_tokenizer(candidate):
            return candidate
    origin = settings.tokenizer or (base.name if base else read_json(folder / CONFIG).get("_name_or_path"))
    if origin and has_tokenizer(candidate := _folder(origin, settings, weights=False)):
        return candidate
    also = f", and neither does {origin}" if origin else ""
    raise CheckpointError(f"{ref} holds no tokenizer{also}. Name the model that it was trained from with --tokenizer.")
