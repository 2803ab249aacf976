"""This module tells from a listing alone where in a checkpoint's folder its model is."""

import re
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import PurePosixPath

from tinyops.checkpoints.files import (
    ADAPTER_CONFIG,
    CONFIG,
    SHARD_METADATA,
    SMALL_FILES,
    File,
    Files,
    is_shard,
    is_weights,
)
from tinyops.checkpoints.foreign import why_no_model
from tinyops.checkpoints.steps import TRAINER_STATE, parse_step
from tinyops.errors import CheckpointError

VERL_ADAPTER = "lora_adapter/"
"""Where verl puts the training, below weights that it leaves untouched."""
TORCHTUNE_ADAPTER = "adapter_model.pt"
"""torchtune writes this file beside weights into which it has merged the adapter."""
# Models that a trainer saves beside the one that it trains. Before a decimal number, the word is a metric.
OTHER_ROLE = re.compile(
    r"(?<![a-z])(critic|value|ref|reference|reward|teacher|b?ema|pissa|optim\w*)(?![a-z]|[-_=]-?\d\.)", re.I
)
# Folders whose numbers mark no other checkpoint: DeepSpeed's shards, Megatron's, and a model that MLflow has wrapped.
_PART_OF_A_CHECKPOINT = re.compile(r"^global_step\d+$|/iter_0+$|artifacts/[^/]+")
_TOKENIZER_FOLDERS = ("tokenizer", "huggingface")
# OLMo-core and Megatron shard models of their own code, whose tensors transformers does not know.
_NATIVE_SHARDS = re.compile(r"(^|/)(model_and_optim|dist_ckpt|iter_0+)/")
_MEGATRON_STATE = "common.pt"
_LEFT_BY_RETENTION = "data.pt"
"""verl deletes an old checkpoint's model, and leaves this file."""


@dataclass(frozen=True)
class Layout:
    """A layout names the subfolders that hold a model. Each is empty for the folder itself, or ends in a slash."""

    weights: str | None
    """That of the full weights."""
    adapter: str | None
    tokenizers: tuple[str, ...]
    """Where a tokenizer may be, the likeliest first."""
    shards: str | None = None
    """That of a `torch.distributed.checkpoint` save, if the model is there in no other form."""

    def needed(self, files: Files) -> Files:
        """Return the files that answering may need, which leaves out an optimiser's state."""
        models = {self.weights, self.adapter}

        def is_needed(folder: str, name: str) -> bool:
            if is_weights(name) or name == TORCHTUNE_ADAPTER:
                return folder in models
            if is_shard(name) or name.endswith(SHARD_METADATA):
                return folder == self.shards
            return (_is_small(name) and folder in self.tokenizers) or (folder, name) == ("", TRAINER_STATE)

        return {path: file for path, file in sorted(files.items()) if is_needed(*_split(path))}


def find_layout(place: str, files: Files) -> Layout:
    """Find the trained model among `files`, or raise an error that says why there is none."""
    own = _own_files(files)
    saved = [(folder, name) for folder, name in own if is_weights(name)]
    full, adapters = _model_folders(files)
    if not full | adapters:
        if sharded := shard_folders(files):
            return Layout(None, None, small_file_folders(files), _only(place, sharded))
        raise CheckpointError(why_no_model(place, [folder + name for folder, name in own]))
    if any(folder.endswith("relora/") for folder, _ in saved):
        raise CheckpointError(f"{place} is from ReLoRA, whose adapter and base change in turns. Save a merged model.")
    outermost = {folder for folder in full | adapters if not any(_is_below(folder, f) for f in full | adapters)}
    # Beside its adapter, verl saves the same tensors once more under names that no model has.
    home = _only(place, {folder for folder in outermost if folder.endswith(VERL_ADAPTER)} or outermost)
    weights = home if home in full else None
    beside = {folder for folder in adapters if folder == home or (weights is not None and _is_below(folder, home))}
    adapter = home if home in beside else _only(place, beside) if beside else None
    if adapter is not None and weights is None and adapter + ADAPTER_CONFIG not in files:
        raise CheckpointError(f"The adapter in {place} lacks its {ADAPTER_CONFIG}. Wait until it is saved.")
    others = _tokenizer_folders(files)
    return Layout(weights, adapter, tuple(dict.fromkeys([home if adapter is None else adapter, home, *others])))


