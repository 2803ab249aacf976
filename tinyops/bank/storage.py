"""A bank is stored as a folder of JSON, Parquet and safetensors files, which docs/bank-format.md describes."""

import json
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import PlainSerializer, SkipValidation
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from tinyops.bank.about import About
from tinyops.bank.fits import Fit, ReferenceModel
from tinyops.bank.ref import MANIFEST
from tinyops.config import Frozen
from tinyops.errors import BankError, first_line
from tinyops.protocols.protocol import Protocol
from tinyops.records import Item

FORMAT = 2
ITEMS = "items.parquet"
PARAMETERS = "item_bank.safetensors"
ANCHOR_SETS = "anchor_sets.safetensors"
REMEDY = "Copy or fit it again."
_FORMAT_KEY = "tinyops_bank_format"


class BankSettings(Frozen):
    """The fields of a bank that are neither items, protocols nor arrays."""

    seed: int
    about: Annotated[About, SkipValidation, PlainSerializer(dict)]
    other_protocol: tuple[str, ...]
    fits: Mapping[str, Fit]
    references: tuple[ReferenceModel, ...]


class Manifest(Frozen):
    """The content of `bank.json`."""

    tinyops_bank_format: int = FORMAT
    digest: str
    settings: BankSettings
    protocols: Mapping[str, Protocol]
    seeds: Mapping[str, int] = {}
    """It is not hashed, since a combined bank's `about` has the hashes of its parts."""


@dataclass(frozen=True)
class BankFiles:
    """The content of a bank's four files."""

    manifest: Manifest
    items: Sequence[Item]
    parameters: Mapping[str, np.ndarray]
    anchor_sets: Mapping[str, np.ndarray]


def read_files(folder: Path) -> BankFiles:
    """Read the bank in `folder`, or raise a `BankError` that says what is wrong with it."""
    if not (folder / MANIFEST).is_file():
        raise BankError(f"{folder} is not a bank: it has no {MANIFEST}. Check the path, or run `tinyops bank fit`.")
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        if (version := manifest[_FORMAT_KEY]) <= FORMAT:
            rows = pq.ParquetFile(folder / ITEMS).read().to_pylist()
            items = [Item(**row | {"fields": json.loads(row["fields"])}) for row in rows]
            return BankFiles(
                Manifest(**manifest), items, load_file(folder / PARAMETERS), load_file(folder / ANCHOR_SETS)
            )
    except (OSError, ValueError, KeyError, TypeError, SafetensorError, pa.ArrowException) as error:
        raise BankError(f"The bank in {folder} is damaged ({first_line(error)}). {REMEDY}") from error
    raise BankError(
        f"The bank in {folder} has format {version}, and this tinyops reads up to {FORMAT}. Upgrade tinyops."
    )


def write_files(files: BankFiles, folder: Path) -> None:
    """Write the files beside `folder` and then rename them, so that nobody reads half a bank."""
    folder = folder.resolve()
    try:
        if folder.exists() and not _is_bank(folder) and (folder.is_file() or any(folder.iterdir())):
            raise BankError(f"{folder} exists and is not a bank. Save to a new or empty folder.")
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=f".{folder.name}.", dir=folder.parent) as staging:
            new, old = Path(staging, "new"), Path(staging, "old")
            if folder.exists():  # a user's notes stay
                own = MANIFEST, ITEMS, PARAMETERS, ANCHOR_SETS
                shutil.copytree(folder, new, symlinks=True, ignore=lambda at, _: own if Path(at) == folder else ())
            new.mkdir(exist_ok=True)
            _write_into(files, new)
            try:
                if folder.exists():
                    folder.rename(old)
                new.rename(folder)
            finally:
                if old.exists() and not folder.exists():
                    old.rename(folder)
    except OSError as error:
        raise BankError(f"Cannot save the bank as {folder}: {first_line(error)}. Choose another folder.") from error


def _is_bank(folder: Path) -> bool:
    try:
        return _FORMAT_KEY in json.loads((folder / MANIFEST).read_bytes())
    except OSError, ValueError, TypeError:
        return False


def _write_into(files: BankFiles, folder: Path) -> None:
    (folder / MANIFEST).write_text(json.dumps(files.manifest.model_dump(), indent=1) + "\n")
    items = {name: [getattr(item, name) for item in files.items] for name in ("item_id", "scenario", "subscenario")}
    fields = [json.dumps(dict(item.fields)) for item in files.items]
    pq.write_table(pa.table(items | {"fields": fields}), folder / ITEMS, compression="zstd")
    for file, arrays in {PARAMETERS: files.parameters, ANCHOR_SETS: files.anchor_sets}.items():
        (folder / file).write_bytes(save({name: np.asarray(array, order="C") for name, array in arrays.items()}))
