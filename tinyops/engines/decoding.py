"""Outputs are decoded side by side in one batch, which finished rows leave and waiting requests join.

A pass of the model takes about as long on a GPU for one row as for hundreds, so the batch holds whatever fits in its
share of the memory, whichever prefixes the requests have. They start in the order given. If the outputs grow
beyond that memory, some rows go back to the queue, and are read again with what they have written.
"""

import math
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tinyops.engines.engine import GenerationRequest, Tokens
from tinyops.engines.outputs import Outputs
from tinyops.engines.slot_attention import Pass, Sight
from tinyops.engines.slots import Slots

MOST_ROWS = 1024
"""It bounds the memory for logits."""
TOKENS_PER_PASS = 4096
"""How many tokens of prompts are read at once."""
SLACK = 1 / 8
"""The share of the rows that must have finished before the others close up, and waiting requests join."""
GROWTH, LEAST_GROWTH = 0.25, 64
"""The share by which the slots grow when one is full, and the least number of tokens."""

_ROW = np.dtype([(name, int) for name in ("number", "prefix", "start", "held", "token")])
"""A row has its request's number, its prefix's slot and length, the tokens in its own slot, and the next one."""


class Decoder:
    """A decoder generates some outputs with one model, and holds the keys and values of about `room` tokens at most."""

    def __init__(self, model: Any, outputs: Outputs, room: int) -> None:
        self._model, self._outputs, self._room = model, outputs, room
        requests = outputs.requests
        self._prefix_of = _prefixes(requests)
        self._most = np.array([one.length - len(prefix) for one, prefix in zip(requests, self._prefix_of, strict=True)])
        """The most tokens that each request's own slot may come to hold."""
        self._waiting = deque(range(len(requests)))
        self._own, self._shared = Slots(), Slots()
        self._prefixes: list[Tokens] = []
        self._rows = np.zeros(0, _ROW)

    def run(self) -> Iterator[np.ndarray]:
        """Generate the outputs, and yield the numbers of those that have just finished."""
        while self._waiting or len(self._rows):
            is_going = ~self._outputs.finished(self._rows["number"])
            if is_going.sum() <= (1 - SLACK) * len(is_going):
                self._keep(is_going)
                slots = self._admit()
            elif self._rows["held"][is_going].max() == self._own.width:
                self._keep(is_going)
                self._widen()
                continue
            else:
                self._step(slots := np.flatnonzero(is_going))
            numbers = self._rows["number"][slots]
            if len(done := numbers[self._outputs.finished(numbers)]):
                yield done

    def _step(self, slots: np.ndarray) -> None:
        """Give each of these rows its next token."""
        self._read(slots, self._rows["held"][slots], self._rows["token"][slots], np.arange(len(slots)))
        self._rows["held"][slots] += 1

    def _keep(self, kept: np.ndarray) -> None:
        self._rows = self._rows[self._own.pack(kept)]

    def _widen(self) -> None:
        """Give the slots room for more tokens, and send the rows that then no longer fit back to the queue."""
        width = _width_for(self._rows["held"].max(), self._most[self._rows["number"]].max())
        count = max(1, (self._room - self._shared.count * self._shared.width) // width)
        self._waiting.extendleft(self._rows["number"][count:][::-1].tolist())
        self._rows = self._rows[:count]
        self._own.resize(len(self._rows), width)

    def _admit(self) -> np.ndarray:
        """Read the prompts of as many waiting requests as fit, and return their slots."""
        numbers, width = self._take_what_fits()
        if not numbers:
            return np.zeros(0, int)
        prefixes, prompts = [self._prefix_of[number] for number in numbers], list(map(self._own_tokens, numbers))
        slot_of, new = self._hold(prefixes), np.zeros(len(numbers), _ROW)
        new["number"], new["prefix"] = numbers, [slot_of.get(prefix, -1) for prefix in prefixes]
        new["start"], new["held"] = list(map(len, prefixes)), list(map(len, prompts))
        first, self._rows = len(self._rows), np.concatenate([self._rows, new])
        if len(self._rows) > self._own.count or new["held"].max() > self._own.width:
            self._own.resize(len(self._rows), width)
        for slots, indices, tokens in _in_passes(prompts, first):
            self._read(slots, indices, tokens, np.flatnonzero(indices == self._rows["held"][slots] - 1))
        return np.arange(first, len(self._rows))

    def _take_what_fits(self) -> tuple[list[int], int]:
        """Take requests from the queue, and return them with the slots' width. A first row may be of any size."""
        numbers, taken, width = self._rows["number"], list[int](), 0
        held, most = int(self._rows["held"].max(initial=0)), int(self._most[numbers].max(initial=0))
        prefixes = {self._prefix_of[number] for number in numbers} if self._waiting else set()
        longest = max(map(len, prefixes), default=0)
        while self._waiting and (count := len(numbers) + len(taken)) < MOST_ROWS:
            prefixes.add(prefix := self._prefix_of[number := self._waiting[0]])
            held, most = max(held, len(self._own_tokens(number))), max(most, int(self._most[number]))
            wider, longest = _width_for(held, most), max(longest, len(prefix))
            if count and (count + 1) * wider + len(prefixes) * longest > self._room:
                break
            taken.append(self._waiting.popleft())
            width = wider
        return taken, width

    def _own_tokens(self, number: int) -> Tokens:
        """Return a request's prompt after its prefix, and whatever it has written."""
        return self._outputs.requests[number].tokens[len(self._prefix_of[number]) :] + self._outputs.written(number)

    def _hold(self, wanted: Sequence[Tokens]) -> dict[Tokens, int]:
        """Read those of the prefixes that are new, in place of any that no row needs. Return each one's slot."""
        if new := sorted(set(wanted) - {(), *self._prefixes}):
            needed = {*wanted, *(self._prefix_of[number] for number in self._rows["number"])}
            order = self._shared.pack(np.array([prefix in needed for prefix in self._prefixes], bool))
            self._prefixes = [self._prefixes[slot] for slot in order] + new
            self._shared.resize(len(self._prefixes), max(map(len, self._prefixes)))
            for slots, indices, tokens in _in_passes(new, len(order)):
                sight = Sight(self._shared, slots, indices, np.zeros_like(slots))
                Pass(self._model, sight).run(tokens, indices, np.zeros(0, int))
        slot_of = {prefix: slot for slot, prefix in enumerate(self._prefixes)}
        self._rows["prefix"] = [slot_of.get(self._prefix_of[number], -1) for number in self._rows["number"]]
        return slot_of

    def _read(self, slots: np.ndarray, indices: np.ndarray, tokens: np.ndarray, lasts: np.ndarray) -> None:
        """Put tokens at these indices of their rows' slots, and choose what follows those in `lasts`."""
        rows = self._rows[slots]
        own = Sight(self._own, slots, indices, np.zeros_like(slots))
        prefix = Sight(self._shared, rows["prefix"], rows["start"] - 1, indices + 1)
        logits = Pass(self._model, own, prefix).run(tokens, rows["start"] + indices, lasts)
        self._rows["token"][slots[lasts]] = self._outputs.extend(rows["number"][lasts], logits)


def _width_for(held: int, most: int) -> int:
    """Return the width of slots that hold so many tokens, and may come to hold `most`."""
    return int(min(held + max(LEAST_GROWTH, GROWTH * held), most))


def _prefixes(requests: Sequence[GenerationRequest]) -> list[Tokens]:
    """Return the start of each prompt that is stored once: shots that others have too, or all that its trials share."""
    repeats = Counter(request.tokens for request in requests)
    users = Counter(request.tokens[: request.shared] for request in requests if request.shared)

    def prefix_of(request: GenerationRequest) -> Tokens:
        if users[shots := request.tokens[: request.shared]] > repeats[request.tokens]:
            return shots
        return request.tokens[:-1] if repeats[request.tokens] > 1 else ()

    return list(map(prefix_of, requests))


def _in_passes(sequences: Sequence[Tokens], first_slot: int) -> Iterator[tuple[np.ndarray, ...]]:
    """Yield the sequences' tokens pass by pass, each after its slot and its index there."""
    lengths = list(map(len, sequences))
    slots = np.repeat(first_slot + np.arange(len(lengths)), lengths)
    indices, tokens = np.arange(len(slots)) - slots.searchsorted(slots), np.concatenate(sequences)
    for part in np.array_split(np.arange(len(slots)), math.ceil(len(slots) / TOKENS_PER_PASS)):
        yield slots[part], indices[part], tokens[part]
