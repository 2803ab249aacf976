"""A mapping makes items from a data set or a file whose fields have other names."""

from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any

from jinja2 import Undefined
from pydantic import AfterValidator

from tinyops.config import Frozen, read_yaml, validating
from tinyops.errors import InputError, first_line
from tinyops.readers.limits import check_limit
from tinyops.templates import check_syntax, compile_expression, compile_template

FIELDS = ("item_id", "scenario", "subscenario", "question", "choices", "answer", "solution")
Record = tuple[str, dict[str, Any]]
"""A record is a row's place, for messages, and its cells by name."""
Formula = Annotated[str, AfterValidator(lambda formula: check_syntax(formula) if "{{" in formula else formula)]


class ItemSource(Frozen):
    """An item source says where rows come from and how each becomes an item.

    A column that is named like one of `FIELDS` needs no entry in `fields`.
    """

    source: str
    """A table, a data set's folder, or a data set's name on the Hugging Face hub."""
    config: str | None = None
    split: str = "test"
    revision: str | None = None
    scenario: str | None = None
    fields: dict[str, Formula] = {}  # noqa: RUF012
    """Each is a column's name, a Jinja expression (`choices.text`) or a template (`q_{{ position }}`)."""


def read_item_sources(path: Path) -> list[ItemSource]:
    """Read the source or list of sources in a YAML file. Paths in it are relative to the file's folder."""
    content = read_yaml(path)
    with validating(path):
        sources = [ItemSource.model_validate(entry) for entry in (content if isinstance(content, list) else [content])]
    beside = {one.source: str(path.parent / one.source) for one in sources if (path.parent / one.source).exists()}
    return [one.model_copy(update={"source": beside.get(one.source, one.source)}) for one in sources]


def numbered_id(scenario: str, subscenario: str, position: int) -> str:
    """Return the default id of an item, such as `mmlu_anatomy_0007`."""
    return "_".join([*dict.fromkeys(filter(None, (scenario, subscenario))), f"{position:04}"])


def map_records(source: ItemSource, records: Iterable[Record]) -> Iterator[Record]:
    """Yield each row with the fields that the source's formulas make of it.

    `position` counts the rows of each subscenario from 0, and makes the id of an item that has none.
    """
    positions: Counter[str] = Counter()
    for place, row in records:
        fields = {name: row[name] for name in FIELDS if name in row}
        fields |= {"scenario": source.scenario} if source.scenario else {}
        formulas = dict(source.fields)
        if "subscenario" in formulas:
            fields["subscenario"] = _evaluate("subscenario", formulas.pop("subscenario"), row, place)
        subscenario = str(fields.get("subscenario", ""))
        position = positions[subscenario]
        positions[subscenario] += 1
        row = {"position": position} | row
        fields |= {name: _evaluate(name, formula, row, place) for name, formula in formulas.items()}
        yield place, {"item_id": numbered_id(str(fields.get("scenario", "")), subscenario, position)} | fields


def data_set_records(source: ItemSource) -> Iterator[Record]:
    """Load a data set with the `datasets` library, and return its rows."""
    import datasets

    name = f"The data set {source.source!r}"
    try:
        rows = datasets.load_dataset(source.source, source.config, split=source.split, revision=source.revision)
    except Exception as error:  # from the hub, the network or any format's library
        raise InputError(
            f"{name} did not load: {first_line(error)}. Check its name or path, config and split, and the connection."
        ) from error
    check_limit(name, len(rows), "items")
    return ((f"{name}, row {number}", row) for number, row in enumerate(rows, start=1))


def _evaluate(name: str, formula: str, row: dict[str, Any], place: str) -> Any:
    if formula in row:
        return row[formula]
    try:
        if "{{" in formula:
            return compile_template(formula.removesuffix("\n")).render(row)  # a YAML block ends in a line break
        value = compile_expression(formula, undefined_to_none=False)(row)
        for part in value if isinstance(value, list) else [value]:
            if isinstance(part, Undefined):
                str(part)  # raises, and names what is undefined
    except Exception as error:  # a formula is a small program, and can raise anything
        raise InputError(
            f"{place}: the field {name!r} cannot be made from {formula!r}: {first_line(error)}. "
            f"The row has: {', '.join(map(repr, row))}."
        ) from error
    return value
