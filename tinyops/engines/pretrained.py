"""This module loads a checkpoint with transformers and PEFT, and checks that each of its tensors is used once."""

import json
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import save_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText, AutoTokenizer

from tinyops.checkpoints.adapters import adapter_shapes, bare_name, read_tensors, vocabulary_matrices
from tinyops.checkpoints.checkpoint import Checkpoint
from tinyops.checkpoints.files import ADAPTER_CONFIG, CONFIG, read_json, tensor_shapes
from tinyops.checkpoints.weights import showing_only
from tinyops.errors import CheckpointError
from tinyops.settings import Settings

_PEFT_PREFIX = "base_model.model."
# They are saved with some models, but take no part in choosing the next token.
_VALUE_HEADS = {"v_head", "value_head"}
_OTHER_HEADS = {*_VALUE_HEADS, "mtp"}


def load_tokenizer(checkpoint: Checkpoint, settings: Settings) -> Any:
    """Load the checkpoint's tokenizer, with its chat template."""
    tokenizer = AutoTokenizer.from_pretrained(checkpoint.tokenizer, trust_remote_code=settings.trust_remote_code)
    # Processors of multimodal models save the template to this file, which tokenizers do not read.
    if not tokenizer.chat_template and (path := checkpoint.tokenizer / "chat_template.json").is_file():
        tokenizer.chat_template = read_json(path).get("chat_template")
    return tokenizer


def load_config(checkpoint: Checkpoint, settings: Settings) -> Any:
    """Load the configuration of the checkpoint's model, which for an adapter is its base."""
    return AutoConfig.from_pretrained(checkpoint.model.folder, trust_remote_code=settings.trust_remote_code)


def read_end_tokens(checkpoint: Checkpoint) -> list[int | list[int] | None]:
    """Return the `eos_token_id` of an adapter and of its base. No other generation setting is taken."""
    paths = (folder / "generation_config.json" for folder in (checkpoint.folder, checkpoint.model.folder))
    return [read_json(path).get("eos_token_id") for path in paths if path.is_file()]


def load_model(checkpoint: Checkpoint, settings: Settings, device_map: str | None) -> Any:
    """Load full weights, and refuse them unless the tensors are exactly those of the model's text side."""
    config = load_config(checkpoint, settings)
    has_own_code = "AutoModelForCausalLM" in getattr(config, "auto_map", {})
    is_causal = has_own_code or type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    kind = AutoModelForImageTextToText if is_multimodal(checkpoint) and not is_causal else AutoModelForCausalLM
    with showing_only(checkpoint.save) as folder:
        model, report = kind.from_pretrained(
            folder,
            dtype=settings.dtype,
            device_map=device_map,
            use_safetensors=None if settings.allow_pickle else True,
            output_loading_info=True,
            trust_remote_code=settings.trust_remote_code,
        )
    if missing := sorted(report["missing_keys"]):
        raise CheckpointError(
            f"{checkpoint.name} lacks {len(missing)} of its model's tensors, such as {missing[0]}, which would be "
            "left random. Save the whole, unwrapped model with `save_pretrained`."
        )
    if unused := sorted(_of_the_text_side(report["unexpected_keys"], checkpoint, model.state_dict())):
        raise CheckpointError(
            f"{checkpoint.name} holds {len(unused)} tensors that its model would not use, such as {unused[0]}. "
            f"Check its {CONFIG}, and merge any adapter with `merge_and_unload` before you save."
        )
    return model


def apply_adapter(model: Any, checkpoint: Checkpoint) -> Any:
    """Put the adapter into `model`, its base, and return PEFT's wrapper around the two."""
    from peft import PeftModel, get_peft_model_state_dict

    _resize_vocabulary(model, checkpoint)
    with adapter_for([name for name, _ in model.named_modules()], checkpoint) as (folder, saved):
        adapted = PeftModel.from_pretrained(model, folder).eval()
    needed = get_peft_model_state_dict(adapted, save_embedding_layers=False).keys()
    usable = get_peft_model_state_dict(adapted, save_embedding_layers=checkpoint.alters_base).keys()
    if unmatched := sorted((saved - usable) | (needed - saved)):
        raise CheckpointError(
            f"The adapter {checkpoint.name} does not match its base model at {len(unmatched)} tensors, such as "
            f"{unmatched[0]}. Check base_model_name_or_path and target_modules in its config."
        )
    return adapted


def is_plain_model(checkpoint: Checkpoint) -> bool:
    """Say whether the files hold full weights with no value head among them."""
    return not checkpoint.base and not _VALUE_HEADS & set(map(_root, tensor_shapes(checkpoint.save.shards)))


