"""Every workflow asks a model through an `Asker`, wherever the model runs."""

from collections.abc import Callable, Sequence
from typing import Protocol

from tinyops.answering.grading import Grading
from tinyops.protocols.prompts import Prompt
from tinyops.records import Answer, Evidence, Origin


class Model(Protocol):
    """A model that answers prompts. `cluster.model.WorkerModel` is one, on a Ray worker."""

    origin: Origin

    def answer(self, prompts: Sequence[Prompt], trial: int, advance: Callable[[int], None]) -> list[Answer]:
        """Return the answers in the prompts' order, with generated text ungraded. `advance` counts those done."""
        ...


class Asker:
    """Turns item ids into prompts for a model, grades its answers, and keeps them."""

    def __init__(
        self, model: Model, prompt_for: Callable[[str], Prompt], grading: Grading, advance: Callable[[int], None]
    ) -> None:
        self._model, self._prompt_for, self._grading, self._advance = model, prompt_for, grading, advance
        self._answers: dict[tuple[str, int], Answer] = {}

    @property
    def answers(self) -> list[Answer]:
        """Every answer so far, in the order of asking."""
        return list(self._answers.values())

    def ask(self, item_ids: Sequence[str], trial: int = 0) -> list[Evidence]:
        """Return the evidence on these items in this trial. Nothing is asked twice. This is an `Ask`."""
        if prompts := [
            self._prompt_for(item) for item in dict.fromkeys(item_ids) if (item, trial) not in self._answers
        ]:
            graded = self._grading.grade(prompts, self._model.answer(prompts, trial, self._advance))
            self._answers |= {(answer.item_id, trial): answer for answer in graded}
        return [self._answers[item, trial].evidence for item in item_ids]
