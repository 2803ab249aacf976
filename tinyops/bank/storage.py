"""A bank as a folder of JSON, Parquet and safetensors files."""

import json
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from tinyops.bank.bank import Bank
from tinyops.bank.fits import Fit, ReferenceModel
from tinyops.errors import BankError, first_line
from tinyops.protocols.protocol import Protocol
from tinyops.records import Item

FORMAT = 1
MANIFEST = "bank.json"
ITEMS = "items.parquet"
PARAMETERS = "item_bank.safetensors"
ANCHOR_SETS = "anchor_sets.safetensors"
_FORMAT_KEY = "tinyops_bank_format"


def read_bank(folder: str | Path) -> Bank:
    """The bank in `folder`, checked against its content hash."""
    folder = Path(folder)
    if not (folder / MANIFEST).is_file():
        raise BankError(f"{folder} is not a bank: it has no {MANIFEST}. Check the path, or run `tinyops bank fit`.")
    remedy = "Copy or fit it again."
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        if manifest[_FORMAT_KEY] > FORMAT:
            raise BankError(
                f"The bank in {folder} has format {manifest[_FORMAT_KEY]}, and this tinyops reads up to {FORMAT}. "
                "Upgrade tinyops."
            )
        bank = _assemble(folder, manifest)
        if bank.digest != manifest["digest"]:
            raise BankError(f"The bank in {folder} does not match its content hash, so it was changed. {remedy}")
    except BankError:
        raise
    except (OSError, ValueError, KeyError, TypeError, AttributeError, SafetensorError, pa.ArrowException) as error:
        raise BankError(f"The bank in {folder} is damaged ({first_line(error)}). {remedy}") from error
    return bank


def write_bank(bank: Bank, folder: Path) -> None:
    """Write beside `folder` and rename, so that nobody reads half a bank."""
    folder = folder.resolve()
    try:
        if folder.exists() and not _is_bank(folder) and (folder.is_file() or any(folder.iterdir())):
            raise BankError(f"{folder} exists and is not a bank. Save to a new or empty folder.")
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=f".{folder.name}.", dir=folder.parent) as staging:
            new, old = Path(staging, "new"), Path(staging, "old")
            if folder.exists():
                shutil.copytree(folder, new, symlinks=True, ignore=_own_files(folder))  # a user's notes stay
            new.mkdir(exist_ok=True)
            _write_files(bank, new)
            try:
                if folder.exists():
                    folder.rename(old)
                new.rename(folder)
            finally:
                if old.exists() and not folder.exists():
                    old.rename(folder)
    except OSError as error:
        raise BankError(f"Cannot save the bank as {folder}: {first_line(error)}. Choose another folder.") from error


def _own_files(folder: Path) -> Any:
    return lambda parent, _: (MANIFEST, ITEMS, PARAMETERS, ANCHOR_SETS) if Path(parent) == folder else ()


def _is_bank(folder: Path) -> bool:
    try:
        return _FORMAT_KEY in json.loads((folder / MANIFEST).read_bytes())
    except OSError, ValueError, TypeError:
        return False


def _write_files(bank: Bank, folder: Path) -> None:
    protocols = {scenario: protocol.model_dump(mode="json") for scenario, protocol in bank.protocols.items()}
    manifest = {_FORMAT_KEY: FORMAT, "digest": bank.digest, "settings": bank.settings, "protocols": protocols}
    manifest["seeds"] = dict(bank.seeds)  # not hashed, since a combined bank's `about` has the hashes of its parts
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=1) + "\n")
    items = {name: [getattr(item, name) for item in bank.items] for name in ("item_id", "scenario", "subscenario")}
    fields = [json.dumps(dict(item.fields)) for item in bank.items]
    pq.write_table(pa.table(items | {"fields": fields}), folder / ITEMS, compression="zstd")
    _write_arrays(bank.parameters, folder / PARAMETERS)
    _write_arrays(bank.anchor_sets, folder / ANCHOR_SETS)


def _write_arrays(arrays: Mapping[str, np.ndarray], path: Path) -> None:
    path.write_bytes(save({name: np.asarray(array, order="C") for name, array in arrays.items()}))


def _assemble(folder: Path, manifest: dict[str, Any]) -> Bank:
    rows = pq.ParquetFile(folder / ITEMS).read().to_pylist()
    settings = manifest["settings"]
    return Bank(
        items=tuple(Item(**row | {"fields": json.loads(row["fields"])}) for row in rows),
        protocols={scenario: Protocol.model_validate(dump) for scenario, dump in manifest["protocols"].items()},
        parameters=load_file(folder / PARAMETERS),
        anchor_sets=load_file(folder / ANCHOR_SETS),
        fits={scenario: Fit.model_validate(dump) for scenario, dump in settings["fits"].items()},
        references=tuple(map(ReferenceModel.model_validate, settings["references"])),
        seed=settings["seed"],
        about=settings["about"],
        other_protocol=tuple(settings["other_protocol"]),
        seeds=manifest.get("seeds", {}),
    )
