"""A prompt template is a list of changes to a bank's protocols."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tinyops.bank.bank import Bank
from tinyops.config import read_yaml, validating
from tinyops.errors import InputError
from tinyops.protocols.catalog import assign_protocols
from tinyops.protocols.protocol import Protocol
from tinyops.records import Item

TemplatesRef = str | Path | Sequence[Mapping[str, Any]]


def read_templates(ref: TemplatesRef) -> dict[str, Mapping[str, Any]]:
    """Return the templates of a YAML file or a list, by name."""
    source, listed = (ref, read_yaml(Path(ref))) if isinstance(ref, str | Path) else ("The templates", ref)
    if not isinstance(listed, list | tuple):
        raise InputError(f"{source} must be a list, with an entry such as `- name: plain` for each template.")
    templates: dict[str, Mapping[str, Any]] = {}
    for number, template in enumerate(listed, start=1):
        name = template.get("name") if isinstance(template, Mapping) else None
        if not isinstance(name, str) or not name.strip() or name in templates:
            raise InputError(f"{source}: template {number} has no name of its own. Give it one, as text.")
        templates[name] = template
    return templates


def apply_template(
    bank: Bank, template: Mapping[str, Any], scenarios: Sequence[str], examples: Sequence[Item] = ()
) -> dict[str, Protocol]:
    """Return the scenarios' protocols under a template, checked against every item. Shots come from `examples`."""
    protocols = {}
    for scenario in scenarios:
        own = bank.protocols[scenario].model_dump() if scenario in bank.protocols else {}
        changed = own | dict(template)
        scoring, kept = template.get("scoring"), own.get("scoring")
        if kept and isinstance(scoring, Mapping) and scoring.get("kind", kept["kind"]) == kept["kind"]:
            changed["scoring"] = kept | dict(scoring)
        with validating(f"Template {template['name']!r}"):
            protocols[scenario] = Protocol.model_validate(changed)
    return assign_protocols([item for item in bank.items if item.scenario in protocols], protocols, examples)
