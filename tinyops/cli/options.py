"""Several commands share these options."""

from pathlib import Path
from typing import Annotated

from typer import Option

_BANK = Option("--bank", help="A folder, built-in name, NAME@ALIAS or NAME/VERSION. Join several by +.")
Bank = Annotated[str, _BANK]
OptionalBank = Annotated[str | None, _BANK]
RunId = Annotated[str | None, Option(help="The MLflow run to log to, such as the training run. Default: a new one.")]
Items = Annotated[Path | None, Option(help="A file of items.")]
Protocol = Annotated[str | None, Option(help="A built-in protocol's name, or a YAML file.")]
Fewshot = Annotated[Path | None, Option(help="A file of solved examples to draw shots from.")]
Shots = Annotated[int | None, Option(min=0, help="The number of shots, in place of the protocol's.")]
Chat = Annotated[bool, Option("--chat", help="Ask through the checkpoint's chat template.")]
Anchors = Annotated[int | None, Option(min=1, help="Items to ask per scenario. Default: the bank's number, or 100.")]
TASK = {
    "task": Annotated[list[str] | None, Option(help="An lm-eval task or group, by name or file; may be repeated.")],
    "metric": Annotated[
        list[str] | None, Option(help="The task's metric, filter, or METRIC,FILTER. Default: its first usable one.")
    ],
    "exact_prompts": Annotated[
        bool, Option("--exact-prompts", help="Give each item the shots that lm-eval would, not one fixed set.")
    ],
    "confirm_run_unsafe_code": Annotated[
        bool, Option("--confirm-run-unsafe-code", help="Allow a task that runs code which the model writes.")
    ],
}
"""The options of a task, which together are `BankOptions.task`."""
BANK = {"bank": OptionalBank, "items": Items, "protocol": Protocol, "fewshot": Fewshot, "shots": Shots, "chat": Chat}
"""The options that say which items are asked, and how. Each is a field of `BankOptions`, or of its task."""
BANK |= TASK

# Settings that a command can offer as flags. Each is also a key of the --config file, and TINYOPS_<NAME>.
COMMON = {
    "config": Annotated[Path | None, Option(help="A YAML file of settings.")],
    "tracking_uri": Annotated[str | None, Option(help="MLflow's address. Default: sqlite:///mlflow.db.")],
}
MODEL = {
    "engine": Annotated[str | None, Option(help="vllm, transformers or served. Default: vllm if it has a GPU.")],
    "dtype": Annotated[str | None, Option(help="float32, bfloat16 or float16. Default: bfloat16 on a GPU.")],
    "tokenizer": Annotated[str | None, Option(help="A folder or hub name, for checkpoints that hold none.")],
    "base_model": Annotated[str | None, Option(help="The model that training began from: a folder or hub name.")],
    "served_url": Annotated[str | None, Option(help="For the served engine, such as http://host:8000/v1.")],
    "gpus_per_worker": Annotated[float | None, Option(help="Over 1 is tensor parallelism; under 1 shares a GPU.")],
    "ray_address": Annotated[str | None, Option(help="A Ray cluster. At http://HOST:8265 the command runs as a job.")],
    "seed": Annotated[int | None, Option(help="For sampling and random items.")],
}
SERIES = {"series": Annotated[str | None, Option(help="The first part of the metrics' names. Default: tinyops.")]}
ITEMS_ASKED = {
    "audit": Annotated[int | None, Option(help="Random extra items per scenario, which count in the estimate.")],
    "history": Annotated[bool | None, Option(help="Measure a step with the help of the run's others. Default: on.")],
    "baseline_items": Annotated[int | None, Option(help="The most items to ask a run's first step. Default: 2000.")],
}
WEIGHTING = {
    "weighting": Annotated[
        str | None,
        Option(help="What counts equally: item or subscenario. Default: as the bank or protocol says, else item."),
    ]
}
