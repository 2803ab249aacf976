"""This module picks a model's tensors out of a training state, and gives them the names that the model knows."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from tinyops.checkpoints.layout import OTHER_ROLE
from tinyops.checkpoints.shards.metadata import USE_A_CONVERTER, StoredTensors
from tinyops.errors import CheckpointError

TOP_LEVEL = "."
"""The key of a model whose tensors are saved under none."""
_WRAPPERS = {"_orig_mod", "module", "_checkpoint_wrapped_module", "_fsdp_wrapped_module"}
_PEFT_PREFIX = "base_model.model."
_PEFT_LAYERS = re.compile(r"\.(base_layer|original_module)(?=\.)")
_OF_AN_ADAPTER = re.compile(r"(^|\.)(lora_\w+|modules_to_save)(\.|$)", re.IGNORECASE)
_ADAPTER_NAME = re.compile(r"(\.lora_\w+|\.modules_to_save)\.(?!(?:weight|bias)$)([^.]+)")


@dataclass(frozen=True)
class Picked:
    """These are a model's own tensors and those of its LoRA. Either may be empty."""

    weights: StoredTensors
    adapter: StoredTensors


def has_adapter(tensors: StoredTensors) -> bool:
    """Say whether any of the tensors is a LoRA's."""
    return any(map(_OF_AN_ADAPTER.search, tensors))


def pick(place: str, tensors: StoredTensors, expected: Collection[str], key: str | None) -> Picked:
    """Return the one model whose tensors have the `expected` names, or the one under `key`."""
    named = {_unwrapped(name): tensor for name, tensor in tensors.items()}
    if len(named) < len(tensors):
        raise CheckpointError(f"{place} holds several models under one key. Save each under a key of its own.")
    own = {_unwrapped(name): name for name in expected}
    whole = _prefixes((_PEFT_LAYERS.sub("", name) for name in named), own)
    adapters = {name for name in named if _OF_AN_ADAPTER.search(name)}
    apart = {"".join(name.partition(_PEFT_PREFIX)[:2]) for name in adapters if _PEFT_PREFIX in name}
    prefix = _choose(place, whole | apart, key)
    others = tuple(other for other in whole | apart if not prefix.startswith(other))
    named = {name: tensor for name, tensor in named.items() if not name.startswith(others)}
    if stray := sorted(name for name in adapters & named.keys() if not name.startswith(prefix)):
        raise CheckpointError(f"{place} holds {stray[0]}, an adapter's tensor, apart from its model. Merge the two.")
    inner = {name.removeprefix(prefix): tensor for name, tensor in named.items() if name.startswith(prefix)}
    if prefix not in whole:
        return Picked({}, _as_peft_saves(place, inner))
    adapter = {name: tensor for name, tensor in inner.items() if _OF_AN_ADAPTER.search(name)}
    if "base_model" in prefix.split(".") and not adapter:
        raise CheckpointError(f"{place} holds an adapter other than a LoRA. Save it with `save_pretrained`.")
    # Layers that the model lacks are kept, so that loading refuses them. A step counter or a random state is not.
    roots = {name.partition(".")[0] for name in own}
    kept = (name for name in inner if name.partition(".")[0] in roots or name.endswith((".weight", ".bias")))
    weights = {_PEFT_LAYERS.sub("", name): inner[name] for name in kept if name not in adapter}
    return Picked({own.get(name, name): tensor for name, tensor in weights.items()}, _as_peft_saves(place, adapter))


def holds_model(tensors: StoredTensors, expected: Collection[str]) -> bool:
    """Say whether most of the `expected` names are among the tensors, under some key."""
    return bool(_prefixes((_PEFT_LAYERS.sub("", _unwrapped(name)) for name in tensors), set(map(_unwrapped, expected))))


def _unwrapped(name: str) -> str:
    return ".".join(part for part in name.split(".") if part not in _WRAPPERS)


def _prefixes(names: Iterable[str], expected: Collection[str]) -> set[str]:
    """Return each prefix under which more than half of the expected names are found."""
    starts = ((name, match.end()) for name in names for match in re.finditer(r"^|\.", name))
    counts = Counter(name[:start] for name, start in starts if name[start:] in expected)
    return {prefix for prefix, count in counts.items() if 2 * count > len(expected)}


def _choose(place: str, prefixes: Collection[str], key: str | None) -> str:
    if not prefixes:
        raise CheckpointError(
            f"The tensors in {place} do not have the names of its configuration's model. Check base_model. If the "
            f"trainer has its own model code, {USE_A_CONVERTER}."
        )
    keys = {prefix: prefix.removesuffix(_PEFT_PREFIX).rstrip(".") or TOP_LEVEL for prefix in prefixes}
    chosen = [prefix for prefix in prefixes if key in (None, keys[prefix])]
    if len(chosen) == 1 and (key or not OTHER_ROLE.search(chosen[0])):
        return chosen[0]
    listed = " and ".join(map(repr, sorted(keys.values())))
    found = "several models," if len(keys) > 1 else "a model"
    raise CheckpointError(f"{place} holds {found} under {listed}. Set model_key to the key of the one to score.")


def _as_peft_saves(place: str, tensors: StoredTensors) -> StoredTensors:
    """Return an adapter's tensors by the names in PEFT's files, which leave out the adapter's own name."""
    if len(found := {match[2] for match in map(_ADAPTER_NAME.search, tensors) if match}) > 1:
        raise CheckpointError(
            f"{place} holds several adapters ({', '.join(sorted(found))}). Save the trained one alone."
        )

    def saved_name(name: str) -> str:
        name = _ADAPTER_NAME.sub(r"\1", name).replace(".modules_to_save", "")
        return _PEFT_PREFIX + name.replace("lora_magnitude_vector.weight", "lora_magnitude_vector")

    return {saved_name(name): tensor for name, tensor in tensors.items()}
