"""Real banks and checkpoints for the benchmarks here. They are kept in the system's temporary folder."""

import json
import os
import tempfile
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

import tinyops
from tinyops.bank.bank import Bank
from tinyops.bank.ref import BankRef
from tinyops.checkpoints.locate import open_checkpoint
from tinyops.procedures.fit.fit_bank import bank_without_reference
from tinyops.settings import load_settings
from tinyops.workflows.banks.prepare import PreparedBank
from tinyops.workflows.harness.export import export_anchors

MATRICES = Path(os.getenv("TINYOPS_SHARED", Path(__file__).parents[3] / "shared")) / "data" / "matrices"
SCRATCH = Path(tempfile.gettempdir(), "tinyops-benchmarks")
MODEL = "HuggingFaceTB/SmolLM2-135M"


def bank_folder(matrix: str, shots: int) -> Path:
    """A bank of the default method, whose own protocol has this many shots."""
    if not (folder := SCRATCH / f"{matrix}-{shots}").exists():
        files = [MATRICES / matrix / name for name in ("responses.parquet", "items.jsonl", "fewshot.jsonl")]
        bank: Bank = tinyops.fit_bank(files[0], files[1], fewshot=files[2], shots=shots)
        bank.save(folder)
    return folder


def checkpoints(count: int) -> list[Path]:
    """Successive steps of a fine-tuning run, each with the state file that the Hugging Face Trainer writes last."""
    folders = [SCRATCH / f"checkpoint-{step}" for step in range(count)]
    if not (folders[-1] / "trainer_state.json").exists():
        from tinyops.demo.items import PROTOCOLS, training_items
        from tinyops.demo.training import FineTuning

        tuning = FineTuning(open_checkpoint(MODEL, load_settings()).folder, training_items(PROTOCOLS, 0), 1e-5)
        for step, folder in enumerate(folders):
            tuning.step()
            tuning.save(folder)
            (folder / "trainer_state.json").write_text(json.dumps({"global_step": step}))
    return folders


def task_for(bank: Bank, item_ids: Iterable[str], folder: Path) -> str:
    """Write an lm-eval task that has these items under the bank's own prompts, and return its name."""
    rows = [{"item_id": item.item_id, "scenario": item.scenario, **item.fields} for item in map(bank.item, item_ids)]
    same = bank_without_reference(pd.DataFrame(rows), len(rows), protocol=bank.protocols)
    (task,) = export_anchors(PreparedBank(same, BankRef.of_object()), folder).tasks
    return task
