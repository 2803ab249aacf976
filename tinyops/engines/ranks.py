"""The ranks of a training job share out an engine's requests, and learn of each other's failures."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from typing import Any

import torch.distributed as dist

from tinyops.engines.engine import Completion, Engine, GenerationRequest, ScoreRequest
from tinyops.errors import EngineError, InputError, OutOfMemoryError, TinyopsError, first_line, is_out_of_memory
from tinyops.progress import log

LONGEST_MEETING = timedelta(minutes=5)
"""For all ranks to arrive at the start."""
LONGEST_WAIT = timedelta(days=1)
"""For the slowest rank. One that dies ends the wait at once, as its connections close."""


class Ranks:
    """The processes of a training job, which may be just one. Every rank must make this, and call it in the same order.

    They talk over a group of their own on the CPU. NCCL would end a rank that waits for ten minutes, and would need
    GPU memory just when that has run out.
    """

    def __init__(self) -> None:
        is_distributed = dist.is_available() and dist.is_initialized()
        self.rank, self.count = (dist.get_rank(), dist.get_world_size()) if is_distributed else (0, 1)
        self._group: Any = _meet() if self.count > 1 else None

    def together[Value](self, work: Callable[[], Value]) -> list[Value]:
        """Do the work on every rank, and return all results. If it fails on any, all raise the same error."""
        outcomes: list[Any] = [self._attempt(work)] * self.count
        if self._group:
            dist.all_gather_object(outcomes, outcomes[0], self._group)
        if errors := [outcome for outcome in outcomes if isinstance(outcome, TinyopsError)]:
            raise errors[0]
        return outcomes

    def broadcast(self, message: Any = None) -> Any:
        """Return rank 0's message on every rank."""
        box = [message]
        if self._group:
            dist.broadcast_object_list(box, 0, self._group)
        return box[0]

    def _attempt[Value](self, work: Callable[[], Value]) -> Value | TinyopsError:
        """Return an error as a new one, since a traceback would keep the tensors of its frames in memory."""
        try:
            return work()
        except TinyopsError as error:
            return type(error)(str(error))
        except Exception as error:
            log.debug("Rank %d failed.", self.rank, exc_info=True)
            if is_out_of_memory(error):
                return OutOfMemoryError(f"Rank {self.rank} ran out of memory: {first_line(error)}.")
            return EngineError(f"Rank {self.rank} failed with {type(error).__name__}: {first_line(error)}.")


def _meet() -> Any:
    try:
        group: Any = dist.new_group(backend="gloo", timeout=LONGEST_MEETING)
    except RuntimeError as error:
        raise InputError(
            f"The ranks did not meet: {first_line(error)}. To score in the trainer, every rank needs the callback or "
            "Scorer. Across nodes, GLOO_SOCKET_IFNAME may have to name the network interface that connects them."
        ) from error
    group.set_timeout(LONGEST_WAIT)
    return group


class SplitEngine(Engine):
    """This engine gives each rank a share of the requests. Rank 0 calls it, while the others `serve`."""

    def __init__(self, ranks: Ranks, engine: Engine) -> None:
        self._ranks, self._engine = ranks, engine
        self.work = Counter()

    def log_likelihoods(self, requests: Sequence[ScoreRequest]) -> list[float]:
        # Neighbours stay together, since an item's choices share its question.
        return self._split("log_likelihoods", requests, lambda index: index * self._ranks.count // len(requests))

    def stream(self, requests: Sequence[GenerationRequest]) -> Iterator[dict[int, Completion]]:
        # Neighbours are dealt out, since they take about as long.
        yield dict(enumerate(self._split("generate", requests, lambda index: index % self._ranks.count)))

    def serve(self) -> None:
        """Answer this rank's shares until rank 0 calls `dismiss`."""
        while order := self._ranks.broadcast():
            try:
                self._run(*order)
            except TinyopsError:  # rank 0 has it too, and may try again with fewer requests
                continue

    def dismiss(self) -> None:
        """Let the other ranks return from `serve`."""
        self._ranks.broadcast(None)

    def _split(self, method: str, requests: Sequence[Any], rank_of: Callable[[int], int]) -> list[Any]:
        shares: list[list[Any]] = [[] for _ in range(self._ranks.count)]
        for index, request in enumerate(requests):
            shares[rank_of(index)].append(request)
        replies = [iter(share) for share in self._run(*self._ranks.broadcast((method, shares)))] if requests else []
        return [next(replies[rank_of(index)]) for index in range(len(requests))]

    def _run(self, method: str, shares: list[list[Any]]) -> list[list[Any]]:
        run, share = getattr(self._engine, method), shares[self._ranks.rank]
        self._engine.work.clear()
        done = self._ranks.together(lambda: (run(share), self._engine.work))
        # The ranks take their steps side by side.
        self.work.update(steps=max(work["steps"] for _, work in done), tokens=sum(work["tokens"] for _, work in done))
        return [replies for replies, _ in done]
