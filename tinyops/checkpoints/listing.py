"""This module lists the checkpoints in a watched folder. Each model gets a step, or a reason to be skipped."""

from collections import defaultdict
from collections.abc import Collection, Container, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import PurePosixPath

from tinyops.checkpoints.files import CONFIG, File, Files, is_weights, list_files
from tinyops.checkpoints.foreign import is_foreign
from tinyops.checkpoints.layout import (
    OTHER_ROLE,
    VERL_ADAPTER,
    directly_in,
    has_model,
    holds_checkpoints,
    is_convertible,
)
from tinyops.checkpoints.saved import Saved, describe_saved, read_state
from tinyops.checkpoints.steps import INNER_FOLDERS, TRAINER_STATE, parse_step, step_beside_state

# Composer, and torchtune's PPO, save one level down.
_CONTAINERS = ("huggingface", "policy", "checkpoints")
_UNFINISHED_STARTS, _UNFINISHED_ENDS = ("tmp-", "tmp_"), (".tmp", "-tmp", "_tmp", ".partial")
_DEPTH_WITHOUT_A_STEP = 3


@dataclass(frozen=True)
class Skipped:
    """This record names a model that the watcher leaves out on purpose, and says why."""

    name: str
    cause: str


@dataclass(frozen=True)
class _Candidate:
    saved: Saved
    counts_epochs: bool = False
    is_foreign: bool = False

    @property
    def rank(self) -> tuple[bool, ...]:
        return self.is_foreign, *_rank(self.saved.name or self.saved.place, self.saved.step)


def outranks(name: str, other: str, step: int) -> bool:
    """Say whether the checkpoint `name` has the better right to a step that both claim."""
    return _rank(name, step) < _rank(other, step)


def _rank(name: str, step: int) -> tuple[bool, bool]:
    """Rank a name's claim to a step, the best lowest: `checkpoint-20`, then `checkpoint-20-hf`, then `final`."""
    named = parse_step(name)
    return not named or named.step != step, bool(named and named.suffix)


def list_saved(
    folder: str, earlier: Collection[Saved] = (), converts: bool = False, left_out: Container[str] = ()
) -> tuple[list[Saved], list[Skipped]]:
    """Return the folder's checkpoints and its other models. Those taken `earlier` keep their steps, even if deleted.

    If the user's command `converts` checkpoints, a folder with a step in its name counts whatever its format. Those
    whose names are `left_out` count as deleted.
    """
    groups = _by_checkpoint(folder, left_out)
    found = [one for name, files in groups.items() for one in _examine(folder, name, tuple(files.items()), converts)]
    candidates = [one for one in found if isinstance(one, _Candidate)]
    skipped = [one for one in found if isinstance(one, Skipped)]
    named = [one for one in candidates if parse_step(one.saved.name)]
    in_epochs = bool(named) and all(one.counts_epochs for one in named)
    units = ("steps", "epochs") if in_epochs else ("epochs", "steps")
    for cause, applies in (
        ("it counts {}, and the others count {}".format(*units), lambda one: one.counts_epochs != in_epochs),
        ("its name is that of another model than the trained one", lambda one: OTHER_ROLE.search(one.saved.name)),
    ):
        if others := [one for one in candidates if not applies(one)]:
            skipped += [Skipped(one.saved.name, cause) for one in candidates if applies(one)]
            candidates = others

    by_step: dict[int, list[_Candidate]] = defaultdict(list)
    for one in candidates:
        by_step[one.saved.step].append(one)
    holders = {saved.step: saved for saved in earlier}
    outcomes = [outcome for step, rivals in by_step.items() for outcome in _award(rivals, holders.get(step))]
    return [x for x in outcomes if isinstance(x, Saved)], skipped + [x for x in outcomes if isinstance(x, Skipped)]


