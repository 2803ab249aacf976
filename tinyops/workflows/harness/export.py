"""A bank's anchors are exported as lm-eval tasks, which hold data and no code."""

import glob
import json
import re
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from tinyops.errors import BankError, first_line
from tinyops.protocols.generation import Generation
from tinyops.protocols.likelihood import Cloze, TrueMass
from tinyops.protocols.prompts import Prompt
from tinyops.protocols.protocol import Protocol
from tinyops.readers.logs.log import EXPORT_FIELD
from tinyops.workflows.banks.prepare import PreparedBank


@dataclass(frozen=True)
class Export:
    """The tasks that were written, and the commands that run them."""

    tasks: dict[str, int]
    """The number of items in each task."""
    commands: list[str]
    """lm-eval applies a chat template or a BOS token to a whole run, so scenarios that differ there run apart."""


def export_anchors(prepared: PreparedBank, folder: Path) -> Export:
    """Write a task for each scenario into `folder`, with the prompts as the bank's protocols render them."""
    bank, folder = prepared.bank, folder.resolve()
    if bank.other_protocol:
        raise BankError(f"The bank has shots of its own for {bank.other_protocol[0]!r}. Leave out --fewshot.")
    prompts = [prepared.prompt_for(item_id) for item_id in bank.fixed_anchors()]
    files: dict[str, str] = {}
    tasks: dict[str, int] = {}
    runs: dict[tuple[bool, bool | None], list[str]] = {}
    for scenario in bank.scenarios:
        protocol = _exportable(bank.protocols[scenario])
        # A bank that ships no text knows its protocol without the examples.
        digests = [protocol.digest, protocol.model_copy(update={"examples": {}}).digest]
        documents = [_document(prompt, digests) for prompt in prompts if prompt.item.scenario == scenario]
        name = "tinyops_" + re.sub(r"[^a-z0-9]+", "_", scenario.lower())
        name += f"_{len(tasks)}" if name in tasks else ""
        files[f"{name}.jsonl"] = "".join(json.dumps(document) + "\n" for document in documents)
        files[f"{name}.yaml"] = yaml.safe_dump(_task(name, folder / f"{name}.jsonl", protocol), sort_keys=False)
        tasks[name] = len(documents)
        runs.setdefault((protocol.chat, protocol.bos), []).append(name)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for file, text in files.items():
            (folder / file).write_text(text, encoding="utf-8")
    except OSError as error:
        raise BankError(f"Cannot write the tasks to {folder}: {first_line(error)}. Choose another folder.") from error
    return Export(tasks, [_command(folder, names, *manner) for manner, names in runs.items()])


def _exportable(protocol: Protocol) -> Protocol:
    if protocol.chat and (protocol.shots or protocol.chat_template or protocol.chat_options):
        raise BankError(
            f"An lm-eval task cannot hold the shots, chat_template or chat_options of the chat protocol "
            f"{protocol.name!r}. Use `tinyops eval`."
        )
    return protocol


def _document(prompt: Prompt, digests: list[str]) -> dict[str, Any]:
    item, options = prompt.item, prompt.options
    document: dict[str, Any] = {
        EXPORT_FIELD: json.dumps({"item_id": item.item_id, "digests": digests, "fields": dict(item.fields)}),
        "system": prompt.system,
        "prompt": prompt.text(options[0].context if options else prompt.question),
    }
    if not options:
        return document | {"target": next(iter(prompt.expected), "")}
    right = [option.right for option in options].index(True)
    if isinstance(prompt.protocol.scoring, Cloze):
        contexts = [prompt.text(option.context) for option in options]
        return document | {"choices": contexts, "right": right, "target": options[0].continuation}
    return document | {"choices": [option.continuation for option in options], "target": right}


def _task(name: str, data: Path, protocol: Protocol) -> dict[str, Any]:
    scoring = protocol.scoring
    task: dict[str, Any] = {
        "task": name,
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": glob.escape(str(data))}},
        "test_split": "test",
        "num_fewshot": 0,  # the shots are in the prompts, and lm-eval lets no flag override a 0
        "description": "{{system}}",
        "doc_to_text": "right" if isinstance(scoring, Cloze) else "prompt",
        "doc_to_target": "target",
        "target_delimiter": "" if protocol.chat else protocol.delimiter,
        "metadata": {"version": protocol.digest},
    }
    if isinstance(scoring, Generation):
        sampling = {"temperature": scoring.temperature, "top_p": scoring.top_p} if scoring.temperature else {}
        # A chat model's thoughts may hold a stop string, so there they are applied when the output is graded.
        limits = {"until": [] if protocol.chat else list(scoring.stop), "max_gen_toks": scoring.max_tokens}
        task |= {
            "output_type": "generate_until",
            "generation_kwargs": limits | {"do_sample": bool(sampling)} | sampling,
        }
    else:
        task |= {"output_type": "multiple_choice", "doc_to_choice": "choices"}
    # Without code, lm-eval cannot score these two. `estimate` grades every kind from the logged outputs.
    unscored = isinstance(scoring, Generation | TrueMass)
    metric = "bypass" if unscored else "acc_norm" if getattr(scoring, "per_character", False) else "acc"
    return task | {"metric_list": [{"metric": metric}]}


def _command(folder: Path, tasks: list[str], chat: bool, bos: bool | None) -> str:
    model = "pretrained=MODEL" + ("" if bos is None else f",add_bos_token={bos}")
    words = ["lm_eval", "--model", "hf", "--model_args", model, "--include_path", str(folder)]
    words += ["--tasks", ",".join(tasks), *(["--apply_chat_template"] if chat else [])]
    return shlex.join([*words, "--log_samples", "--output_path", "answers"])
