"""Seconds and sequential steps for generated answers under a warm `tinyops watch`, beside lm-eval.

    python benchmarks/checkpoints/generation.py ENGINE DTYPE [gsm8k] [three] [--checkpoints 4] [--peers 4]

Targets: at most 1.1 steps for each token of the longest output, also with three scenarios at once; and on GSM8K 10
times lm-eval's speed with transformers and 2 times with vLLM. lm-eval answers the very same prompts, all of them, once
for each of the last `--peers` checkpoints.
"""

import argparse
import os
import tempfile
from pathlib import Path

import pandas as pd
from real import MATRICES, bank_folder, checkpoints
from speed import WARM_UP, Case, peer, watched

import tinyops
from tinyops.bank.bank import Bank
from tinyops.procedures.fit.resize import resized
from tinyops.protocols.protocol import Protocol

PEER = Case("gsm8k", 5, checkpoints=0, peer_items=0, peer_batch=25)
MOST_TOKENS = 256
"""GSM8K's limit, which the other two get too: a small base model would fill their thousands with loops."""


def three_scenarios() -> Bank:
    """GSM8K, MATH-500 and IFEval, of which two have shots of their own."""
    tables = [
        pd.read_json(MATRICES / name / "items.jsonl", lines=True, dtype=False)
        for name in ("gsm8k", "math500", "leaderboard_v2_text")
    ]
    items = pd.concat(tables).query("scenario in ('gsm8k', 'math500', 'ifeval')")
    protocols = {name: limited(tinyops.load_protocol(name)) for name in ("math500", "ifeval")}
    return tinyops.new_bank(items, protocols | dict(tinyops.load_bank(bank_folder("gsm8k", 5)).protocols))


def limited(protocol: Protocol) -> Protocol:
    return protocol.model_copy(update={"scoring": protocol.scoring.model_copy(update={"max_tokens": MOST_TOKENS})})


def measure(case: str, options: argparse.Namespace, scratch: Path) -> pd.DataFrame:
    bank = three_scenarios() if case == "three" else tinyops.load_bank(bank_folder("gsm8k", 5))
    resized(bank, options.anchors).save(scratch / f"{case}-bank")
    waits, log = watched(scratch / f"{case}-bank", options.checkpoints, scratch / case)
    rows = []
    for record, seconds in list(zip(log.records(), waits, strict=True))[WARM_UP:]:
        lengths = [answer.output_tokens for answer in log.answers(record)]
        row = {"step": record.step, "items": len(lengths), "longest": max(lengths), **record.work, "seconds": seconds}
        row["outside"] = 1 - sum(record.seconds.values()) / seconds
        if case == "gsm8k" and record.step >= len(waits) - options.peers:
            asked, folder = list(record.result.answers), scratch / f"task-{record.step}"
            row["lm_eval"] = peer(options.engine, options.dtype, PEER, asked, folder, record.step)
            row["speed_ratio"] = row["lm_eval"] / seconds
        rows.append(row | {"steps_per_token": row["steps"] / row["longest"]})
        print(case, rows[-1], flush=True)
    return pd.DataFrame(rows).set_index("step")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("engine")
    parser.add_argument("dtype")
    parser.add_argument("cases", nargs="*", choices=["gsm8k", "three"])
    parser.add_argument("--checkpoints", type=int, default=4)
    parser.add_argument("--peers", type=int, default=4)
    parser.add_argument("--anchors", type=int, help="fewer items, to try the script")
    options = parser.parse_args()
    checkpoints(WARM_UP + options.checkpoints)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(TINYOPS_ENGINE=options.engine, TINYOPS_DTYPE=options.dtype, TINYOPS_CACHE="false")
        os.environ.update(TINYOPS_AUDIT="0", MLFLOW_TRACKING_URI=f"sqlite:///{scratch}/mlflow.db")
        for case in options.cases or ["gsm8k", "three"]:
            found = measure(case, options, Path(scratch))
            print(f"{case}\n{pd.concat([found, found.mean().to_frame('mean').T]).round(2).to_string()}", flush=True)
