"""This module finds the model in a folder on this machine, and checks it without reading its weights."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from tinyops.checkpoints.files import SHARD_METADATA, Files, is_weights, list_files
from tinyops.checkpoints.foreign import is_foreign, why_no_model
from tinyops.checkpoints.layout import TORCHTUNE_ADAPTER, directly_in, find_layout, shard_folders
from tinyops.checkpoints.steps import INNER_FOLDERS
from tinyops.checkpoints.weights import Save, copying_seconds, last_save
from tinyops.errors import CheckpointError

_TRAINED_APART = re.compile(r"[^/]*(trainable|embed|lm_head)[^/]*\.(bin|pt|safetensors)")
"""Such as LLaVA's `non_lora_trainables.bin`."""
_EMPTY_PICKLE_BYTES = 2000
_FSDP_WEIGHTS = "pytorch_model_fsdp.bin"
_SECONDS_TO_SAVE = 60
"""The least time to allow between the files of one save."""


@dataclass(frozen=True)
class Contents:
    """A folder's contents are its full weights, its adapter or both, and the places to look for its tokenizer."""

    weights: Save | None
    adapter: Save | None
    """None also where it is known to be merged into the weights."""
    tokenizers: list[Path]
    """Where a tokenizer may be, the likeliest first."""


def read_contents(folder: Path, allow_pickle: bool, files: Files | None = None) -> Contents:
    """Find the model among the folder's `files`, and raise an error unless all of it is there."""
    if not folder.exists():
        raise CheckpointError(f"The checkpoint {folder} does not exist. Check the path.")
    if folder.is_file():
        plain = f"{folder} is a file. Give the folder that holds config.json and the weights."
        is_native = is_foreign(folder.name) and folder.suffix in (".ckpt", ".pt")
        raise CheckpointError(why_no_model(str(folder), [folder.name]) if is_native else plain)
    files = list_files(folder) if files is None else files
    layout = find_layout(str(folder), files)
    if layout.shards is not None:
        raise CheckpointError(why_no_model(str(folder), files))
    if layout.weights is not None and layout.weights + TORCHTUNE_ADAPTER in files:
        layout = replace(layout, adapter=None)

    def save_in(inner: str | None, adapter: bool) -> Save | None:
        return None if inner is None else last_save(folder / inner, directly_in(files, inner), adapter, allow_pickle)

    tokenizers = [folder / inner for inner in layout.tokenizers]
    contents = Contents(save_in(layout.weights, adapter=False), save_in(layout.adapter, adapter=True), tokenizers)
    _check_nothing_is_left_out(folder, files, contents)
    return contents


def _check_nothing_is_left_out(folder: Path, files: Files, contents: Contents) -> None:
    """Refuse a folder in which some of the training is in files that no engine would read."""
    saves = filter(None, (contents.weights, contents.adapter))
    used = [str(shard.relative_to(folder)) for save in saves for shard in save.shards]
    too_late = max(files[path].time for path in used) + max(_SECONDS_TO_SAVE, copying_seconds(files))
    sharded = {f"{inner}{SHARD_METADATA}" for inner in shard_folders(files)}
    for path, file in files.items():
        first, _, name = path.partition("/")
        if contents.adapter and _TRAINED_APART.fullmatch(path) and file.size > _EMPTY_PICKLE_BYTES:
            raise CheckpointError(
                f"{folder} has trained tensors in {path}, apart from its adapter. Save a merged model."
            )
        is_a_model = path in (_FSDP_WEIGHTS, *sharded) or (
            first in INNER_FOLDERS and is_weights(name.rpartition("/")[2])
        )
        if is_a_model and file.time > too_late:
            raise CheckpointError(
                f"{folder} holds {path}, which is of a later save than {used[0]}. Delete the old files."
            )