def save_plain_model(checkpoint: Checkpoint, settings: Settings, folder: Path) -> None:
    """Save the model without its value head, and with its adapter merged in. It takes the CPU's memory, and no GPU."""
    model = load_model(checkpoint.model, settings, device_map=None)
    model = _merge(model, checkpoint) if checkpoint.base else model
    model.generation_config = type(model.generation_config)()  # some checkpoints' own cannot be saved
    model.save_pretrained(folder)


def _merge(model: Any, checkpoint: Checkpoint) -> Any:
    adapted = apply_adapter(model, checkpoint)
    # Tied embeddings and replicated layers share a tensor, into which each would merge its own update.
    seen = set()
    for module in model.modules():
        for name, parameter in list(module.named_parameters(recurse=False)):
            if parameter.data_ptr() in seen:
                setattr(module, name, torch.nn.Parameter(parameter.detach().clone()))
            seen.add(parameter.data_ptr())
    model.config.tie_word_embeddings = model.config.get_text_config().tie_word_embeddings = False
    return adapted.merge_and_unload()


@contextmanager
def adapter_for(modules: Collection[str], checkpoint: Checkpoint) -> Iterator[tuple[Path, set[str]]]:
    """Yield a folder with the adapter under the names of these modules, and the names of its tensors.

    A multimodal model's layers have one name in the whole model, and another in its text side alone.
    """
    names = {name: name for name in adapter_shapes(checkpoint.save.shards[0])}
    if is_multimodal(checkpoint.model):
        by_bare_name = {bare_name(module): module for module in modules if bare_name(module)}
        renamed = {name: _rename(name, by_bare_name) for name in names}
        kept = {*_of_the_text_side(names, checkpoint.model, modules), *(name for name in names if renamed[name])}
        if (wanted := {name: renamed[name] or name for name in kept}) != names:
            with tempfile.TemporaryDirectory(prefix="tinyops-adapter-") as scratch:
                _save_renamed(checkpoint, wanted, Path(scratch))
                yield Path(scratch), set(wanted.values())
            return
    with showing_only(checkpoint.save) as folder:
        yield folder, set(names)


def is_multimodal(checkpoint: Checkpoint) -> bool:
    """Say whether the language model is one part of the checkpoint, beside such as a vision tower."""
    return bool(read_json(checkpoint.folder / CONFIG).keys() & {"text_config", "vision_config"})


def _of_the_text_side(names: Collection[str], checkpoint: Checkpoint, own: Collection[str]) -> list[str]:
    """Return those tensors' names that bear on the text that a model with its `own` tensors or modules writes."""
    roots = set(map(_root, own if is_multimodal(checkpoint) else names)) - _OTHER_HEADS
    return [name for name in names if _root(name) in roots and not name.endswith(".masked_bias")]


def _root(name: str) -> str:
    return bare_name(name).partition(".")[0]


def _rename(name: str, modules: dict[str, str]) -> str | None:
    """Return an adapter's tensor's name under the innermost of the `modules`, by bare name, that it belongs to."""
    parts = name.split(".")
    for end in range(len(parts) - 1, 0, -1):
        if parts[end - 1] != "base_layer" and (module := modules.get(bare_name(".".join(parts[:end])))):
            return ".".join([_PEFT_PREFIX + module, *parts[end:]])
    return None


def _save_renamed(checkpoint: Checkpoint, names: dict[str, str], folder: Path) -> None:
    tensors, config = read_tensors(checkpoint.save.shards), read_json(checkpoint.folder / ADAPTER_CONFIG)
    save_file({new: tensors[old].clone() for old, new in names.items()}, folder / "adapter_model.safetensors")
    targets = {name.removeprefix(_PEFT_PREFIX).partition(".lora_")[0] for name in names.values() if ".lora_" in name}
    config |= {"target_modules": sorted(targets), "layers_to_transform": None, "layers_pattern": None}
    for option in ("rank_pattern", "alpha_pattern"):  # their keys match the ends of names
        config[option] = {bare_name(key): value for key, value in (config.get(option) or {}).items()}
    (folder / ADAPTER_CONFIG).write_text(json.dumps(config))


def _resize_vocabulary(model: Any, checkpoint: Checkpoint) -> None:
    """Make room for tokens that were added for training."""
    inputs, outputs = model.get_input_embeddings().weight, model.get_output_embeddings().weight
    if (size := checkpoint.vocabulary_size) in (None, len(inputs)):
        return
    layers = vocabulary_matrices(adapter_shapes(checkpoint.save.shards[0]))
    if size and size > len(inputs) and len(layers) < 2 and outputs is not inputs:
        raise CheckpointError(
            f"The adapter {checkpoint.name} adds tokens, but saves only {min(layers)} for them. "
            "Save it with save_embedding_layers=True."
        )
    model.resize_token_embeddings(size, mean_resizing=False)
