"""The sequential steps of generative gates, beside release 0.1's, on real GSM8K answers with simulated lengths.

    python benchmarks/decisions/steps.py

A call of a model takes as many steps as its longest output has tokens. The target is a third of release 0.1's steps,
with no more wrong verdicts than alpha allows. That release is taken from this repository's history.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from io import StringIO

import numpy as np
import pandas as pd
from common import HERE, read_matrix, replay

import tinyops

RELEASE = "262203e"
PAIRS, MARGIN, NEXT_TO = 100, 0.01, 1e-4
LENGTHS = {"short": (100, 0.45, 256), "reasoning": (2000, 0.8, 16384)}
"""The median, the logarithm's deviation and the limit of an output's tokens. The first is about SmolLM2-135M's."""


def gates(**options: int) -> Iterator[dict[str, object]]:
    """Gate models that the bank has not seen, with whichever tinyops is imported."""
    scores, items = read_matrix("gsm8k")
    scores, rng = scores.dropna().sample(frac=1, random_state=0), np.random.default_rng(0)
    bank, tested = tinyops.fit_bank(scores[50:].reset_index(), items), scores[:50].to_numpy()
    gaps = tested.mean(axis=1)[:, None] - tested.mean(axis=1)
    others = ~np.eye(len(tested), dtype=bool)
    cases = {"any pair": others, "within 5 points": others & (abs(gaps) < 0.05), "at the threshold": others}
    for case, allowed in cases.items():
        for seed, pair in enumerate(rng.choice(np.argwhere(allowed), PAIRS)):
            gap = gaps[*pair]
            threshold = gap + NEXT_TO * (-1) ** seed if case == "at the threshold" else -MARGIN
            rule = {"min_gain" if threshold > 0 else "max_drop": abs(float(threshold))}
            noise, calls = rng.normal(size=(2, len(items))), []

            def asking(role: int, pair: np.ndarray = pair, noise: np.ndarray = noise, calls: list = calls) -> object:
                def ask(ids: Sequence[str]) -> list[float]:
                    calls.append(max(noise[role, bank.column_of[item]] for item in ids))
                    return replay(bank, tested[pair[role]])(ids)

                return ask

            verdict = tinyops.decide(bank, asking(0), asking(1), seed=seed, policy={"rules": [rule]}, **options)
            steps = {
                name: np.minimum(median * np.exp(deviation * np.array(calls)), limit).round().sum()
                for name, (median, deviation, limit) in LENGTHS.items()
            }
            wrong = verdict.outcome == ("fail" if gap > threshold else "pass")
            yield {"case": case, "items": verdict.asked, "calls": len(calls), **steps, "wrong": wrong}


def main() -> None:
    from tinyops.engines.catalog import OUTPUTS_AT_ONCE_ON_CPU, OUTPUTS_AT_ONCE_ON_GPU

    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", RELEASE, "tinyops"], cwd=HERE.parents[1])
        subprocess.run(["tar", "x", "-C", folder], input=archive, check=True)
        table = subprocess.check_output([sys.executable, __file__, "table"], env=os.environ | {"PYTHONPATH": folder})
    found = {"0.1": pd.read_csv(StringIO(table.decode()))}
    found |= {
        f"{size} at once": pd.DataFrame(gates(at_once=size))
        for size in (OUTPUTS_AT_ONCE_ON_CPU, OUTPUTS_AT_ONCE_ON_GPU)
    }
    means = pd.concat({name: one.groupby("case").mean() for name, one in found.items()})
    shares = means[list(LENGTHS)].div(means.loc["0.1", list(LENGTHS)], level="case").add_suffix("_share")
    print(f"Means of {PAIRS} gates each. Steps are of both models.\n{means.join(shares).round(2).to_string()}")


if __name__ == "__main__":
    print(pd.DataFrame(gates()).to_csv(index=False)) if sys.argv[1:] else main()
