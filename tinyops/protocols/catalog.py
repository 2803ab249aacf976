"""Protocols are loaded by name or from a file, and assigned to scenarios with their few-shot examples."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tinyops.config import read_yaml, validating
from tinyops.errors import InputError
from tinyops.progress import log
from tinyops.protocols.prompts import Prompter
from tinyops.protocols.protocol import ANY_SUBSCENARIO, Protocol
from tinyops.records import Item

ProtocolRef = str | Path | Protocol
ProtocolRefs = ProtocolRef | Mapping[str, ProtocolRef] | None
BUILT_IN = {path.stem: path for path in sorted(Path(__file__).with_name("builtin").glob("*.yaml"))}
_NAMES = ", ".join(BUILT_IN)
_WAYS_OF_GRADING = {
    "compare": {"compare", "cues"},
    "grader": {"grader", "categories"},
    "judge": {"judge", "categories"},
}
"""The keys of `scoring` that belong to each."""


def load_protocol(ref: ProtocolRef) -> Protocol:
    """Load a protocol, which says how an item becomes a prompt and how an output is scored.

    Args:
        ref: The name of a built-in protocol, the path of a YAML file, or a protocol, which is returned as it is.

    Returns:
        The checked protocol. Its `grade` method scores a model's output.

    Example:
        >>> protocol = tinyops.load_protocol("gsm8k")
        >>> protocol.shots, protocol.scoring.kind
        (5, 'generation')
    """
    if isinstance(ref, Protocol):
        return ref
    path = BUILT_IN.get(str(ref), Path(ref))
    if not path.is_file():
        raise InputError(f"No protocol {str(ref)!r}. Give a YAML file or one of: {_NAMES}.")
    with validating(path):
        return Protocol.model_validate({"name": path.stem} | _content(path))


def _content(path: Path, extending: tuple[Path, ...] = ()) -> dict[str, Any]:
    """Return a protocol file's keys, merged over those of the protocol that it extends.

    `extending` are the files that led to this one.
    """
    if any(map(path.samefile, extending)):
        raise InputError(f"Protocols extend each other in a circle: {' extends '.join(map(str, (*extending, path)))}.")
    content = read_yaml(path)
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold `key: value` lines, with a prompt and a scoring.")
    if (ref := content.pop("extends", None)) is None:
        return content
    if not (base_path := BUILT_IN.get(str(ref), path.parent / str(ref))).is_file():
        raise InputError(f"{path} extends {ref!r}, and there is no {base_path}. Name a file or one of: {_NAMES}.")
    base = _content(base_path, (*extending, path))
    base.pop("name", None)
    inherited, own = base.get("scoring"), content.get("scoring")
    if isinstance(inherited, dict) and isinstance(own, dict):
        content["scoring"] = _merged_scoring(inherited, own)
    return base | content


def _merged_scoring(inherited: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    """Return `own` over `inherited`. Another kind inherits nothing, and a way of grading replaces the earlier one."""
    if "kind" in own and own["kind"] != inherited.get("kind", own["kind"]):
        return own
    kept = {key for way in own.keys() & _WAYS_OF_GRADING.keys() for key in _WAYS_OF_GRADING[way]}
    dropped = set().union(*_WAYS_OF_GRADING.values()) - kept if kept else set()
    return {key: value for key, value in inherited.items() if key not in dropped} | own


def chat_protocol(protocol: Protocol) -> Protocol:
    """Return the protocol by which a chat model is asked in place of this one.

    That is the chat variant of an unaltered built-in protocol, and any other protocol through the chat template.
    """
    name = f"{protocol.name}_chat"
    if name in BUILT_IN and protocol.model_copy(update={"examples": {}}).digest == load_protocol(protocol.name).digest:
        variant = load_protocol(name)
        return variant.model_copy(update={"examples": protocol.examples if variant.shots else {}})
    return protocol.model_copy(update={"chat": True})


def assign_protocols(
    items: Sequence[Item], protocol: ProtocolRefs = None, examples: Sequence[Item] = (), shots: int | None = None
) -> dict[str, Protocol]:
    """Return each scenario's protocol with its shots drawn, after checking it on every item that has text.

    `protocol` is one for all scenarios, or one per scenario. Without one, a scenario takes the built-in protocol
    of its own name if that suits its items and there are examples for its shots.
    """
    by_scenario: dict[str, list[Item]] = {}
    for item in items:
        by_scenario.setdefault(item.scenario, []).append(item)
    named = protocol if isinstance(protocol, Mapping) else dict.fromkeys(by_scenario, protocol)
    if unknown := named.keys() - by_scenario.keys():
        raise InputError(f"A protocol is given for {min(unknown)!r}, but the scenarios are: {', '.join(by_scenario)}.")

    assigned = {}
    for scenario, members in by_scenario.items():
        ref = named.get(scenario)
        if ref is None and not (scenario in BUILT_IN and any(item.fields for item in members)):
            continue
        chosen = load_protocol(ref or scenario)
        if shots is not None:
            with validating("The number of shots"):
                chosen = Protocol.model_validate(chosen.model_dump() | {"shots": shots})
        pool = [example for example in examples if example.scenario in ("", scenario)]
        if ref is None and chosen.shots and not examples and shots is None:
            continue
        chosen = _with_examples(chosen, members, pool) if pool else chosen
        try:
            _check(chosen, members[:1] if chosen.task else members)  # a task builds its prompts as they are asked
        except InputError as error:
            if ref is not None or examples or shots is not None:
                raise
            # Nobody asked for a protocol, and the scenario may merely share its name.
            log.warning("%s So %r has no protocol.", error, scenario)
        else:
            assigned[scenario] = chosen
    return assigned


def _check(protocol: Protocol, items: Sequence[Item]) -> None:
    prompter = Prompter(protocol)
    for item in items:
        if item.fields:
            prompter(item)


def _with_examples(protocol: Protocol, items: Sequence[Item], pool: Sequence[Item]) -> Protocol:
    if not protocol.shots:
        return protocol
    # A shot that is also an item would give that item's answer away.
    asked = {_identity(item) for item in items}
    unseen = [example for example in pool if _identity(example) not in asked]
    examples = {}
    for subscenario in sorted({item.subscenario for item in items}):
        if own := [example for example in unseen if example.subscenario == subscenario]:
            if len(own) < protocol.shots:  # MMLU has shots that are items of another subject, which never sees them
                shown_to = {_identity(item) for item in items if item.subscenario == subscenario}
                own = [one for one in pool if one.subscenario == subscenario and _identity(one) not in shown_to]
            examples[subscenario] = _draw(own, protocol.shots)
        else:
            general = [example for example in unseen if example.subscenario in ("", example.scenario)]
            examples[ANY_SUBSCENARIO] = _draw(general, protocol.shots)
    return protocol.model_copy(update={"examples": examples})


def _draw(pool: Sequence[Item], count: int) -> tuple[dict[str, object], ...]:
    """Return `count` examples, chosen by a hash of their text. A pool that is no larger is kept whole and in order."""
    if len(pool) > count:
        pool = sorted(pool, key=lambda example: hashlib.sha256(_identity(example).encode()).digest())[:count]
    return tuple(dict(example.fields) for example in pool)


def _identity(item: Item) -> str:
    fields = item.fields
    return json.dumps([fields["question"], fields.get("choices")] if "question" in fields else fields, sort_keys=True)
