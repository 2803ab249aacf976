"""A checkpoint on a worker, as the `ask` that procedures need."""

from collections.abc import Callable, Sequence

from tinyops.answering.grading import Grading
from tinyops.checkpoints.locate import Source
from tinyops.cluster.worker import Worker
from tinyops.protocols.prompts import Prompt
from tinyops.records import Answer, Ask
from tinyops.settings import Settings


class LoadedCheckpoint:
    """Several may share one worker, which then switches between their weights."""

    def __init__(self, worker: Worker, source: Source, settings: Settings) -> None:
        self._worker, self._source, self.grading = worker, source, Grading(settings)
        self.origin = worker.open(source)

    def asker(
        self,
        prompt_for: Callable[[str], Prompt],
        answers: dict[tuple[str, int], Answer],
        trial: int = 0,
        advance: Callable[[int], None] = lambda count: None,
    ) -> Ask:
        """An `ask` that keeps what it hears in `answers`, by item id and trial, and asks nothing that is there."""

        def ask(item_ids: Sequence[str]) -> list[float]:
            if prompts := [prompt_for(item) for item in dict.fromkeys(item_ids) if (item, trial) not in answers]:
                given = self._worker.answer(self._source, prompts, trial, advance)
                answers.update(((answer.item_id, trial), answer) for answer in self.grading.grade(prompts, given))
            return [answers[item, trial].score for item in item_ids]

        return ask