def has_model(files: Files) -> bool:
    """Say whether `files` hold one trained model in a format that engines read."""
    try:
        return find_layout("", files).shards is None
    except CheckpointError:
        return False


def is_convertible(files: Files) -> bool:
    """Say whether `files` may hold a model, but hold none in a format that engines read."""
    names = (name for _, name in _own_files(files))
    return any(not _is_small(name) and name != _LEFT_BY_RETENTION for name in names) and not any(_model_folders(files))


def shard_folders(files: Files) -> set[str]:
    """Return the subfolders in which `torch.distributed.checkpoint` may have saved a model of transformers."""
    folders = {folder for folder, name in _own_files(files) if is_shard(name)}
    return {folder for folder in folders if not _NATIVE_SHARDS.search(folder) and folder + _MEGATRON_STATE not in files}


def small_file_folders(files: Files) -> tuple[str, ...]:
    """Return where the configuration and tokenizer of shards or another format may be, the likeliest first."""
    return tuple(dict.fromkeys([*sorted(shard_folders(files)), "", *_tokenizer_folders(files)]))


def holds_checkpoints(files: Files) -> bool:
    """Say whether some of `files` are the weights of checkpoints with steps of their own."""
    folders = {folder for folder, name in map(_split, files) if is_weights(name) or is_shard(name)}
    return any(_is_another_checkpoint(folder.rstrip("/")) for folder in folders)


def directly_in(files: Files, folder: str) -> dict[str, File]:
    """Return the files of one subfolder, by their names."""
    return {path.removeprefix(folder): file for path, file in files.items() if _split(path)[0] == folder}


def _own_files(files: Files) -> list[tuple[str, str]]:
    """Return the subfolder and name of each file that belongs to the trained model."""
    split = list(map(_split, files))
    own = {folder for folder in {folder for folder, _ in split} if not _is_elsewhere(PurePosixPath(folder))}
    return [(folder, name) for folder, name in split if folder in own]


def _model_folders(files: Files) -> tuple[set[str], set[str]]:
    """Return the subfolders with full weights that engines read, and those with an adapter."""
    saved = [(folder, name) for folder, name in _own_files(files) if is_weights(name)]
    full = {f for f, name in saved if not name.startswith("adapter_") and (not f or f + CONFIG in files)}
    return full, {f for f, name in saved if name.startswith("adapter_")}


def _tokenizer_folders(files: Files) -> list[str]:
    return sorted({folder for folder, _ in _own_files(files) if PurePosixPath(folder).name in _TOKENIZER_FOLDERS})


def _is_small(name: str) -> bool:
    return any(fnmatch(name, pattern) for pattern in (*SMALL_FILES, "*.py"))


def _is_elsewhere(subfolder: PurePosixPath) -> bool:
    """Say whether a subfolder holds another role's model, or a checkpoint of its own."""
    path = str(subfolder).replace("model_and_optim", "model")
    return bool(OTHER_ROLE.search(path)) or _is_another_checkpoint(path)


def _is_another_checkpoint(subfolder: str) -> bool:
    return any(map(parse_step, _PART_OF_A_CHECKPOINT.sub("", subfolder).split("/")))


def _is_below(folder: str, other: str) -> bool:
    return folder != other and folder.startswith(other)


def _only(place: str, folders: set[str]) -> str:
    if len(folders) > 1:
        raise CheckpointError(f"{place} holds several models ({', '.join(sorted(folders)[:3])}). Give the path of one.")
    return next(iter(folders))


def _split(path: str) -> tuple[str, str]:
    folder, slash, name = path.rpartition("/")
    return folder + slash, name
