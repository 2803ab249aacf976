"""Gates replayed on pairs of real models that the bank has not seen.

python benchmarks/decisions/gates.py items [MATRIX...]    how many items a verdict takes
python benchmarks/decisions/gates.py errors               wrong verdicts next to the threshold
"""

import sys
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from common import read_matrix, replay

import tinyops
from tinyops.bank.bank import Bank
from tinyops.procedures.fit.fit_bank import bank_without_reference
from tinyops.procedures.gate.decide import decide
from tinyops.records import Ask

ALPHA, MARGIN = 0.05, 0.01
BANDS = ((0.03, 0.05), (0.05, 0.10))
PAIRS = {"arc": 250, "gsm8k": 60, "mmlu_pro": 30}
BETS = np.arange(0.05, 0.8, 0.05)
NEXT_TO = 1e-4


class Split(NamedTuple):
    bank: Bank
    no_bank: Bank
    scores: np.ndarray  # (tested models, items)


def splits(name: str, weighting: str = "subscenario") -> Iterator[Split]:
    """A random third of the models against the rest, then the strongest 30% against the weaker half."""
    scores, items = read_matrix(name)
    scores = scores[scores.isna().mean(axis=1) < 0.2].dropna(axis=1)
    items = items[items.item_id.isin(scores.columns)]
    shuffled, ranked = scores.sample(frac=1, random_state=0), scores.iloc[scores.mean(axis=1).to_numpy().argsort()]
    count = len(scores)
    for reference, tested in (
        (shuffled[count // 3 :], shuffled[: count // 3]),
        (ranked[: count // 2], ranked[count * 7 // 10 :]),
    ):
        bank = tinyops.fit_bank(reference.reset_index(), items, weighting=weighting)
        yield Split(bank, bank_without_reference(items, weighting=weighting), tested.to_numpy())


def constant_bets(differences: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The items that a plain betting test needs with each of `BETS`, looking after every item."""
    drawn, count = rng.permutation(differences), len(differences)
    rest = (-MARGIN * count - drawn.cumsum() + drawn) / np.arange(count, 0, -1)
    ended = np.abs(rest) >= 1
    ended[-1], rest = True, np.clip(rest, -0.999, 0.999)
    for sign in (1, -1):
        bets = np.minimum(BETS[:, None], 0.99 / (1 + sign * rest))
        ended = ended | (np.log1p(bets * sign * (drawn - rest)).cumsum(axis=1) >= -np.log(ALPHA))
    return ended.argmax(axis=1) + 1


def items_needed(name: str) -> None:
    rng, found = np.random.default_rng(0), {band: [] for band in BANDS}
    for bank, no_bank, scores in splits(name, "item"):
        totals = scores.mean(axis=1)
        gaps = totals[:, None] - totals + MARGIN
        for low, high in BANDS:
            pairs = rng.choice(np.argwhere((low <= abs(gaps)) & (abs(gaps) < high)), PAIRS[name])
            for seed, (candidate, champion) in enumerate(pairs):
                asks = replay(bank, scores[candidate]), replay(bank, scores[champion])
                verdicts = [
                    decide(bank, *asks, seed=seed),
                    decide(no_bank, *asks, seed=seed),
                    decide(bank, *asks, seed=seed, policy={"whole_champion": True}),
                ]
                wrong = (verdicts[0].outcome == "pass") != (gaps[candidate, champion] > 0)
                plain = [constant_bets(scores[candidate] - scores[champion], rng) for _ in range(4)]
                found[low, high].append(([one.asked for one in verdicts], plain, wrong))
    for (low, high), rows in found.items():
        asked, plain, wrong = (np.array(column) for column in zip(*rows, strict=True))
        print(f"{name}, {100 * low:g} to {100 * high:g} points, {len(rows)} pairs, {wrong.mean():.1%} wrong")
        for average in (np.median, np.mean):
            (default, without, whole), bets = average(asked, axis=0), average(np.concatenate(plain), axis=0)
            stronger = average(asked[PAIRS[name] :, 0])
            print(
                f"  {average.__name__}: gate {default:.0f} (stronger than the bank {stronger:.0f})"
                f", whole champion {whole:.0f}, no reference models {without:.0f}"
                f", best constant bet {bets.min():.0f} (of {BETS[bets.argmin()]:.2f})"
            )


def wrong_verdicts(name: str, runs: int, scenario: str = "mean") -> None:
    """The threshold of every rule is put just to one side of the truth, then of the other."""
    rng, wrong = np.random.default_rng(0), Counter()
    for bank, _, scores in splits(name):
        parts = {"mean": bank.weights / len(bank.scenarios)}
        if scenario == "each":
            parts = {part: bank.weights * [item.scenario == part for item in bank.items] for part in bank.scenarios}
        for seed in range(runs // 2):
            candidate, champion = rng.choice(scores, 2, replace=False)
            for outcome, offsets in (("pass", [NEXT_TO, -0.3, -0.3]), ("fail", [-NEXT_TO] * 3)):
                # A wrong pass is likeliest when one rule barely fails and the others clearly hold.
                rules = [
                    rule(part, float(weights @ (candidate - champion)) + offset)
                    for (part, weights), offset in zip(parts.items(), offsets, strict=False)
                ]
                asks = replay(bank, candidate), replay(bank, champion)
                wrong[outcome] += decide(bank, *asks, seed=seed, policy={"rules": rules}).outcome == outcome
    print(f"{name}, {scenario}: {wrong['pass']} wrong passes and {wrong['fail']} wrong fails in {runs} gates each")


def wrong_verdicts_when_sampled(runs: int) -> None:
    """A model is 8 of ARC's, of which each trial picks one. Its expected score is at the threshold."""
    scores, items = read_matrix("arc")
    rng, outcomes, bank = np.random.default_rng(0), Counter(), bank_without_reference(items[:30])

    def coins(chances: np.ndarray) -> Ask:
        return lambda ids: (rng.random(len(ids)) < replay(bank, chances)(ids)).tolist()

    for seed in range(runs):
        candidate, champion = (rng.choice(scores.to_numpy()[:, :30], 8).mean(axis=0) for _ in range(2))
        policy = {"rules": [rule("mean", float((candidate - champion).mean()))], "sampled": True, "budget": 2400}
        outcomes[decide(bank, coins(candidate), coins(champion), seed=seed, policy=policy).outcome] += 1
    print(f"30 sampled items: {outcomes['pass']} passes and {outcomes['fail']} fails in {runs} gates")


def rule(scenario: str, threshold: float) -> dict[str, object]:
    return {"scenario": scenario, "min_gain" if threshold > 0 else "max_drop": min(abs(threshold), 0.999)}


if __name__ == "__main__":
    if sys.argv[1:] == ["errors"]:
        wrong_verdicts("arc", 300)
        wrong_verdicts("alpaca_eval", 100)
        wrong_verdicts("leaderboard_v2", 60, "each")
        wrong_verdicts_when_sampled(200)
    else:
        for matrix in sys.argv[2:] or PAIRS:
            items_needed(matrix)
