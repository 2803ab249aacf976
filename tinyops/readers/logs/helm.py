"""This module reads HELM's run folders."""

import re
from pathlib import Path
from typing import Any

from tinyops.readers.files import read_json, reading
from tinyops.readers.logs.log import Log, Sample
from tinyops.readers.matching import Document

STATS, STATE, SPEC = "per_instance_stats.json", "scenario_state.json", "run_spec.json"
_BOOKKEEPING = re.compile(
    r"(num|finish_reason|training|inference)_.*|batch_size|prompt_truncated|max_prob|logprob|.*@\d+"
)


def read_run(folder: Path) -> Log:
    """Read a run's scores on its instances, without the perturbed copies."""
    state, entries, spec = (read_json(folder / name) for name in (STATE, STATS, SPEC))
    with reading(folder):
        adapter = state["adapter_spec"]
        with_choices = adapter["method"].startswith("multiple_choice")
        instances = (request["instance"] for request in state["request_states"])
        documents = {one["id"]: _document(one, with_choices) for one in instances if not one.get("perturbation")}
        samples = [
            Sample(
                documents[entry["instance_id"]],
                f"{folder / STATS}, instance {entry['instance_id']!r}",
                _scores(entry["stats"]),
                str(entry["train_trial_index"] + 1),
            )
            for entry in entries
            if not entry.get("perturbation")  # a copy with typos or in dialect, which has its original's id
        ]
        task = "_".join([spec["name"].partition(":")[0], *map(str, spec["scenario_spec"].get("args", {}).values())])
        return Log(str(folder), adapter["model"], task, samples, adapter["max_train_instances"])


def _scores(stats: list[dict[str, Any]]) -> dict[str, Any]:
    means = {stat["name"]["name"]: stat.get("mean") for stat in stats if not stat["name"].get("perturbation")}
    return {name: mean for name, mean in means.items() if not _BOOKKEEPING.fullmatch(name)}


def _document(instance: dict[str, Any], with_choices: bool) -> Document:
    """Return an instance as a document. Its id, such as `id147`, is only a position and identifies nothing."""
    choices = [reference["output"]["text"] for reference in instance["references"]] if with_choices else None
    return Document.of(instance["id"], {"question": instance["input"]["text"], "choices": choices})
