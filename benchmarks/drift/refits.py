"""Error and cost with and without refits, on real response matrices.

    python benchmarks/drift/refits.py [--method staged] [--orders 10] frontier arc gsm8k alpaca_eval

`frontier` is a GSM8K bank from the weaker half of the models, meeting the strongest 30% in random order. The others
are replayed in date order, with a bank from the first third. A refit takes the 10 latest models, and its version is
used only if it is better. It comes on an alert, or by hand after the first 10 models.
"""

import argparse
import logging
from collections.abc import Iterator

import numpy as np
import pandas as pd
from matrices import Matrix, error, replay

from tinyops.bank.bank import Bank
from tinyops.procedures.drift.detect import judge_signals
from tinyops.procedures.drift.refit_bank import refit_bank
from tinyops.procedures.drift.signals import read_signals

AUDIT, FULL = 50, 10


def run(matrix: Matrix, bank: Bank, order: np.ndarray, policy: str, most: int, seed: int) -> dict[str, float]:
    """Errors are those of the models after the first 10, which no policy has evaluated fully by then."""
    results, signals, errors, covered, spent, moved, items, last = [], [], [], [], 0, 0, 0, -1
    for place, model in enumerate(order):
        row = matrix.scores[model]
        result = replay(bank, row, AUDIT * (policy == "on alert"), 1000 * seed + place)
        items += len(result.answers)
        errors.append(error(bank, row, result))
        covered.append(result.mean.low <= bank.weights @ row <= result.mean.high)
        due = policy == "by hand" and place + 1 == FULL
        if policy == "on alert":
            signals.append(read_signals(bank, result, results))
            results.append(result)
            due = place - last >= FULL and judge_signals(bank, signals).alert
        if due and spent < most:
            version = refit_bank(bank, matrix.table.iloc[order[place + 1 - FULL : place + 1]])
            spent, last, items = spent + FULL, place, items + FULL * len(row)
            if version.about["refit"]["better"]:
                bank, results, signals, moved = version, [], [], moved + 1
    later = {"error": 100 * np.mean(errors[FULL:]), "covered": np.mean(covered[FULL:])}
    return later | {"refits": spent / FULL, "accepted": moved, "items per model": items / len(order)}


def runs(name: str, method: str, orders: int) -> Iterator[dict[str, object]]:
    matrix = Matrix.named("gsm8k" if name == "frontier" else name)
    if name == "frontier":
        known, later = matrix.frontier()
    else:
        dated = matrix.table.date.dropna().sort_values(kind="stable").index.to_numpy()
        known, later = np.split(dated, [len(dated) // 3])
    bank = matrix.fit(known, method=method)
    for seed in range(orders):
        order = np.random.default_rng(seed).permutation(later) if name == "frontier" else later
        for policy in ("frozen", "on alert", "by hand") if name == "frontier" or not seed else ("on alert",):
            most = FULL if name == "frontier" else len(order)
            yield {"matrix": name, "refit": policy} | run(matrix, bank, order, policy, most, seed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+")
    parser.add_argument("--method", default="staged")
    parser.add_argument("--orders", type=int, default=10, help="of the models, or else draws of the audit items")
    options = parser.parse_args()
    logging.getLogger("tinyops").setLevel(logging.ERROR)
    for name in options.names:
        found = pd.DataFrame(runs(name, options.method, options.orders))
        print(found.groupby(["matrix", "refit"], sort=False).mean().round(2).to_string(), flush=True)


if __name__ == "__main__":
    main()
