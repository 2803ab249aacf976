"""The model in a folder on this machine, found and checked without reading its weights."""

from dataclasses import dataclass, replace
from pathlib import Path

from tinyops.checkpoints.files import Files, list_files
from tinyops.checkpoints.foreign import is_foreign, why_no_model
from tinyops.checkpoints.layout import TORCHTUNE_ADAPTER, directly_in, find_layout
from tinyops.checkpoints.weights import Save, last_save
from tinyops.errors import CheckpointError


@dataclass(frozen=True)
class Part:
    """Full weights or an adapter, with the folder that holds them."""

    folder: Path
    save: Save

    @property
    def shards(self) -> list[Path]:
        return [self.folder / name for name in self.save.shards]


@dataclass(frozen=True)
class Contents:
    weights: Part | None
    adapter: Part | None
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
    if layout.weights is not None and layout.weights + TORCHTUNE_ADAPTER in files:
        layout = replace(layout, adapter=None)

    def part(inner: str | None, adapter: bool) -> Part | None:
        if inner is None:
            return None
        return Part(folder / inner, last_save(folder / inner, directly_in(files, inner), adapter, allow_pickle))

    tokenizers = [folder / inner for inner in layout.tokenizers]
    return Contents(part(layout.weights, adapter=False), part(layout.adapter, adapter=True), tokenizers)
