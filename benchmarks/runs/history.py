"""Replay training runs through `tinyops.History`.

    python benchmarks/runs/history.py accuracy [FOLDER ...]   # as run_yardstick.py, also for the runs of make_runs.py
    python benchmarks/runs/history.py falls [FOLDER ...]      # planted falls, and notices where there was none
    python benchmarks/runs/history.py banks                   # a run alone, a bank alone, and the two together
    python benchmarks/runs/history.py speed

Targets: on arc_choices 85% of a planted fall seen, with a notice in 90% of replays; a false notice in at most 5% of
replays; together at least as good as either; under 50 ms a checkpoint outside `ask`, at step 10 and at step 1,000.
"""

import logging
import os
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import tinyops
from tinyops.bank.bank import Bank
from tinyops.procedures.fit.assemble import with_anchors
from tinyops.procedures.measure.choices import choices_of
from tinyops.records import Ask
from tinyops.results import Result

SHARED = Path(os.getenv("TINYOPS_SHARED", Path(__file__).parents[3] / "shared"))
sys.path.append(str(SHARED / "tools"))
from run_yardstick import RUNS, Run, fixed_errors, load_runs  # noqa: E402

SEEDS = int(os.getenv("SEEDS", "20"))
FALL = 0.1


def runs_in(folders: Sequence[str | Path]) -> Iterator[tuple[Run, Bank]]:
    for folder in map(Path, folders or sorted(RUNS.glob("*/"))):
        protocol = pd.read_parquet(folder / "responses.parquet").get("protocol", ["arc_challenge"])[0]
        for run in load_runs(folder):
            options = {} if run.log_likelihoods is None else {"protocol": protocol, "shots": 0}
            yield run, tinyops.new_bank(run.items, weighting="item", **options)


def asker(run: Run, place: int) -> Ask:
    column = {item: n for n, item in enumerate(run.items.item_id)}

    def ask(item_ids: Sequence[str]) -> list[Any]:
        columns = [column[item] for item in item_ids]
        if run.log_likelihoods is None:
            return run.scores[place, columns].tolist()
        rows = zip(run.scores[place, columns], run.log_likelihoods[place, columns], strict=True)
        return [tinyops.Evidence(score, row[~np.isnan(row)]) for score, row in rows]

    return ask


def replay(run: Run, bank: Bank, seed: int, steps: int | None = None) -> list[Result]:
    history = tinyops.History(bank, seed)
    return [history.measure(asker(run, place), place) for place in range(steps or len(run.steps))]


def errors(run: Run, replays: Sequence[Sequence[Result]]) -> dict[str, float]:
    truths, rows = run.scores.mean(axis=1), []
    for results in replays:
        for (before, result), (earlier, truth) in zip(pairwise(results), pairwise(truths), strict=True):
            level, change = result.mean, result.since_previous
            seen = change.score if change else level.score - before.mean.score
            covered = change.low <= truth - earlier <= change.high if change else np.nan
            rows.append(
                (
                    abs(level.score - truth),
                    abs(seen - truth + earlier),
                    level.low <= truth <= level.high,
                    covered,
                    level.high - level.low,
                )
            )
    level, change, covered, change_covered, width = np.mean(rows, axis=0)
    fixed = fixed_errors(run, round(np.mean([result.mean.asked for results in replays for result in results])))
    found = {
        "level": 100 * level,
        "change": 100 * change,
        "level_ratio": fixed[0] / level,
        "change_ratio": fixed[1] / change,
    }
    return found | {"covered": covered, "change_covered": change_covered, "width_per_error": width / level}


def accuracy(*folders: str) -> Iterator[dict[str, Any]]:
    for run, bank in runs_in(folders):
        yield {"kind": run.kind, "run": run.name[-20:]} | errors(
            run, [replay(run, bank, seed) for seed in range(SEEDS)]
        )


