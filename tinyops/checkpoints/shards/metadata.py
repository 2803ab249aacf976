"""This module reads where each tensor lies in a sharded save. That is kept in a pickle, none of whose code is run."""

import io
import math
import pickle
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tinyops.checkpoints.files import COPY_AGAIN, SHARD_METADATA, Files, is_shard
from tinyops.errors import CheckpointError, first_line

USE_A_CONVERTER = "set convert_command to a program that converts it"
_DATA_NAMES = re.compile(
    r"torch\.distributed\.checkpoint\.metadata:"
    r"(Metadata|MetadataIndex|StorageMeta|(Tensor|Bytes|Chunk)StorageMetadata|TensorProperties|_MEM_FORMAT_ENCODING)"
    r"|torch\.distributed\.checkpoint\.filesystem:_StorageInfo"
    r"|torch\.serialization:_get_layout|torch:(b?float|u?int|complex|bool)\w*|pathlib(\._local)?:\w*Path"
)
_OF_AN_OPTIMISER = re.compile(r"(^|\.)optim\w*\.|\.(exp_avg|exp_avg_sq|momentum_buffer)$")


@dataclass(frozen=True)
class Piece:
    """A piece is the block of a tensor that one rank saved, as a range of bytes in one file."""

    corner: tuple[int, ...]
    shape: tuple[int, ...]
    file: str
    start: int
    end: int


@dataclass(frozen=True)
class StoredTensor:
    """A stored tensor is known by its shape and its pieces."""

    shape: tuple[int, ...]
    pieces: tuple[Piece, ...]

    def is_covered(self) -> bool:
        """Say whether the pieces form a grid that holds every element once."""
        cells = 1
        for axis, size in enumerate(self.shape):
            spans = sorted({(piece.corner[axis], piece.corner[axis] + piece.shape[axis]) for piece in self.pieces})
            if [0, *(end for _, end in spans)] != [*(start for start, _ in spans), size]:
                return not math.prod(self.shape)
            cells *= len(spans)
        return len({piece.corner for piece in self.pieces}) == cells


StoredTensors = Mapping[str, StoredTensor]


class _Record:
    """This stands in for each of PyTorch's classes, and only keeps the fields that it is given."""

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        self.fields = state


class _DataUnpickler(pickle.Unpickler):
    """This unpickler imports nothing, so all that a pickle can call is `tuple`, `dict` and `_Record`."""

    def find_class(self, module: str, name: str) -> type:
        if container := {"torch:Size": tuple, "collections:OrderedDict": dict}.get(f"{module}:{name}"):
            return container
        if _DATA_NAMES.fullmatch(f"{module}:{name}"):
            return _Record
        raise CheckpointError(f"names {f'{module}.{name}'[:100]!r}, which could run code")


def read_metadata(folder: Path, files: Files, place: object = None) -> StoredTensors:
    """Return the tensors other than the optimiser's, and raise an error unless all of them lie within `files`.

    Errors name `place`, if the folder is only a copy of it.
    """
    place = place or folder
    if SHARD_METADATA not in files:
        if any(name.endswith(SHARD_METADATA) for name in files):
            raise CheckpointError(
                f"{place} has metadata for each rank. Save with use_collectives, or {USE_A_CONVERTER}."
            )
        raise CheckpointError(f"The shards in {place} lack their {SHARD_METADATA}, which is saved last. {COPY_AGAIN}")
    content, subject = (folder / SHARD_METADATA).read_bytes(), f"{place}/{SHARD_METADATA}"
    try:
        tensors = _tensors(_DataUnpickler(io.BytesIO(content)).load().fields)
    except CheckpointError as error:
        raise CheckpointError(f"{subject} {error}. If you trust the checkpoint, {USE_A_CONVERTER}.") from None
    except Exception as error:  # a damaged pickle can raise anything
        raise CheckpointError(f"{subject} is incomplete or damaged ({first_line(error)}). {COPY_AGAIN}") from error
    for piece in (piece for tensor in tensors.values() for piece in tensor.pieces):
        if Path(piece.file).name != piece.file or not is_shard(piece.file):
            raise CheckpointError(f"{subject} points to {piece.file!r}, which is no shard beside it. Save it again.")
        if piece.file not in files:
            raise CheckpointError(f"The checkpoint {place} lacks its shard {piece.file}. {COPY_AGAIN}")
        if not 0 <= piece.start < piece.end <= files[piece.file].size:
            raise CheckpointError(f"{place}/{piece.file} is incomplete or damaged. {COPY_AGAIN}")
    return tensors


def _tensors(metadata: Mapping[str, Any]) -> StoredTensors:
    places: dict[str, dict[tuple[int, ...], Mapping[str, Any]]] = defaultdict(dict)
    for index, storage in metadata["storage_data"].items():
        places[index.fields["fqn"]][index.fields.get("offset")] = storage.fields

    def piece(name: str, chunk: Mapping[str, Any], rank: int) -> Piece:
        corner, shape, place = _whole(chunk["offsets"]), _whole(chunk["sizes"]), places[name][chunk["offsets"]]
        if place.get("transform_descriptors"):
            raise CheckpointError("describes shards that are compressed or otherwise transformed")
        if not len(corner) == len(shape) == rank:
            raise ValueError(f"a piece of {name} has the wrong number of axes")
        start = int(place["offset"])
        return Piece(corner, shape, str(place["relative_path"]), start, start + int(place["length"]))

    tensors = {}
    for name, entry in metadata["state_dict_metadata"].items():
        # Entries without chunks are pickled objects, such as a data loader's state.
        if not _OF_AN_OPTIMISER.search(name) and "chunks" in (fields := getattr(entry, "fields", {})):
            chunks = (chunk.fields for chunk in fields["chunks"] if math.prod(_whole(chunk.fields["sizes"])))
            shape = _whole(fields["size"])
            tensors[name] = StoredTensor(shape, tuple(piece(name, chunk, len(shape)) for chunk in chunks))
    return tensors


def _whole(numbers: Any) -> tuple[int, ...]:
    return tuple(map(int, numbers))
