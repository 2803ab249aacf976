"""A small bank with text. Its reference answers are simulated, as only the plumbing is under test."""

import numpy as np
import pandas as pd

import tinyops
from tinyops.protocols.protocol import Protocol

PROTOCOLS = {
    "colours": Protocol(name="choice", prompt="Question: {{ question }}\nAnswer:", scoring={"kind": "choice"}),
    "sums": Protocol(name="sums", prompt="{{ question }} =", scoring={"kind": "generation", "max_tokens": 3}),
}
ANCHORS = 12


def tiny_items():
    choices = ["red", "green", "blue"]
    colours = [
        {"item_id": f"c{n}", "scenario": "colours", "question": f"Which is {n}?", "choices": choices, "answer": n % 3}
        for n in range(48)
    ]
    sums = [{"item_id": f"s{n}", "scenario": "sums", "question": f"{n} + 7", "answer": str(n + 7)} for n in range(24)]
    return pd.DataFrame(colours + sums)


def tiny_responses(seed=0):
    rng, items = np.random.default_rng(seed), tiny_items()
    logits = rng.normal(-0.7, 1.5, (30, 1)) - rng.normal(size=len(items)) + rng.logistic(size=(30, len(items)))
    table = pd.DataFrame((logits > 0).astype(float), columns=items.item_id.tolist())
    return table.assign(model=[f"team{n}/model" for n in range(30)])


def fit_tiny_bank(seed=0, protocol=PROTOCOLS):
    return tinyops.fit_bank(tiny_responses(seed), tiny_items(), ANCHORS, protocol=protocol)


def points(services, run_id, name="tinyops/mean/gp_irt"):
    """A metric's (step, value) pairs, in order."""
    history = services.store.client.get_metric_history(run_id, name)
    return [(point.step, point.value) for point in sorted(history, key=lambda point: (point.step, point.timestamp))]


def steps(services, run_id, name="tinyops/mean/gp_irt"):
    return [step for step, _ in points(services, run_id, name)]