def with_fall(run: Run, bank: Bank, kind: str, place: int, rng: np.random.Generator) -> Run:
    """Make items wrong from `place` on, until that costs `FALL`. The right choice swaps with the best wrong one."""
    scores, size = run.scores.copy(), len(run.items)
    choices = choices_of(bank, bank.scenarios[0], np.arange(size)) if run.log_likelihoods is not None else None
    ease = choices.margins(run.log_likelihoods[place]) if choices else scores.mean(axis=0) + 1e-6 * rng.random(size)
    order = {
        "random": rng.permutation(size),
        "easy": np.argsort(-ease),
        "stretch": np.roll(np.arange(size), rng.integers(size)),
    }[kind]
    hit = order[: np.searchsorted(scores[place, order].cumsum(), FALL * size) + 1]
    values = None if choices is None else run.log_likelihoods.astype(float)
    for later, item in np.argwhere(scores[place:, hit] > 0) if choices else ():
        row, divisors = values[place + later, hit[item]], choices.divisors[hit[item]]
        right, best = (
            choices.right[hit[item]].argmax(),
            np.nanargmax(np.where(choices.right[hit[item]], np.nan, row / divisors)),
        )
        row[[right, best]] = (row / divisors)[[best, right]] * divisors[[right, best]]
    scores[place:, hit] = 0
    return replace(run, scores=scores, log_likelihoods=values)


def falls(*folders: str) -> Iterator[dict[str, Any]]:
    for run, bank in runs_in(folders):
        truths, place, row = run.scores.mean(axis=1), len(run.steps) // 2, {"kind": run.kind}
        calm = [[fall for result in replay(run, bank, seed) for fall in result.falls] for seed in range(SEEDS)]
        row["false_notice"] = np.mean([any(truths[one.step] >= truths[one.since] for one in own) for own in calm])
        for kind in ("random", "easy", "stretch"):
            planted = [with_fall(run, bank, kind, place, np.random.default_rng(seed)) for seed in range(SEEDS)]
            results = [replay(one, bank, seed, place + 1)[-1] for seed, one in enumerate(planted)]
            true = np.mean([one.scores[place].mean() - truths[place - 1] for one in planted])
            row[f"{kind}_seen"] = np.mean([one.since_previous.score for one in results]) / true
            row[f"{kind}_notice"] = np.mean([bool(one.falls) for one in results])
        yield row


def banks() -> Iterator[dict[str, Any]]:
    for kind, matrix in {"arc_choices": "arc", "gsm8k_sft": "gsm8k"}.items():
        files = SHARED / "data/matrices" / matrix
        bank = tinyops.fit_bank(files / "responses.parquet", files / "items.jsonl", shots=0)
        for run, plain in runs_in([RUNS / kind]):
            places = range(len(run.steps))
            for way in ("run", "bank", "both"):
                replays, alerts = [], []
                for seed in range(SEEDS):  # each has another panel, since one alone may be lucky
                    own = with_anchors(replace(plain if way == "run" else bank, seed=seed), bank.anchors, None, None)
                    alone = (tinyops.measure(own, asker(run, n), 25, 100 * seed + n) for n in places)
                    replays.append(found := list(alone) if way == "bank" else replay(run, own, seed))
                    alerts.append(any(tinyops.check_drift(own, found[:n]).alert for n in range(3, len(found) + 1, 3)))
                yield {"kind": kind, "way": way, "drift_alert": np.mean(alerts)} | errors(run, replays)


def speed() -> Iterator[dict[str, Any]]:
    for run, bank in {run.kind: (run, bank) for run, bank in runs_in([])}.values():
        history, count, seconds = tinyops.History(bank), len(run.steps), []
        asks = [asker(run, place) for place in range(count)]
        for step in range(1010):  # to and fro along the run
            ask, inside = asks[abs((step + count - 1) % (2 * count - 2) - count + 1)], []

            def timed(item_ids: Sequence[str], ask: Ask = ask, inside: list[float] = inside) -> Any:
                start, found = time.perf_counter(), ask(item_ids)
                inside.append(time.perf_counter() - start)
                return found

            start = time.perf_counter()
            history.measure(timed, step)
            seconds.append(time.perf_counter() - start - sum(inside))
        yield {
            "kind": run.kind,
            "ms at 10": 1000 * np.median(seconds[8:13]),
            "ms at 1000": 1000 * np.median(seconds[990:]),
        }


if __name__ == "__main__":
    logging.getLogger("tinyops").setLevel(logging.ERROR)
    measure = {"accuracy": accuracy, "falls": falls, "banks": banks, "speed": speed}[sys.argv[1]]
    table = pd.DataFrame(measure(*sys.argv[2:]))
    keys = [name for name in ("kind", "way") if name in table]
    print(
        table.round(2).to_string(index=False),
        table.groupby(keys, sort=False).mean(numeric_only=True).round(2).to_string(),
        sep="\n\n",
    )
