"""False alarms and detection, on real response matrices.

    python benchmarks/drift/alerts.py [--audit 50] [--streams 25] [--method staged] arc gsm8k starter frontier

Each cell is the share of streams with an alert: at any of 30 evaluations for the calm ones, and within 5 evaluations
of its onset for drift. `late` drift begins after 10 calm evaluations, and streams that alert before it are left out.
Each held-out model makes two streams of each other kind. Those whose estimate is over 5 points off are counted apart.
"""

import argparse
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
from matrices import Matrix, error, replay

from tinyops.bank.bank import Bank
from tinyops.procedures.drift.detect import Alert, judge_signals
from tinyops.procedures.drift.signals import read_signals
from tinyops.procedures.measure.estimate import estimate
from tinyops.results import Result

Model = Callable[[int], Result]
"""Measures one model with the given seed."""
rng = np.random.default_rng(0)


def model(bank: Bank, row: np.ndarray, audit: int) -> Model:
    """Unless the model seems unrelated to the bank, its anchors do not depend on the seed, and are replayed once."""
    first = replay(bank, row)
    if first.answers != replay(bank, row, seed=1).answers:
        return lambda seed: replay(bank, row, audit, seed)
    free = [np.array([c for c in part if bank.items[c].item_id not in first.answers]) for part in bank.columns.values()]

    def measure(seed: int) -> Result:
        draw = np.random.default_rng(seed).choice
        columns = [c for part in free for c in draw(part, audit, False, bank.weights[part] / bank.weights[part].sum())]
        audited = {bank.items[column].item_id: row[column] for column in columns}
        return replace(estimate(bank, {**first.answers, **audited}), audit=tuple(audited))

    return measure


def biased(bank: Bank, row: np.ndarray, size: float) -> np.ndarray:
    """Answers off the anchors are flipped at random, so that the true score moves by `size` and the estimate stays."""
    free = ~np.isin(list(bank.column_of), list(replay(bank, row).answers))
    count = round(size * len(row))
    to = rng.choice([value for value in (0, 1) if np.sum(free & (row != value)) >= count])
    changed = row.copy()
    changed[rng.choice(np.flatnonzero(free & (row != to)), count, replace=False)] = to
    return changed


def reversed_(row: np.ndarray, ease: np.ndarray) -> np.ndarray:
    """The same score, with the answer to the nth easiest item given to the nth hardest."""
    changed, order = row.copy(), ease.argsort()
    changed[order] = row[order[::-1]]
    return changed


def leaked(bank: Bank, row: np.ndarray) -> np.ndarray:
    """The published anchors are learnt, and so are those that the model is then asked."""
    changed = np.where(np.isin(list(bank.column_of), bank.fixed_anchors()), 1.0, row)
    changed[[bank.column_of[item] for item in replay(bank, changed).answers]] = 1
    return changed


def first_alert(bank: Bank, models: Sequence[Model]) -> tuple[int, Alert | None]:
    """What `check_drift` says after each result, without reading the earlier ones again."""
    results, signals = [], []
    for measure in models:
        signals.append(read_signals(bank, result := measure(rng.integers(2**31)), results))
        results.append(result)
        if alerts := judge_signals(bank, signals).alerts:
            return len(results), alerts[0]
    return len(results) + 1, None


def streams(name: str, audit: int, count: int, method: str) -> Iterator[tuple[str, Bank, list[Model], int]]:
    """The kind of each stream, its bank, its models, and how many of them are calm."""
    matrix = Matrix.named("gsm8k" if name == "frontier" else name)
    for known, held in [matrix.frontier()] if name == "frontier" else matrix.folds():
        bank, rows = matrix.fit(known, method=method), matrix.scores[held]
        calm = [model(bank, row, audit) for row in rows]
        if name == "frontier":
            for _ in range(4 * count):
                order = [calm[n] for n in rng.permutation(len(calm))]
                yield from (("within 5", bank, order[:5], 0), ("within 30", bank, order[:30], 0))
            continue
        for _ in range(count):
            yield "calm, publishers", bank, [calm[n] for n in np.resize(rng.permutation(len(calm)), 30)], 0
        for one in [*range(len(calm))] * 2:
            off = len(bank.scenarios) == 1 and error(bank, rows[one], calm[one](0)) > 0.05
            yield f"calm, one model{', 5 off' * bool(off)}", bank, [calm[one]] * 30, 0
        if name == "starter":
            for _, run in matrix.table.iloc[held].reset_index().sort_values("step").groupby("run"):
                yield from [("calm, runs", bank, [calm[n] for n in run.index], 0)] * 10
        if name not in ("arc", "gsm8k"):
            continue
        ease = matrix.scores[known].mean(axis=0)
        changes = {
            "10 points": [biased(bank, row, 0.1) for row in rows],
            "5 points": [biased(bank, row, 0.05) for row in rows],
            "reversed": [reversed_(row, ease) for row in rows],
            "leaked": [leaked(bank, row) for row in rows],
        }
        for kind, changed in changes.items():
            drifted = [model(bank, row, audit) for row in changed]
            for one in [*range(len(calm))] * 2:
                yield kind, bank, [drifted[one]] * 5, 0
                if "points" in kind:
                    yield f"{kind}, late", bank, [calm[one]] * 10 + [drifted[one]] * 5, 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+")
    parser.add_argument("--audit", type=int, default=50)
    parser.add_argument("--streams", type=int, default=25, help="of mixed models in each of 4 folds")
    parser.add_argument("--method", default="staged")
    options = parser.parse_args()
    for name in options.names:
        causes: dict[str, Counter[str | None]] = defaultdict(Counter)
        for kind, bank, models, calm in streams(name, options.audit, options.streams, options.method):
            when, alert = first_alert(bank, models)
            if when > calm:
                causes[kind][alert and alert.cause] += 1
        for kind, found in causes.items():
            print(
                f"{name:12} {kind:24} {1 - found[None] / found.total():6.1%} of {found.total()}",
                dict(found),
                flush=True,
            )


if __name__ == "__main__":
    main()
