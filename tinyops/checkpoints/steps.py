"""These functions find the training step of a checkpoint, in its name and in its trainer's state."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from tinyops.checkpoints.files import read_json

TRAINER_STATE = "trainer_state.json"
_MONTH, _DAY = "(?:0[1-9]|1[0-2])", r"(?:0[1-9]|[12]\d|3[01])"
_DATES = (
    rf"20\d\d([-_.]?){_MONTH}\1{_DAY}(?:\d{{4}}|\d{{6}})?",  # perhaps with a time
    rf"{_DAY}[-_.]{_DAY}[-_.]20\d\d",
    rf"2\d{_MONTH}{_DAY}(?=[-_]iter)",  # six digits may as well be a step, unless another counter follows
)
_DATE = re.compile(rf"(?<!\d)(?:{'|'.join(_DATES)})(?!\d)")
# The surest word comes first: `iter1-checkpoint-500` is step 500 of a first round, and a plural is more often a setting
# such as `warmup_steps`. Composer's `ba` counts batches.
_WORDS = (
    "step|checkpoint|ckpt|(?<![a-z])ba",
    "iter(?:ation)?",
    "(?:step|checkpoint|iter|iteration)s",
    "epochs?|(?<![a-z])ep",
)
_COUNTERS = [re.compile(rf"(?:{words})[-_=]?(\d+)(?=[-_.]|$)", re.IGNORECASE) for words in _WORDS]
INNER_FOLDERS = {
    "actor",
    "policy",
    "weights",
    "model",
    "consolidated",
    "huggingface",
    "lora_adapter",
    "pytorch_model_fsdp_0",
}
"""Those in which trainers nest a checkpoint's model."""


@dataclass(frozen=True)
class NamedStep:
    """A named step is the number of a step or epoch in a checkpoint's name, with the text around it."""

    step: int
    is_epoch: bool
    suffix: str
    """What follows the number, such as `-ema`."""
    pattern: str
    """The whole name with `*` for the number, which the checkpoints of one run share."""


def parse_step(name: str) -> NamedStep | None:
    """Find the step in the last part of a path or hub name, or above the folders in which trainers nest a model."""
    if name.startswith("models:"):  # a registry version is a number too, but no step
        return None
    path = PurePosixPath(name)
    while path.name in INNER_FOLDERS:
        path = path.parent
    undated = _DATE.sub(lambda date: "#" * len(date[0]), path.name)
    for counter in (re.compile(r"^(\d+)$"), *_COUNTERS):
        if matches := list(counter.finditer(undated)):
            start, end = matches[-1].span(1)
            suffix = path.name[end:]
            pattern = str(path.with_name(f"{path.name[:start]}*{suffix}"))
            return NamedStep(int(matches[-1][1]), counter is _COUNTERS[-1], suffix, pattern)
    return None


def step_in_name(name: str) -> int | None:
    """Return the step or epoch that a name gives."""
    return named.step if (named := parse_step(name)) else None


def step_beside_state(state: Mapping[str, Any], name: str) -> int | None:
    """Return the step of the weights beside a trainer's state, or that in their name if the state has none."""
    step, named = state.get("global_step"), step_in_name(name)
    if type(step) is not int:
        return named
    # With `load_best_model_at_end`, a final folder holds the best step's weights and the last step's state.
    best = step_in_name(str(state.get("best_model_checkpoint")))
    if best in (None, step) or named == step:
        return step
    return named if named == best else None


def read_step(folder: Path, name: str) -> int | None:
    """Return the training step, from the trainer's state or else from the name."""
    return step_beside_state(read_json(state) if (state := folder / TRAINER_STATE).is_file() else {}, name)
