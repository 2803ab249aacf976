"""The steps that speculative decoding would take, if the checkpoint before's output were each item's draft.

    python benchmarks/checkpoints/drafts.py [CHECKPOINTS]

Greedy outputs do not depend on the drafts, so the steps follow exactly from successive checkpoints' outputs. A row is
offered what followed the longest match of its last tokens in its draft, and keeps as much of that as it would have
written, and one token more. A batch takes the steps of its slowest row.
"""

import sys
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np
from real import bank_folder, checkpoints

import tinyops
from tinyops.answering.loading import CheckpointAnswerer
from tinyops.checkpoints.locate import open_checkpoint
from tinyops.engines.engine import common_length
from tinyops.engines.pretrained import load_tokenizer
from tinyops.protocols.prompts import Prompter
from tinyops.settings import load_settings

OFFERED, LONGEST_MATCH = 8, 4


def outputs_of(folder: Path) -> list[list[int]]:
    """The checkpoint's outputs for GSM8K's fixed set, in tokens."""
    bank, settings = tinyops.load_bank(bank_folder("gsm8k", 5)), load_settings(engine="transformers")
    answerer, prompter = CheckpointAnswerer(settings), Prompter(bank.protocols["gsm8k"])
    answerer.open(checkpoint := open_checkpoint(str(folder), settings))
    prompts = [prompter(bank.item(item)) for item in bank.fixed_anchors()]
    texts = {answer.item_id: answer.output for some in answerer.answer(prompts) for answer in some}
    return load_tokenizer(checkpoint, settings)([texts[item] for item in sorted(texts)]).input_ids


def offer(written: Sequence[int], draft: Sequence[int]) -> Sequence[int]:
    for size in range(min(LONGEST_MATCH, len(written)), 0, -1):
        if ends := [end for end in range(size, len(draft)) if draft[end - size : end] == written[-size:]]:
            return draft[min(ends, key=lambda end: abs(end - len(written))) :][:OFFERED]
    return []


def cost(output: Sequence[int], draft: Sequence[int]) -> tuple[int, int]:
    """The steps and the computed tokens for one output."""
    steps = tokens = done = 1
    while done < len(output):
        offered = offer(output[:done], draft)
        done += common_length(offered, output[done:]) + 1
        steps, tokens = steps + 1, tokens + 1 + len(offered)
    return steps, tokens


def report(earlier: list[list[int]], later: list[list[int]]) -> None:
    (steps, tokens), lengths = np.array(list(map(cost, later, earlier, strict=True))).T, np.array(list(map(len, later)))
    rng = np.random.default_rng(0)
    fresh = np.mean([max(steps.max(), rng.choice(lengths, load_settings().audit).max()) for _ in range(1000)])
    print(
        f"{sum(map(list.__eq__, earlier, later, strict=True))} of {len(later)} outputs unchanged; "
        f"{lengths.max()} steps without drafts, {steps.max()} with, and {fresh:.0f} beside the audit items, which have "
        f"none; the mean row takes {steps.sum() / lengths.sum():.2f} of its steps and "
        f"{tokens.sum() / lengths.sum():.2f} times its tokens",
        flush=True,
    )


if __name__ == "__main__":
    for pair in pairwise(map(outputs_of, checkpoints(1 + int(sys.argv[1] if sys.argv[1:] else 4))[1:])):
        report(*pair)
