"""This module recognises checkpoints in formats that no engine reads, and names the command that converts each."""

import shlex
from collections.abc import Iterable
from fnmatch import fnmatch
from pathlib import PurePosixPath

_ADD_CONFIG = ", and copy the model's config.json to OUT"
# A file that betrays the format, the format, and the remedy. The first that fits is taken.
_FORMATS = [
    (
        "*.ckpt",
        "Lightning's own format",
        "`YourModule.load_from_checkpoint(CKPT).model.save_pretrained(OUT)`, or use tinyops' Lightning callback",
    ),
    (
        "*_model_states.pt",
        "DeepSpeed shards",
        "`python {place}/zero_to_fp32.py {place} OUT --safe_serialization`" + _ADD_CONFIG,
    ),
    (
        "*model_world_size_*_rank_*.pt",
        "verl's shards",
        "`python -m verl.model_merger merge --backend fsdp --local_dir {folder} --target_dir OUT`, "
        "or add hf_model to verl's save_contents",
    ),
    (
        "*dist_ckpt/*.distcp",
        "verl's Megatron shards",
        "`python -m verl.model_merger merge --backend megatron`, or add hf_model to verl's save_contents",
    ),
    ("model_and_optim/*.distcp", "OLMo-core's shards", "its `convert_checkpoint_to_hf.py -i {place} -o OUT`"),
    ("policy/weights/*.distcp", "NeMo-RL's shards", "its `convert_dcp_to_hf.py` or `convert_megatron_to_hf.py`"),
    ("*.distcp", "FSDP shards", "`accelerate merge-weights {folder} OUT`" + _ADD_CONFIG),
    (
        "*shard-*-model-*.safetensors",
        "each rank's part of the weights",
        "transformers' `consolidate_distributed_checkpoint`" + _ADD_CONFIG,
    ),
    (
        "*ba[0-9]*-rank[0-9]*.pt",
        "Composer's own format",
        "llm-foundry's `convert_composer_to_hf.py`, or save with its hf_checkpointer callback",
    ),
]
_OTHER_WEIGHTS = ("*.safetensors", "*.gguf", "*.pth", "*model*.pt", "*model*.bin")


def is_foreign(path: str) -> bool:
    """Say whether a file looks like weights of any format."""
    return any(fnmatch(path, pattern) for pattern in (*(row[0] for row in _FORMATS), *_OTHER_WEIGHTS))


def why_no_model(place: str, paths: Iterable[str]) -> str:
    """Explain why the files at `paths`, which are relative to `place`, are no model that can be loaded."""
    # The model's shards come before the optimiser's.
    paths = sorted(paths, key=lambda path: ("model" not in path, path))
    for pattern, kind, remedy in _FORMATS:
        if found := next((path for path in paths if fnmatch(path, pattern)), None):
            folder = "/".join([place, *PurePosixPath(found).parent.parts])
            command = remedy.format(place=shlex.quote(place), folder=shlex.quote(folder))
            return f"{place} holds {kind}. Convert it with {command}. The setting convert_command can do that."
    return f"{place} holds no model.safetensors. Give a folder written by `save_pretrained`, or set convert_command."
