"""Simulated training runs, whose choices' log-likelihoods take a random walk."""

import numpy as np
import pandas as pd

import tinyops
from tinyops.protocols.protocol import Protocol

LETTERS = Protocol(name="letters", prompt="{{ question }}", scoring={"kind": "letter"})


def lettered_bank(size=600, **options):
    rows = [
        {"item_id": f"q{n}", "scenario": "quiz", "question": f"{n}?", "choices": list("wxyz"), "answer": n % 4}
        for n in range(size)
    ]
    return tinyops.new_bank(pd.DataFrame(rows), LETTERS, **options)


class Run:
    """At each step, every log-likelihood moves by about `pace`, and right choices by `gain` more."""

    def __init__(self, size=600, steps=8, pace=0.12, gain=0.01, seed=0):
        rng, self.right = np.random.default_rng(seed), np.eye(4, dtype=bool)[np.arange(size) % 4]
        moves = rng.normal(0, pace, (steps, size, 4)) + gain * self.right
        self.values = rng.normal(-8, 1, (size, 4)) + 0.7 * self.right + moves.cumsum(axis=0)
        self.calls = []

    @property
    def scores(self):
        return (self.values.argmax(axis=2) == self.right.argmax(axis=1)).astype(float)

    @property
    def truths(self):
        return self.scores.mean(axis=1)

    def forget(self, step, items):
        """From this step on, these items' right choices are the least likely."""
        self.values[step:, items] -= 10 * self.right[items]

    def asker(self, step, with_values=True):
        def ask(ids):
            self.calls.append((step, len(ids)))
            rows = [int(item[1:]) for item in ids]
            pairs = zip(self.scores[step, rows], self.values[step, rows], strict=True)
            return [tinyops.Evidence(score, values if with_values else None) for score, values in pairs]

        return ask

    def replay(self, history, order=None, with_values=True):
        return {step: history.measure(self.asker(step, with_values), step) for step in order or range(len(self.values))}
