"""This module makes a plain folder, which any engine loads, of shards or of what the user's command converts."""

from pathlib import Path, PurePosixPath

from tinyops.checkpoints.contents import Contents, read_contents
from tinyops.checkpoints.conversion import check_files, convert
from tinyops.checkpoints.files import (
    ADAPTER_CONFIG,
    CONFIG,
    COPY_AGAIN,
    DESCRIPTION,
    SHARD_METADATA,
    Files,
    copy_configuration,
    is_shard,
    is_weights,
    list_files,
    read_json,
)
from tinyops.checkpoints.hub import find_folder, name_of_base
from tinyops.checkpoints.layout import directly_in, find_layout, is_convertible, shard_folders, small_file_folders
from tinyops.checkpoints.shards.metadata import StoredTensors, read_metadata
from tinyops.checkpoints.shards.names import has_adapter
from tinyops.checkpoints.weights import copying_seconds
from tinyops.errors import CheckpointError, first_line
from tinyops.settings import Settings


def is_plain(files: Files, settings: Settings) -> bool:
    """Say whether the files are to be loaded as they are, with nothing gathered or converted."""
    return not (is_convertible(files) and (settings.convert_command or shard_folders(files)))


def check_whole(folder: Path, settings: Settings) -> None:
    """Raise an error unless all of the checkpoint is there, in a form that can be loaded, gathered or converted."""
    try:
        if is_plain(files := list_files(folder), settings):
            read_contents(folder, settings.allow_pickle, files)
        elif settings.convert_command:
            check_files(folder, files)
        else:
            _read_shards(folder, files)
    except CheckpointError:
        raise
    except OSError as error:
        raise CheckpointError(f"Cannot read {folder}: {first_line(error)}. Check that it exists.") from error


def make_plain(name: str, folder: Path, files: Files, output: Path, settings: Settings) -> Contents:
    """Write the checkpoint's model to `output`, and return what is there. The checkpoint is only read."""
    before = list_files(folder)
    homes = [folder / inner for inner in small_file_folders(files)]
    if not settings.base_model and (described := Path(name).absolute().parent / DESCRIPTION).is_dir():
        homes.append(described)
    if settings.convert_command:
        check_files(folder, files)
        # A checkpoint that is one file lies in a folder once it is held or downloaded.
        is_one_file = folder.is_dir() and list(files) == [PurePosixPath(name).name]
        _convert(name, folder / next(iter(files)) if is_one_file else folder, homes, output, settings)
    else:
        homes += _gather(name, folder, files, homes, output, settings)
    if any(file != before.get(path, file) for path, file in list_files(folder).items() if path in files):
        raise CheckpointError(f"{name} changed while it was being read. Evaluate it again.")
    try:
        contents = read_contents(output, settings.allow_pickle)
    except CheckpointError as error:
        raise CheckpointError(f"What {name} was converted to cannot be loaded. {error}") from error
    return Contents(contents.weights, contents.adapter, contents.tokenizers + homes)


def _convert(name: str, checkpoint: Path, homes: list[Path], output: Path, settings: Settings) -> None:
    convert(name, checkpoint, output, settings)
    if not (written := list_files(output)):
        raise CheckpointError(f"convert_command wrote nothing for {name}. Have it save the model in {{output}}.")
    # Converters such as DeepSpeed's write the weights alone.
    if any(map(is_weights, written)) and not written.keys() & {CONFIG, ADAPTER_CONFIG}:
        copy_configuration(_configured(name, homes, _given_base(settings), settings), output)


def _gather(name: str, folder: Path, files: Files, homes: list[Path], output: Path, settings: Settings) -> list[Path]:
    """Gather the shards, and return further folders that may hold the tokenizer."""
    from tinyops.checkpoints.shards.gather import Gatherer  # it imports torch, which a watcher does without

    shards, tensors = _read_shards(folder, files)
    adapters = [_adapter_home(name, homes, settings)] if has_adapter(tensors) else []
    adapter_config = read_json(adapters[0] / ADAPTER_CONFIG) if adapters else {}
    adapter_config["base_model_name_or_path"] = adapter_config.get("base_model_name_or_path") or _given_base(settings)
    configured = _configured(name, homes, name_of_base(adapter_config), settings)
    Gatherer(name, shards, output, settings).gather(tensors, configured, adapter_config)
    return [] if settings.tokenizer else [*adapters, configured]


def _read_shards(folder: Path, files: Files) -> tuple[Path, StoredTensors]:
    inner = find_layout(str(folder), files).shards or ""
    tensors = read_metadata(folder / inner, own := directly_in(files, inner))
    # A save into an old folder replaces the shards first, and the metadata last.
    too_late = own[SHARD_METADATA].time + copying_seconds(own)
    if late := next((path for path, file in own.items() if is_shard(path) and file.time > too_late), None):
        raise CheckpointError(f"{folder / inner / late} is of a later save than its {SHARD_METADATA}. {COPY_AGAIN}")
    return folder / inner, tensors


def _given_base(settings: Settings) -> str | None:
    return settings.base_model or settings.tokenizer


def _configured(name: str, homes: list[Path], base: str | None, settings: Settings) -> Path:
    """Return the folder with the model's configuration: the checkpoint's own, or else that of its `base`."""
    # Some trainers keep their own settings under the same name.
    own = (home for home in homes if (home / CONFIG).is_file() and "model_type" in read_json(home / CONFIG))
    if found := next(own, None):
        return found
    if base and ((folder := find_folder(base, settings, weights=False)) / CONFIG).is_file():
        return folder
    also = f", and neither does {base}" if base else ""
    raise CheckpointError(f"{name} holds no {CONFIG}{also}. Name the model that it was trained from with --base-model.")


def _adapter_home(name: str, homes: list[Path], settings: Settings) -> Path:
    """Return the folder with a LoRA's configuration. Its tensors do not tell its scale."""
    own = next((home for home in homes if (home / ADAPTER_CONFIG).is_file()), None)
    home = own or (find_folder(settings.base_model, settings, weights=False) if settings.base_model else None)
    if not (home and (home / ADAPTER_CONFIG).is_file()):
        raise CheckpointError(
            f"{name} holds a LoRA but no {ADAPTER_CONFIG}, without which its scale is unknown. Save one with "
            '`model.peft_config["default"].save_pretrained(FOLDER)`, in the checkpoint or as --base-model FOLDER.'
        )
    return home
