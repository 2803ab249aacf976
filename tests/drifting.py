"""Made-up reference models, and later models that drift from them in known ways."""

import json
import threading
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pandas as pd

import tinyops
from tests.replay import Row, item_table
from tinyops.protocols.protocol import Protocol

ITEMS = 600
SECRET = "hook-s3cret"


@dataclass
class World:
    bank: object
    difficulty: np.ndarray

    def answers(self, ability, seed=0, difficulty=None):
        difficulty = self.difficulty if difficulty is None else difficulty
        return (ability - difficulty + np.random.default_rng(seed).logistic(size=ITEMS) > 0).astype(float)

    def table(self, rows, **labels):
        table = pd.DataFrame(np.array(rows), columns=list(self.bank.column_of))
        return table.assign(model=[f"new{number}/model" for number in range(len(table))], **labels)

    def measure(self, row, seed=0, audit=50):
        return tinyops.measure(self.bank, Row(self.bank, row), audit, seed)

    def stream(self, row, count, first_seed=0, audit=50):
        return [self.measure(row, first_seed + number, audit) for number in range(count)]

    def is_anchor(self, row):
        return np.isin(list(self.bank.column_of), list(self.measure(row, audit=0).answers))

    def better_off_the_anchors(self, row, share=0.2):
        """The true score rises by `share`, and the estimate cannot know. Nor can the fixed anchors."""
        is_fixed = np.isin(list(self.bank.column_of), self.bank.fixed_anchors())
        wrong = np.flatnonzero((row == 0) & ~self.is_anchor(row) & ~is_fixed)
        changed = row.copy()
        changed[np.random.default_rng(0).choice(wrong, round(share * ITEMS), replace=False)] = 1
        return changed

    def leaked(self, row):
        """The model has been trained on the anchors that the bank exports."""
        return np.where(np.isin(list(self.bank.column_of), self.bank.fixed_anchors()), 1.0, row)


@cache
def world():
    rng, items = np.random.default_rng(0), item_table(quiz=ITEMS)
    difficulty = rng.normal(0, 2, ITEMS)
    right = rng.normal(-0.5, 0.8, (48, 1)) - difficulty + rng.logistic(size=(48, ITEMS)) > 0
    table = pd.DataFrame(right.astype(float), columns=items.item_id.tolist())
    return World(tinyops.fit_bank(table.assign(model=[f"team{n}/model" for n in range(48)]), items, 80), difficulty)


def bank_that_tiny_models_answer(row):
    """The world's bank with text, on which any tiny model scores `row`: it always takes the shorter choice."""
    bank, choices = world().bank, ["a", "z q x j z q"]
    items = tuple(
        replace(item, fields={"question": f"Is it {number}?", "choices": choices, "answer": int(not right)})
        for number, (item, right) in enumerate(zip(bank.items, row, strict=True))
    )
    protocol = Protocol(name="choice", prompt="{{ question }}", scoring={"kind": "choice"})
    return replace(bank, items=items, protocols={"quiz": protocol})


def well_estimated_models():
    """The two of many whose estimates are all but exact, so that a refit can only do worse on them."""
    w = world()
    rows = [w.answers(0.3, seed) for seed in range(40)]
    return w.table(sorted(rows, key=lambda row: abs(w.measure(row, audit=0).mean.score - row.mean()))[:2])


@contextmanager
def webhook(statuses=()):
    """Its address, and the bodies that it took. It first answers with `statuses`, and repeats the path in them."""
    taken, statuses = [], list(statuses)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(status := statuses.pop(0) if statuses else 200)
            taken.extend([body] * (status == 200))
            self.end_headers()
            self.wfile.write(self.path.encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/{SECRET}", taken
        server.shutdown()
