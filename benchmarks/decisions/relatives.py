"""Gates and comparisons replayed on pairs of checkpoints from one training run, with their log-likelihoods.

python benchmarks/decisions/relatives.py items [FOLDER PROTOCOL]      the answers that a gate takes
python benchmarks/decisions/relatives.py errors [FOLDER PROTOCOL]     wrong verdicts next to the threshold
python benchmarks/decisions/relatives.py compare [FOLDER PROTOCOL]    the answers and errors of a comparison
"""

import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from common import MATRICES, replay
from gates import MARGIN, NEXT_TO, rule

import tinyops
from tinyops.bank.bank import Bank
from tinyops.procedures.compare.best import Stopping, find_best
from tinyops.procedures.fit.fit_bank import bank_without_reference
from tinyops.records import Ask

BAND = (0.01, 0.03)
GATES = 200
FIRST_SEED = 1000
"""The settings were chosen on lower seeds."""


class Run(NamedTuple):
    name: str
    bank: Bank
    truth: np.ndarray  # (checkpoints,)
    asks: list[Ask]
    scores_only: list[Ask]


def read_runs(
    folder: str | Path = MATRICES.parent / "runs/arc_choices", protocol: str = "arc_challenge"
) -> Iterator[Run]:
    table, choices = pd.read_parquet(Path(folder, "responses.parquet")), np.load(Path(folder, "log_likelihoods.npy"))
    items = pd.read_json(Path(folder, "items.jsonl"), lines=True, dtype={"item_id": str})
    bank = bank_without_reference(items, protocol=protocol, shots=0, weighting="item")

    def with_evidence(scores: np.ndarray, rows: np.ndarray) -> Ask:
        evidence = [tinyops.Evidence(score, row[~np.isnan(row)]) for score, row in zip(scores, rows, strict=True)]
        return lambda ids: [evidence[bank.column_of[item]] for item in ids]

    for name, rows in table.groupby("run"):
        scores = rows[[item.item_id for item in bank.items]].to_numpy(float)
        asks = list(map(with_evidence, scores, choices[rows.index], strict=True))
        yield Run(str(name), bank, scores.mean(axis=1), asks, [replay(bank, row) for row in scores])


def pairs(wanted: np.ndarray) -> Iterator[tuple[int, int, int]]:
    """A seed and two different checkpoints, going round the pairs in the mask until there are `GATES`."""
    found = np.random.default_rng(0).permutation(np.argwhere(wanted & ~np.eye(len(wanted), dtype=bool)))
    for number in range(GATES if len(found) else 0):
        yield FIRST_SEED + number, *found[number % len(found)]


def items_needed(run: Run) -> None:
    gaps = run.truth[:, None] - run.truth + MARGIN
    for label, asks in (("scores only", run.scores_only), ("log-likelihoods", run.asks)):
        rows = []
        for seed, candidate, champion in pairs((BAND[0] <= abs(gaps)) & (abs(gaps) < BAND[1])):
            verdict = tinyops.decide(run.bank, asks[candidate], asks[champion], seed=seed)
            wrong = (verdict.outcome == "pass") != (gaps[candidate, champion] > 0)
            rows.append((verdict.asked, verdict.champion_asked, wrong))
        asked, of_champion, wrong = np.transpose(rows)
        print(
            f"{run.name}, {label}: candidate median {np.median(asked):.0f}, mean {asked.mean():.0f}"
            f"; champion mean {of_champion.mean():.0f}; {wrong.sum()} of {len(rows)} wrong"
        )


def wrong_verdicts(run: Run) -> None:
    wrong, differences = Counter(), run.truth[:, None] - run.truth
    for seed, candidate, champion in pairs(np.ones(differences.shape, bool)):
        for outcome, offset in (("pass", NEXT_TO), ("fail", -NEXT_TO)):
            policy = {"rules": [rule("mean", float(differences[candidate, champion]) + offset)]}
            verdict = tinyops.decide(run.bank, run.asks[candidate], run.asks[champion], seed=seed, policy=policy)
            wrong[outcome] += verdict.outcome == outcome
    print(f"{run.name}: {wrong['pass']} wrong passes and {wrong['fail']} wrong fails in {GATES} gates each")


def comparisons(run: Run) -> None:
    differences = run.truth - run.truth[:, None]
    for label, asks in (("scores only", run.scores_only), ("log-likelihoods", run.asks)):
        rows = []
        for seed, first, second in pairs(np.ones(differences.shape, bool)):
            counts, truth = Counter(), differences[first, second]
            counted = {"first": counting(asks[first], counts), "second": counting(asks[second], counts)}
            (pair,) = find_best(run.bank, counted, Stopping(), seed).pairs
            right = {"better": truth > 0, "worse": truth < 0, "tie": abs(truth) < MARGIN}[pair.outcome]
            rows.append(
                (
                    pair.mean.asked,
                    counts.total(),
                    not right,
                    abs(truth - np.clip(truth, pair.mean.low, pair.mean.high)) > 1e-9,
                )
            )
        asked, total, wrong, missed = np.transpose(rows)
        print(
            f"{run.name}, {label}: mean items {asked.mean():.0f}, answers of both {total.mean():.0f}"
            f"; of {len(rows)}, {wrong.sum()} wrong findings and {missed.sum()} intervals that miss"
        )


def counting(ask: Ask, counts: Counter[str]) -> Ask:
    return lambda ids: counts.update(ids) or ask(ids)


if __name__ == "__main__":
    measure = {"items": items_needed, "errors": wrong_verdicts, "compare": comparisons}[sys.argv[1]]
    for one in read_runs(*sys.argv[2:]):
        measure(one)
