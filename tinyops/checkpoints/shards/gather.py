"""This module writes a sharded save out as `save_pretrained` would, with one file's tensors in memory at a time."""

import copy
import ctypes
import io
import json
import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import save_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText
from transformers.core_model_loading import revert_weight_conversion

from tinyops.checkpoints.files import ADAPTER_CONFIG, CONFIG, COPY_AGAIN, copy_configuration
from tinyops.checkpoints.layout import VERL_ADAPTER
from tinyops.checkpoints.shards.metadata import Piece, StoredTensor, StoredTensors
from tinyops.checkpoints.shards.names import holds_model, pick
from tinyops.errors import CheckpointError, DiskError, first_line
from tinyops.settings import Settings

FILE_BYTES = 50e9
"""`save_pretrained` too writes one file up to this size, so both give such a model the same fingerprint."""
_LAYER = re.compile(r".*?\.\d+\.|.*(?=\.)|")
"""The start of a name that one layer's tensors share."""


class Gatherer:
    """A gatherer turns the shards in one folder into a plain model or adapter in another."""

    def __init__(self, name: str, shards: Path, output: Path, settings: Settings) -> None:
        self._name, self._shards, self._output, self._settings = name, shards, output, settings

    def gather(self, tensors: StoredTensors, configured: Path, adapter_config: Mapping[str, Any]) -> None:
        """Write the model that the folder `configured` describes, and any adapter among the tensors."""
        model = self._empty_model(configured, tensors)
        picked = pick(self._name, tensors, model.state_dict().keys(), self._settings.model_key)
        if picked.weights:
            copy_configuration(configured, self._output)
            self._write_weights(self._with_vocabulary_of(picked.weights, model), dict(picked.weights))
        if picked.adapter:
            (folder := self._output / (VERL_ADAPTER if picked.weights else "")).mkdir(exist_ok=True)
            # The saved weights have had whatever the adapter's start (PiSSA, say) and training did to its base.
            on_top = {"base_model_name_or_path": None, "init_lora_weights": True, "bias": "none"}
            config = {**adapter_config, "inference_mode": True, **(on_top if picked.weights else {})}
            (folder / ADAPTER_CONFIG).write_text(json.dumps(config))
            _write(self._read_all(picked.adapter), folder / "adapter_model.safetensors")
        # glibc would keep the freed tensors' memory, while the engine maps the same weights once more.
        if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
            trim(0)

    def _empty_model(self, configured: Path, tensors: StoredTensors) -> Any:
        """Return the model without weights. Of a multimodal one, the whole or only the text side may be saved."""
        trust = {"trust_remote_code": self._settings.trust_remote_code}
        models, faults = [], []
        for kind in (AutoModelForImageTextToText, AutoModelForCausalLM):
            try:
                with torch.device("meta"):
                    models.append(kind.from_config(AutoConfig.from_pretrained(configured, **trust), **trust))
            except Exception as error:  # a model's own code may raise anything
                faults.append(error)
        if not models:
            raise CheckpointError(
                f"Cannot build the model of {self._name} from {configured / CONFIG}: {first_line(faults[-1])}. "
                "Check that file, and trust_remote_code."
            ) from faults[-1]
        return next((model for model in models if holds_model(tensors, model.state_dict().keys())), models[-1])

    def _with_vocabulary_of(self, weights: StoredTensors, model: Any) -> Any:
        """Return the empty model with as many tokens as were saved, since training may have added some."""
        inputs = model.get_input_embeddings().weight
        names = (name for name, parameter in model.named_parameters(remove_duplicate=False) if parameter is inputs)
        added = next((weights[name].shape[0] - len(inputs) for name in names if name in weights), 0)
        if not added:
            return model
        config = copy.deepcopy(model.config)
        config.get_text_config().vocab_size += added
        with torch.device("meta"):
            return type(model)(config)

    def _write_weights(self, model: Any, weights: dict[str, StoredTensor]) -> None:
        tied = model.all_tied_weights_keys
        for target, source in tied.items():
            weights |= {name: weights[other] for name, other in _either_way(target, source, weights)}
        self._check_shapes(model, weights)
        # FSDP saves a tied tensor under both names, and can train the two apart.
        if all(self._are_equal(target, weights[target], weights[source]) for target, source in tied.items()):
            weights = {name: tensor for name, tensor in weights.items() if name not in tied}
        else:
            model.config.tie_word_embeddings = model.config.get_text_config().tie_word_embeddings = False
        model.config.architectures = [type(model).__name__]
        model.config.to_json_file(self._output / CONFIG)
        self._write_files(model, weights)

    def _write_files(self, model: Any, weights: StoredTensors) -> None:
        layers: dict[str, dict[str, StoredTensor]] = defaultdict(dict)
        for name, tensor in weights.items():
            layers[_LAYER.findall(name)[0]][name] = tensor
        files: dict[str, str] = {}
        waiting: dict[str, torch.Tensor] = {}
        for number, layer in enumerate(layers.values()):
            if sum(tensor.nbytes for tensor in waiting.values()) > FILE_BYTES:
                files |= _write(waiting, self._output / f"model-{number:05}.safetensors")
                waiting.clear()
            # In memory, transformers fuses experts and renames layers. vLLM needs them as they are published.
            waiting |= revert_weight_conversion(model, self._read_all(layer))
        last = _write(waiting, self._output / ("model-last.safetensors" if files else "model.safetensors"))
        if files:
            index = {"metadata": {}, "weight_map": files | last}
            (self._output / "model.safetensors.index.json").write_text(json.dumps(index))

    def _check_shapes(self, model: Any, weights: StoredTensors) -> None:
        for name, expected in model.state_dict().items():
            if name not in weights or weights[name].shape != expected.shape:
                found = f"has {name} in the shape {weights[name].shape}" if name in weights else f"lacks {name}"
                raise CheckpointError(
                    f"{self._name} {found}, which by its configuration has the shape {tuple(expected.shape)}. "
                    "Check that base_model is the model that was trained, and that all of it is saved."
                )

    def _are_equal(self, name: str, first: StoredTensor, second: StoredTensor) -> bool:
        return first == second or torch.equal(self._read(name, first), self._read(name, second))

    def _read_all(self, tensors: StoredTensors) -> dict[str, torch.Tensor]:
        return {name: self._read(name, tensor) for name, tensor in tensors.items()}

    def _read(self, name: str, stored: StoredTensor) -> torch.Tensor:
        if not stored.is_covered():
            raise CheckpointError(
                f"The pieces of {name} in {self._name} do not make up the whole tensor. Save it again."
            )
        whole = None
        for piece in stored.pieces:
            block = self._read_piece(name, piece)
            if piece.shape == stored.shape:
                return block
            whole = block.new_empty(stored.shape) if whole is None else whole
            whole[tuple(slice(at, at + size) for at, size in zip(piece.corner, piece.shape, strict=True))] = block
            del block  # before the next is read
        return torch.empty(stored.shape) if whole is None else whole

    def _read_piece(self, name: str, piece: Piece) -> torch.Tensor:
        with (self._shards / piece.file).open("rb") as file:
            file.seek(piece.start)
            content = io.BytesIO(file.read(piece.end - piece.start))
        fault = f"{name} in the shard {piece.file} of {self._name} is damaged, or is no plain tensor. {COPY_AGAIN}"
        try:
            block = torch.load(content, "cpu", weights_only=True)
        except Exception as error:  # its message is left out, as it advises loading without `weights_only`
            raise CheckpointError(fault) from error
        if not isinstance(block, torch.Tensor) or block.shape != piece.shape:
            raise CheckpointError(fault)
        return block.detach()


def _either_way(first: str, second: str, saved: StoredTensors) -> list[tuple[str, str]]:
    """Return the one of two tied names that was not saved, with the one that was."""
    return [(name, other) for name, other in ((first, second), (second, first)) if name not in saved and other in saved]


def _write(tensors: Mapping[str, torch.Tensor], path: Path) -> dict[str, str]:
    """Write the tensors to a file, and return their entries for an index."""
    try:
        save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, path, {"format": "pt"})
    except SafetensorError as error:
        raise DiskError(f"Cannot write {path}: {first_line(error)}. Free some space, or change cache_dir.") from error
    return dict.fromkeys(tensors, path.name)
