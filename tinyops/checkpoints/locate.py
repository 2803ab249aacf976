"""This module turns a folder or a hub name into a verified checkpoint, with its base model and tokenizer."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from tinyops.checkpoints.adapters import is_base_or_merged
from tinyops.checkpoints.checkpoint import Checkpoint, describe_checkpoint, describe_served
from tinyops.checkpoints.contents import Contents, read_contents
from tinyops.checkpoints.files import (
    ADAPTER_CONFIG,
    CONFIG,
    PICKLED_WEIGHTS,
    SMALL_FILES,
    WEIGHTS,
    Files,
    has_tokenizer,
    list_files,
    read_json,
)
from tinyops.checkpoints.layout import VERL_ADAPTER
from tinyops.checkpoints.steps import read_step
from tinyops.checkpoints.weights import Save
from tinyops.errors import CheckpointError, HubOutageError, first_line
from tinyops.settings import Settings

HOSTED_SCHEME = "served:/"
"""Before a name, this marks a model that is asked through chat completions, whatever the engine."""
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?(@[\w./-]+)?")


def is_hub_name(ref: str) -> bool:
    """Say whether `ref` names a model on the hub. Where `out` exists, `out/checkpoint-9` is always a path."""
    return bool(_HUB_NAME.fullmatch(ref)) and not Path(ref.partition("/")[0]).exists()


@dataclass(frozen=True)
class Source:
    """A source names a checkpoint, and says how any machine gets at its files."""

    name: str
    fetch: Callable[[Path], Path] | None = None
    """Given a scratch folder, says where the files are. Without it, the name is a folder or a hub name."""
    place: str | None = None
    """The folder that holds the files, where that is not the name, as for a checkpoint that is held."""


def open_checkpoint(ref: str, settings: Settings, place: Path | None = None, downloaded: bool = False) -> Checkpoint:
    """Find, check and fingerprint the checkpoint `ref`. Its files are at `place` if they are held or `downloaded`."""
    folder = place or _folder(ref, settings, weights=True)
    contents = _contents(folder, list_files(folder), settings, downloaded, from_hub=not place and is_hub_name(ref))
    base = _base_of(ref, contents.adapter, contents.weights, settings) if contents.adapter else None
    model = contents.adapter or contents.weights
    assert model
    tokenizer = _find_tokenizer(ref, contents, base, settings)
    return describe_checkpoint(ref, model, tokenizer, read_step(folder, ref), base)


def _contents(folder: Path, files: Files, settings: Settings, downloaded: bool, from_hub: bool) -> Contents:
    if from_hub and any(path.endswith(".safetensors") for path in files):  # other programs may have fetched more
        files = {path: file for path, file in files.items() if not path.endswith(".bin")}
    if downloaded or from_hub:  # the times are those of the download, and tell nothing of the saves
        files = {path: replace(file, time=0) for path, file in files.items()}
    return read_contents(folder, settings.allow_pickle, files)


def _base_of(ref: str, adapter: Save, beside: Save | None, settings: Settings) -> Checkpoint:
    """Return the model that the adapter was trained on. Full weights `beside` it may be that, or hold it already."""
    config = read_json(adapter.folder / ADAPTER_CONFIG)
    name = config.get("base_model_name_or_path")
    if beside and adapter.folder == beside.folder / VERL_ADAPTER and not name:
        return describe_checkpoint(ref, beside, beside.folder)
    unclear = CheckpointError(
        f"{ref} holds both full weights and an adapter, and nothing shows whether the adapter is merged into them. "
        "If it is, delete the adapter's files. If not, move them to a folder of their own."
    )
    if not name:
        unnamed = f"The adapter {ref} names no base model. Set base_model_name_or_path in its config."
        raise unclear if beside else CheckpointError(unnamed)
    if config.get("revision") and is_hub_name(name):
        name = f"{name}@{config['revision']}"
    folder = _folder(name, settings, weights=True)
    files = list_files(folder, enters=lambda _: False)
    contents = _contents(folder, files, settings, downloaded=False, from_hub=is_hub_name(name))
    # `from_pretrained` applies an adapter in the folder itself, so training would have begun from both.
    if not (base := contents.weights) or (folder / ADAPTER_CONFIG).exists():
        stacked = f"The base of the adapter {ref}, {name}, holds an adapter too. Merge that one, and name the result."
        raise unclear if beside else CheckpointError(stacked)
    if beside and not is_base_or_merged(beside.shards, base.shards, adapter.shards, config):
        raise CheckpointError(
            f"{ref} holds an adapter, and full weights that are neither its base {name} nor the two merged. "
            "Delete those of the earlier save."
        )
    if beside and adapter.folder != beside.folder / VERL_ADAPTER and base.folder.samefile(beside.folder):
        raise unclear
    return describe_checkpoint(name, base, base.folder)


def open_served(name: str, settings: Settings) -> Checkpoint:
    """Find the tokenizer and configuration of a served model, which are needed to send prompts as token ids."""
    remedy = "Name the served model's own with --tokenizer, or ask in text, with a generation protocol and --chat."
    needs = f"Likelihood and base-model protocols need the tokenizer of {name}"
    try:
        folder = _folder(settings.tokenizer or name, settings, weights=False)
    except CheckpointError as error:
        if settings.tokenizer:
            raise
        raise type(error)(f"{needs}, and the hub did not give it. {remedy}") from error
    if not has_tokenizer(folder) or not (folder / CONFIG).is_file():
        raise CheckpointError(f"{needs} with its {CONFIG}, which {folder} lacks. {remedy}")
    return describe_served(name, folder, settings)


def _folder(ref: str, settings: Settings, weights: bool) -> Path:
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


def _find_tokenizer(ref: str, contents: Contents, base: Checkpoint | None, settings: Settings) -> Path:
    """Return the tokenizer's folder. The checkpoint's own comes first, as training may have added tokens."""
    if own := next(filter(has_tokenizer, contents.tokenizers), None):
        return own
    named = read_json(contents.weights.folder / CONFIG).get("_name_or_path") if contents.weights else None
    likely = (base.name, settings.base_model) if base and base.name != ref else (settings.base_model or named,)
    origins = [settings.tokenizer] if settings.tokenizer else list(filter(None, likely))
    for origin in origins:
        if has_tokenizer(candidate := _folder(origin, settings, weights=False)):
            return candidate
    also = f", and neither does {origins[0]}" if origins else ""
    raise CheckpointError(f"{ref} holds no tokenizer{also}. Name the model that it was trained from with --tokenizer.")
