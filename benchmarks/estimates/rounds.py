"""What a staged bank gives up by asking in one round, as it does where outputs are long.

    python benchmarks/estimates/rounds.py errors|changes [MATRIX ...]

The yardsticks are run twice on the same banks, of benchmarks that are answered by generating text.
"""

import sys
from functools import partial
from unittest.mock import patch

import pandas as pd
from accuracy import MATRICES, yardstick

import tinyops
from tinyops.bank.bank import Bank
from tinyops.results import Result

GENERATIVE = ("gsm8k", "gsm8k_zeroeval", "gsm8k_chat_2025", "math500", "alpaca_eval")
measure, fit_bank, banks = tinyops.measure, tinyops.fit_bank, {}


def in_one_round(bank: Bank, *arguments: object, **options: object) -> Result:
    return measure(bank, *arguments, **options, one_round=bank.scenarios)


def fitted_once(table: pd.DataFrame, **options: object) -> Bank:
    if (key := (tuple(table.model), table.columns[-1], options["seed"])) not in banks:
        banks[key] = fit_bank(table, **options)
    return banks[key]


def errors(name: str) -> pd.DataFrame:
    rows = map(partial(yardstick.measure_split, MATRICES / name, anchors=100, method=None), ("publisher", "frontier"))
    return pd.DataFrame(rows).set_index(["matrix", "split"])[["error", "vs_random", "covered"]]


def changes(name: str) -> pd.DataFrame:
    import change_yardstick

    rows = change_yardstick.measure_changes(MATRICES / name)
    return pd.DataFrame(rows).set_index(["matrix", "change"])[["error", "seen", "covered"]]


if __name__ == "__main__":
    case, found = {"errors": errors, "changes": changes}[sys.argv[1]], {}
    for rounds, way in {"four rounds": measure, "one round": in_one_round}.items():
        with patch.object(tinyops, "measure", way), patch.object(tinyops, "fit_bank", fitted_once):
            found[rounds] = pd.concat(map(case, sys.argv[2:] or GENERATIVE))
    table = pd.concat(found, axis=1)
    print(table.round(2).to_string(), table.mean().round(3).to_string(), sep="\n\n")