def _award(rivals: list[_Candidate], holder: Saved | None) -> Iterator[Saved | Skipped]:
    """Give one step to one of the folders that claim it."""
    deleted = [_Candidate(holder)] if holder and all(one.saved.name != holder.name for one in rivals) else []

    def order(one: _Candidate) -> tuple[object, ...]:
        return one.rank, not holder or one.saved.name != holder.name

    winner, *losers = sorted(rivals + deleted, key=lambda one: (order(one), one.saved.name))
    step = winner.saved.step
    if tied := [one.saved.name for one in losers if order(one) == order(winner) and one.saved != winner.saved]:
        fault = f"{winner.saved.name} and {tied[0]} both claim step {step}. Score the right one with `tinyops eval`."
        yield replace(winner.saved, fault=fault)
    elif winner in rivals:
        yield winner.saved
    for one in losers:
        if one in rivals and one.saved != winner.saved:  # else it is a link to the winner
            yield Skipped(one.saved.name, f"its step, {step}, is that of {winner.saved.name}")


def _by_checkpoint(folder: str, left_out: Container[str]) -> dict[str, Files]:
    """Split the folder's files among what may be checkpoints, by their names."""
    files = list_files(folder, _enters, left_out)
    groups: dict[str, dict[str, File]] = defaultdict(dict)
    for path, file in files.items():
        first, *rest = path.split("/")
        if len(rest) > 1 and first in _CONTAINERS and parse_step(rest[0]):
            first = f"{first}/{rest.pop(0)}"
        if rest or (is_foreign(first) and parse_step(first)):
            groups[first]["/".join(rest) or first] = file
    if _is_one_checkpoint(folder, files, groups):
        return {"": files} if any(map(is_foreign, files)) or CONFIG in files else {}
    adapter = groups.pop(VERL_ADAPTER.rstrip("/"), {})
    own = directly_in(files, "") | {VERL_ADAPTER + path: file for path, file in adapter.items()}
    return groups | ({".": own} if any(map(is_weights, own)) else {})


def _is_one_checkpoint(folder: str, files: Files, groups: Mapping[str, Files]) -> bool:
    """Tell `checkpoint-5` from a run's folder that has a number in its name, such as `dpo-iter2`."""
    if not parse_step(folder) or PurePosixPath(folder).name.isdigit():  # a bare number is more often a job's id
        return False
    if any(name in (CONFIG, TRAINER_STATE) or is_foreign(name) for name in directly_in(files, "")):
        return not any(parse_step(name) and has_model(group) for name, group in groups.items())
    return not any(
        parse_step(name) or (has_model(group) and name not in INNER_FOLDERS and not OTHER_ROLE.search(name))
        for name, group in groups.items()
    )


def _enters(path: PurePosixPath) -> bool:
    if path.name.startswith(_UNFINISHED_STARTS) or path.name.endswith(_UNFINISHED_ENDS):
        return False
    return len(path.parts) <= _DEPTH_WITHOUT_A_STEP or any(map(parse_step, path.parts))


@lru_cache(maxsize=2**13)
def _examine(
    folder: str, name: str, listed: tuple[tuple[str, File], ...], converts: bool
) -> tuple[_Candidate | Skipped, ...]:
    """Return what one subfolder holds. The result is cached, since a trainer's state holds its whole log."""
    files = dict(listed)
    named = parse_step(name or folder)
    place = folder if name in ("", ".") else f"{folder}/{name}"
    has_weights = any(map(is_foreign, files)) or bool(converts and named and is_convertible(files))
    loads = has_model(files)
    if not (has_weights or (named and CONFIG in files)):
        return ()
    inner: tuple[Skipped, ...] = ()
    if holds_checkpoints(files):
        if not loads:
            return (Skipped(name, "it holds checkpoints of its own. Watch that folder"),)
        inner = (Skipped(f"{name}/*", "these are checkpoints of another folder. Watch that one"),)
    state = read_state(place) if TRAINER_STATE in files else {}
    if (step := step_beside_state(state, name or folder)) is None:
        if "global_step" in state:
            return *inner, Skipped(name, "it may hold the best step's weights beside the last step's state")
        return *inner, Skipped(name, f"neither its name nor a {TRAINER_STATE} tells its step")
    counts_epochs = "global_step" not in state and bool(named and named.is_epoch)
    return *inner, _Candidate(describe_saved(place, step, name, files), counts_epochs, has_weights and not loads)
