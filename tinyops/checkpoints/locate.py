"""This module turns a folder or a hub name into a verified checkpoint, with its base model and tokenizer."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from tinyops.checkpoints.adapters import is_base_or_merged
from tinyops.checkpoints.checkpoint import Checkpoint, describe_checkpoint, describe_served
from tinyops.checkpoints.contents import Contents, read_contents
from tinyops.checkpoints.files import (
    ADAPTER_CONFIG,
    CONFIG,
    Files,
    has_tokenizer,
    list_files,
    read_json,
)
from tinyops.checkpoints.hub import find_folder, is_hub_name, name_of_base
from tinyops.checkpoints.layout import VERL_ADAPTER
from tinyops.checkpoints.plain import is_plain, make_plain
from tinyops.checkpoints.steps import read_step
from tinyops.checkpoints.weights import Save
from tinyops.errors import CheckpointError
from tinyops.settings import Settings

HOSTED_SCHEME = "served:/"
"""Before a name, this marks a model that is asked through chat completions, whatever the engine."""


@dataclass(frozen=True)
class Source:
    """A source names a checkpoint, and says how any machine gets at its files."""

    name: str
    fetch: Callable[[Path], Path] | None = None
    """Given a scratch folder, says where the files are. Without it, the name is a folder or a hub name."""
    place: str | None = None
    """The folder that holds the files, where that is not the name, as for a checkpoint that is held."""


def open_checkpoint(
    ref: str,
    settings: Settings,
    place: Path | None = None,
    downloaded: bool = False,
    new_folder: Callable[[], Path] | None = None,
) -> Checkpoint:
    """Find, check and fingerprint the checkpoint `ref`. Its files are at `place` if they are held or `downloaded`.

    Shards and other formats are first written out as a plain model, into a `new_folder` that the caller removes.
    """
    folder = place or find_folder(ref, settings, weights=True)
    files = _listed(list_files(folder), downloaded, from_hub=not place and is_hub_name(ref))
    if new_folder and not is_plain(files, settings):
        contents = make_plain(ref, folder, files, new_folder(), settings)
    else:
        contents = read_contents(folder, settings.allow_pickle, files)
    base = _base_of(ref, contents.adapter, contents.weights, settings) if contents.adapter else None
    model = contents.adapter or contents.weights
    assert model
    tokenizer = _find_tokenizer(ref, contents, base, settings)
    return describe_checkpoint(ref, model, tokenizer, read_step(folder, ref), base)


def _listed(files: Files, downloaded: bool, from_hub: bool) -> Files:
    """Return what a listing tells of the saves, given where the files came from."""
    if from_hub and any(path.endswith(".safetensors") for path in files):  # other programs may have fetched more
        files = {path: file for path, file in files.items() if not path.endswith(".bin")}
    if downloaded or from_hub:  # the times are those of the download, and tell nothing of the saves
        files = {path: replace(file, time=0) for path, file in files.items()}
    return files


def _base_of(ref: str, adapter: Save, beside: Save | None, settings: Settings) -> Checkpoint:
    """Return the model that the adapter was trained on. Full weights `beside` it may be that, or hold it already."""
    config = read_json(adapter.folder / ADAPTER_CONFIG)
    name = name_of_base(config)
    if beside and adapter.folder == beside.folder / VERL_ADAPTER and not name:
        return describe_checkpoint(ref, beside, beside.folder)
    unclear = CheckpointError(
        f"{ref} holds both full weights and an adapter, and nothing shows whether the adapter is merged into them. "
        "If it is, delete the adapter's files. If not, move them to a folder of their own."
    )
    if not name:
        unnamed = f"The adapter {ref} names no base model. Set base_model_name_or_path in its config."
        raise unclear if beside else CheckpointError(unnamed)
    folder = find_folder(name, settings, weights=True)
    files = _listed(list_files(folder, enters=lambda _: False), downloaded=False, from_hub=is_hub_name(name))
    contents = read_contents(folder, settings.allow_pickle, files)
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
        folder = find_folder(settings.tokenizer or name, settings, weights=False)
    except CheckpointError as error:
        if settings.tokenizer:
            raise
        raise type(error)(f"{needs}, and the hub did not give it. {remedy}") from error
    if not has_tokenizer(folder) or not (folder / CONFIG).is_file():
        raise CheckpointError(f"{needs} with its {CONFIG}, which {folder} lacks. {remedy}")
    return describe_served(name, folder, settings)


def _find_tokenizer(ref: str, contents: Contents, base: Checkpoint | None, settings: Settings) -> Path:
    """Return the tokenizer's folder. The checkpoint's own comes first, as training may have added tokens."""
    if own := next(filter(has_tokenizer, contents.tokenizers), None):
        return own
    named = read_json(contents.weights.folder / CONFIG).get("_name_or_path") if contents.weights else None
    likely = (base.name, settings.base_model) if base and base.name != ref else (settings.base_model or named,)
    origins = [settings.tokenizer] if settings.tokenizer else list(filter(None, likely))
    for origin in origins:
        if has_tokenizer(candidate := find_folder(origin, settings, weights=False)):
            return candidate
    also = f", and neither does {origins[0]}" if origins else ""
    raise CheckpointError(f"{ref} holds no tokenizer{also}. Name the model that it was trained from with --tokenizer.")
