"""Measure the memory that it takes to score a sharded save of SmolLM2-135M that also holds AdamW's state.

python benchmarks/checkpoints/shards.py    (on Linux)
"""

import importlib
import multiprocessing
import re
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_state_dict
from transformers import AutoModelForCausalLM

from tinyops.answering.loading import CheckpointAnswerer
from tinyops.checkpoints.locate import open_checkpoint
from tinyops.settings import load_settings

MODEL = "HuggingFaceTB/SmolLM2-135M"
MOST_TIMES_THE_WEIGHTS = 2


def save(folder: Path) -> None:
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    weights, moments = get_state_dict(model, torch.optim.AdamW(model.parameters()))
    dcp.save({"model": weights, "optimizer": moments}, checkpoint_id=folder / "sharded", no_dist=True)
    model.save_pretrained(folder / "plain")


def megabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s+(\d+) kB", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6


def measure(checkpoint: Path) -> tuple[float, float, float, float]:
    """Return the CPU seconds of opening, the rise in peak memory by then and after scoring a text, and its score."""
    for module in ("tinyops.checkpoints.shards.gather", "transformers.models.llama.modeling_llama"):
        importlib.import_module(module)
    settings = load_settings(engine="transformers", dtype="float32", base_model=MODEL, cache=False)
    answerer = CheckpointAnswerer(settings)
    before, start = megabytes("VmRSS"), time.process_time()
    opened = open_checkpoint(
        str(checkpoint), settings, new_folder=lambda: Path(tempfile.mkdtemp(dir=checkpoint.parent))
    )
    seconds, opening = time.process_time() - start, megabytes("VmHWM") - before
    answerer.open(opened)
    score = answerer.probe()
    return seconds, opening, megabytes("VmHWM") - before, score


def in_a_new_process(work: Callable[[Path], Any], path: Path) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, path).result()


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        in_a_new_process(save, folder := Path(scratch))
        results = {name: in_a_new_process(measure, folder / name) for name in ("plain", "sharded")}
        sizes = {name: sum(path.stat().st_size for path in (folder / name).iterdir()) / 1e6 for name in results}
    for name, (seconds, opening, peak, score) in results.items():
        print(
            f"{name}: {sizes[name]:.0f} MB on disk, opened in {seconds:.1f} CPU seconds and {opening:.0f} MB, "
            f"scored in {peak:.0f} MB ({peak / sizes['plain']:.2f} times the weights), log-likelihood {score:.5f}"
        )
    if results["sharded"][2] > MOST_TIMES_THE_WEIGHTS * sizes["plain"]:
        raise SystemExit(f"The shards took over {MOST_TIMES_THE_WEIGHTS} times the weights' size.")


if __name__ == "__main__":
    main()
