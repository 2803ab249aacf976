"""Remake the built-in `starter` bank: fine-tune, let every model answer every item, and fit.

    python benchmarks/starter/remake.py

Models that responses.parquet already holds are not run again, so with the file in place this only fits.
Delete it to start over, which takes about 20 minutes on 2 cores.
"""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import pandas as pd
import torch

import tinyops
from tinyops.answering.grading import Grading
from tinyops.answering.loading import CheckpointAnswerer
from tinyops.checkpoints.locate import open_checkpoint
from tinyops.demo.items import PROTOCOLS, starter_items, training_items
from tinyops.demo.training import FineTuning
from tinyops.protocols.prompts import Prompter
from tinyops.settings import load_settings

RESPONSES = Path(__file__).with_name("responses.parquet")
BANK = Path(tinyops.__file__).with_name("builtin_banks") / "starter"
EVERYTHING = tuple(PROTOCOLS)


class Run(NamedTuple):
    base: str
    scenarios: tuple[str, ...]
    learning_rate: float
    seed: int
    steps: tuple[int, ...]


# The demo's model, SmolLM2-135M, is left out as it stands: it is step 0 of the demo's run, which has seed 0.
PUBLISHED = (
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "HuggingFaceTB/SmolLM2-360M",
    "HuggingFaceTB/SmolLM2-360M-Instruct",
    "EleutherAI/pythia-70m",
    "EleutherAI/pythia-160m",
    "openai-community/gpt2",
    "distilbert/distilgpt2",
)
RUNS = {
    "smol-all": Run("HuggingFaceTB/SmolLM2-135M", EVERYTHING, 2e-4, 1, (3, 6, 10, 15, 22, 32, 45, 64)),
    "smol-slow": Run("HuggingFaceTB/SmolLM2-135M", EVERYTHING, 2e-5, 2, (3, 8, 15, 25, 40)),
    "smol-reading": Run("HuggingFaceTB/SmolLM2-135M", ("reading",), 1e-4, 3, (2, 6, 12, 20)),
    "instruct-all": Run("HuggingFaceTB/SmolLM2-135M-Instruct", EVERYTHING, 7e-5, 4, (4, 9, 16, 26, 40)),
    "instruct-numbers": Run(
        "HuggingFaceTB/SmolLM2-135M-Instruct", ("sequences", "arithmetic"), 3e-4, 5, (3, 8, 16, 30)
    ),
    "smol360-all": Run("HuggingFaceTB/SmolLM2-360M", EVERYTHING, 1e-4, 6, (5, 12, 24)),
    "gpt2-all": Run("openai-community/gpt2", EVERYTHING, 1e-4, 7, (8, 20, 40, 70)),
    "distil-all": Run("distilbert/distilgpt2", EVERYTHING, 3e-4, 8, (8, 20, 40, 80)),
    "pythia-all": Run("EleutherAI/pythia-70m", EVERYTHING, 5e-5, 9, (8, 20, 50, 100)),
}
SETTINGS = load_settings(engine="transformers", dtype="float32", cache=False)
ITEMS = starter_items()


def models(done: set[str], scratch: Path) -> Iterator[tuple[dict[str, object], str]]:
    """The labels and location of each model that has not answered yet."""
    for name in PUBLISHED:
        if name not in done:
            yield {"model": name}, name
    for name, run in RUNS.items():
        if f"{name}/step-{run.steps[-1]}" in done:
            continue
        base = open_checkpoint(run.base, SETTINGS).folder
        tuning = FineTuning(base, training_items(run.scenarios, run.seed), run.learning_rate)
        for step in range(1, run.steps[-1] + 1):
            # Pythia's attention overflows bfloat16's precision.
            with torch.autocast("cpu", torch.bfloat16, enabled="pythia" not in run.base):
                tuning.step()
            if step in run.steps and (model := f"{name}/step-{step}") not in done:
                tuning.save(scratch)
                yield {"model": model, "run": name, "step": step}, str(scratch)


def collect() -> None:
    rows = pd.read_parquet(RESPONSES).to_dict("records") if RESPONSES.exists() else []
    prompts = [Prompter(PROTOCOLS[item.scenario])(item) for item in ITEMS]
    columns = {"model": "str", "run": "str", "step": "Int64"} | {item.item_id: "int8" for item in ITEMS}
    with TemporaryDirectory() as scratch:
        for labels, location in models({row["model"] for row in rows}, Path(scratch)):
            answerer = CheckpointAnswerer(SETTINGS)
            answerer.open(open_checkpoint(location, SETTINGS))
            given = {answer.item_id: answer for batch in answerer.answer(prompts) for answer in batch}
            answers = pd.DataFrame(Grading(SETTINGS).grade(prompts, [given[item.item_id] for item in ITEMS]))
            print(labels["model"], answers.groupby("scenario").score.mean().round(3).to_dict(), flush=True)
            rows.append(labels | dict(zip(answers.item_id, answers.score, strict=True)))
            pd.DataFrame(rows, columns=list(columns)).astype(columns).to_parquet(RESPONSES, compression="zstd")


if __name__ == "__main__":
    collect()
    items = [{"item_id": i.item_id, "scenario": i.scenario, "subscenario": i.subscenario, **i.fields} for i in ITEMS]
    tinyops.fit_bank(RESPONSES, pd.DataFrame(items), protocol=PROTOCOLS, weighting="subscenario").save(BANK)
