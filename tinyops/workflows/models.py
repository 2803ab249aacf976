"""A source becomes a model that answers: on a Ray worker, or in this process if the model is hosted."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack

from tinyops.answering.asker import Model
from tinyops.answering.hosted import HostedModel, why_not_hosted
from tinyops.bank.bank import Bank
from tinyops.checkpoints.locate import HOSTED_SCHEME, Source
from tinyops.cluster.model import WorkerModel
from tinyops.cluster.worker import Worker
from tinyops.protocols.protocol import Protocol
from tinyops.settings import Settings
from tinyops.workflows.services import Services


def items_at_once(settings: Settings, models: Iterable[Model], banks: Iterable[Bank]) -> int:
    """Return how many items take about as long as one: with long outputs a full engine's, and otherwise 1.

    It is settled before the first answer, so which answers count never depends on how soon any of them finished.
    """
    is_long = any(bank.long_scenarios(settings.long_output) for bank in banks)
    return max(model.outputs_at_once for model in models) if is_long else 1


class Models(ExitStack):
    """This opens the models that will be asked under some protocols, and gives their workers back at its exit."""

    def __init__(self, services: Services, protocols: Iterable[Protocol]) -> None:
        super().__init__()
        self._services, self._protocols = services, list(protocols)
        self._workers: list[Worker] = []

    def open(self, source: Source) -> WorkerModel | HostedModel:
        """Return the source's model. A checkpoint gets a worker of its own if there is room, and else takes turns."""
        if self._is_hosted(source):
            return HostedModel(self._services.settings, source.name.removeprefix(HOSTED_SCHEME), self._protocols)
        pool, workers = self._services.pool, self._workers
        has_room = not workers or len(workers) < pool.capacity
        workers.append(self.enter_context(pool.worker()) if has_room else workers.pop(0))
        return WorkerModel(workers[-1], source)

    def capacity(self, sources: Sequence[Source]) -> int:
        """Return how many of the sources to score at once. Hosted models alone start no Ray."""
        return 1 if all(map(self._is_hosted, sources)) else self._services.pool.capacity

    def _is_hosted(self, source: Source) -> bool:
        """Say whether the model is asked in text. The served engine does so where nothing calls for token ids."""
        settings = self._services.settings
        if source.name.startswith(HOSTED_SCHEME):
            return True
        return settings.engine == "served" and not (settings.tokenizer or why_not_hosted(self._protocols))
