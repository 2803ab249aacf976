"""A checkpoint on a Ray worker is a model that answers."""

from collections.abc import Sequence

from tinyops.checkpoints.locate import Source
from tinyops.cluster.worker import Worker
from tinyops.protocols.prompts import Prompt
from tinyops.records import Deliver


class WorkerModel:
    """A `Model` on a worker. Several may share one worker, which then switches between their weights."""

    def __init__(self, worker: Worker, source: Source) -> None:
        self._worker, self._source = worker, source
        self.origin = worker.open(source)
        self.work, self.outputs_at_once = worker.work, worker.outputs_at_once

    @property
    def seconds(self) -> dict[str, float]:
        """The time that the worker has spent in `load` and in `model` since it was lent."""
        return self._worker.seconds

    def answer(self, prompts: Sequence[Prompt], deliver: Deliver) -> None:
        self._worker.answer(self._source, prompts, deliver)
