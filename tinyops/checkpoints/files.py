"""Which files make a checkpoint, and whether they are whole."""

import json
import shlex
import zipfile
from collections.abc import Callable, Collection
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from tinyops.errors import CheckpointError, first_line

CONFIG = "config.json"
ADAPTER_CONFIG = "adapter_config.json"
TOKENIZER_FILES = ("tokenizer.json", "tokenizer.model", "vocab.json", "tekken.json", "tiktoken.model")
SMALL_FILES = ["*.json", "*.txt", "*.model", "*.jinja", "*.tiktoken"]
WEIGHTS = ["model*.safetensors", "adapter_model.safetensors"]
PICKLED_WEIGHTS = ["*_model*.bin"]
_COPY_AGAIN = "Wait until it is saved, or copy it again."


def is_adapter(folder: Path) -> bool:
    return (folder / ADAPTER_CONFIG).is_file()


def has_tokenizer(folder: Path) -> bool:
    return any((folder / name).is_file() for name in TOKENIZER_FILES)


def weight_files(folder: Path, allow_pickle: bool = False) -> list[Path]:
    """Every shard of the checkpoint in `folder`. This is the one test of whether a checkpoint can be loaded."""
    if not folder.exists():
        raise CheckpointError(f"The checkpoint {folder} does not exist. Check the path.")
    names = {path.name for path in folder.glob("*")}
    shards = [folder / name for name in shard_names(names, lambda name: read_json(folder / name))]
    if not shards:
        raise CheckpointError(_why_no_weights(folder))
    for shard in shards:
        if not shard.is_file():
            raise CheckpointError(f"The checkpoint {folder} lacks its shard {shard.name}. {_COPY_AGAIN}")
        if shard.suffix != ".safetensors" and not allow_pickle:
            raise CheckpointError(
                f"{shard} is a pickle, which can run code. Save it as safetensors, or set allow_pickle if you trust it."
            )
        if shard.suffix != ".safetensors" and not zipfile.is_zipfile(shard):
            raise CheckpointError(f"{shard} is incomplete or damaged. {_COPY_AGAIN}")
    tensor_shapes(shards)
    read_json(folder / (ADAPTER_CONFIG if is_adapter(folder) else CONFIG))
    return shards


def shard_names(present: Collection[str], read_index: Callable[[str], dict[str, Any]]) -> list[str]:
    """The weight files that a folder with these files should have."""
    safe, pickled = ("adapter_model",) * 2 if ADAPTER_CONFIG in present else ("model", "pytorch_model")
    for name in (f"{safe}.safetensors", f"{pickled}.bin"):
        if name in present:
            return [name]
        if (index := f"{name}.index.json") in present:
            return sorted(set(read_index(index).get("weight_map", {}).values()))
    return []


def is_model_file(name: str) -> bool:
    """Whether answering may need the file, unlike an optimiser's state."""
    return any(fnmatch(name, pattern) for pattern in (*SMALL_FILES, *WEIGHTS, *PICKLED_WEIGHTS, "*.py"))


def tensor_shapes(shards: list[Path]) -> dict[str, list[int]]:
    """Of the safetensors shards. Opening one checks its length against its header."""
    shapes: dict[str, list[int]] = {}
    for shard in shards:
        if shard.suffix == ".safetensors":
            try:
                with safe_open(shard, "numpy") as tensors:
                    shapes |= {name: tensors.get_slice(name).get_shape() for name in tensors.keys()}  # noqa: SIM118
            except (SafetensorError, OSError) as error:
                raise CheckpointError(
                    f"{shard} is incomplete or damaged ({first_line(error)}). {_COPY_AGAIN}"
                ) from error
    return shapes


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise CheckpointError(f"Cannot read {path}: {error.strerror}. {_COPY_AGAIN}") from error
    except ValueError as error:
        raise CheckpointError(f"{path} is not valid JSON ({first_line(error)}). {_COPY_AGAIN}") from error
    if not isinstance(content, dict):
        raise CheckpointError(f"{path} is not a JSON object. {_COPY_AGAIN}")
    return content


def _why_no_weights(folder: Path) -> str:
    quoted = shlex.quote(str(folder))
    if folder.suffix == ".ckpt" or any(folder.glob("*.ckpt")):
        return (
            f"{folder} is a Lightning checkpoint, which only its own module class can read. Convert it with "
            f"`YourModule.load_from_checkpoint(CKPT).model.save_pretrained(OUT)`, or use tinyops' Lightning callback."
        )
    if folder.is_file():
        return f"{folder} is a file. Give the folder that holds config.json and the weights."
    if (folder / "zero_to_fp32.py").is_file() or any(folder.glob("global_step*/*_model_states.pt")):
        return (
            f"{folder} holds DeepSpeed shards. Convert them with `python {quoted}/zero_to_fp32.py {quoted} OUT "
            "--safe_serialization`, and copy the model's config.json to OUT."
        )
    if shard := next(folder.glob("*.distcp"), None) or next(folder.glob("*/*.distcp"), None):
        parent = next(folder.glob("pytorch_model_fsdp*"), shard.parent)
        return (
            f"{folder} holds FSDP shards. Convert them with `accelerate merge-weights {shlex.quote(str(parent))} OUT`, "
            "and copy the model's config.json to OUT."
        )
    if any(folder.glob("model-*-of-*.safetensors")):
        return f"The checkpoint {folder} has shards but no model.safetensors.index.json. {_COPY_AGAIN}"
    return f"{folder} holds no model.safetensors. Give a folder written by `save_pretrained`."
