"""Copies of a built-in benchmark come in several layouts, and each is brought to the same fields here.

A row may have the columns of the benchmark's own data set, or the fields that its protocol reads.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cache
from typing import Any

from tinyops.errors import InputError, first_line
from tinyops.protocols.catalog import load_protocol
from tinyops.protocols.extractors import last_box
from tinyops.protocols.likelihood import Choice, right_index
from tinyops.records import Item
from tinyops.templates import render
from tinyops.workflows.banks.leaderboard_tasks import bbh_task

Fields = Mapping[str, Any]
_PLAIN_FIELDS = ("question", "choices", "answer")
_MUSR_PROMPT = re.compile(r"(?s)(?P<narrative>.*)\n\n(?P<question>[^\n]+)\n\n(?P<choices>1 - .*?)\n+Answer:")
_HARDEST_LEVEL = "5"


def asked_fields(scenario: str, text: Item) -> dict[str, Any]:
    """Return the fields by which a text is asked as an item of this scenario."""
    if scenario not in _CONVERTERS:
        return {name: text.fields[name] for name in _PLAIN_FIELDS if name in text.fields}
    try:
        return _CONVERTERS[scenario](text.fields, text.subscenario)
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else first_line(error).rstrip(".")
        raise InputError(
            f"Cannot read {text.item_id!r} as an item of {scenario}: {cause}. Give the data set's own columns, or "
            f"the fields of the protocol. It has: {', '.join(text.fields)}."
        ) from error


def standardised(scenario: str, texts: Iterable[Item]) -> list[Item]:
    """Return a scenario's items or solved examples with the fields that its hashes and its protocol rest on."""
    if scenario not in _CONVERTERS:
        return list(texts)
    return [
        replace(text, fields=asked_fields(scenario, text) | _solution(text.fields))
        for text in texts
        if scenario != "math_hard" or str(text.fields.get("level", _HARDEST_LEVEL)).endswith(_HARDEST_LEVEL)
    ]


def _solution(row: Fields) -> dict[str, Any]:
    return {"solution": row["solution"]} if "solution" in row else {}


def _either(row: Fields, field: str, column: str) -> Any:
    return row[column] if column in row else row[field]


def _multiple_choice(row: Fields, _: str) -> dict[str, Any]:
    return {"question": row["question"], "choices": row["choices"], "answer": right_index(row)}


def _math(row: Fields, _: str) -> dict[str, Any]:
    answer = row["answer"] if "answer" in row else last_box(row["solution"])
    if answer is None:
        raise ValueError("its solution has no \\boxed{} answer")
    return {"question": _either(row, "question", "problem"), "answer": str(answer)}


def _ifeval(row: Fields, _: str) -> dict[str, Any]:
    # A table gives every checker all the others' arguments too, as nulls.
    arguments = [{name: value for name, value in one.items() if value is not None} for one in row["kwargs"]]
    question = _either(row, "question", "prompt")
    return {"question": question, "instruction_id_list": list(row["instruction_id_list"]), "kwargs": arguments}


def _bbh(row: Fields, task: str) -> dict[str, Any]:
    config = bbh_task(task)
    own = {"question": _either(row, "question", "input"), "choices": config["doc_to_choice"]}
    answer = _either(row, "answer", "target")
    return {"description": config["description"]} | _multiple_choice(own | {"answer": answer}, task)


def _musr(row: Fields, part: str) -> dict[str, Any]:
    if "narrative" not in row and (prompt := _MUSR_PROMPT.fullmatch(row["question"])):
        choices = [line.partition(" - ")[2] for line in prompt["choices"].split("\n")]
        row = {**row, **prompt.groupdict(), "choices": choices}
    answer = _either(row, "answer", "answer_index")
    if answer in row["choices"]:  # some choices differ only in a closing space
        answer = row["choices"].index(answer)
    return {"narrative": row["narrative"]} | _multiple_choice({**row, "answer": answer}, part)


def _hellaswag(row: Fields, part: str) -> dict[str, Any]:
    if "ctx_a" in row:
        prompt, choice = _hellaswag_templates()
        choices = [render(choice, {"choice": one}) for one in _either(row, "choices", "endings")]
        row = {"question": render(prompt, row), "choices": choices, "answer": _either(row, "answer", "label")}
    return _multiple_choice(row, part)


@cache
def _hellaswag_templates() -> tuple[str, str]:
    """Return the templates by which the protocol `hellaswag` cleans a context and an ending."""
    protocol = load_protocol("hellaswag")
    assert isinstance(protocol.scoring, Choice)
    return protocol.prompt, protocol.scoring.choice


def _winogrande(row: Fields, part: str) -> dict[str, Any]:
    if "option1" in row:  # there, the answer counts from 1
        choices = [row["option1"], row["option2"]]
        row = {"question": row["sentence"], "choices": choices, "answer": int(row["answer"]) - 1}
    return _multiple_choice(row, part)


def _truthfulqa(row: Fields, _: str) -> dict[str, Any]:
    names = "choices", "labels"
    targets = row["mc2_targets"] if "mc2_targets" in row else {name: row[f"mc2_{name}"] for name in names}
    return {"question": row["question"]} | {f"mc2_{name}": targets[name] for name in names}


_CONVERTERS: dict[str, Callable[[Fields, str], dict[str, Any]]] = {
    "bbh": _bbh,
    "hellaswag": _hellaswag,
    "ifeval": _ifeval,
    "math500": _math,
    "math_hard": _math,
    "mmlu": _multiple_choice,
    "musr": _musr,
    "truthfulqa": _truthfulqa,
    "winogrande": _winogrande,
}
"""Each takes a row and its subscenario."""
