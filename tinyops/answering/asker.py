"""Every workflow asks a model through an `Asker`, wherever the model runs."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Protocol

from tinyops.answering.grading import Grading
from tinyops.protocols.prompts import Prompt
from tinyops.records import Answer, Deliver, Evidence, Origin

type Trial = tuple[str, int]
"""An item's id, and the number of one of its trials."""


class Model(Protocol):
    """A model that answers prompts. `cluster.model.WorkerModel` is one, on a Ray worker."""

    origin: Origin
    work: Counter[str]
    """Its engine's sequential `steps` and computed `tokens` so far, where they can be counted."""
    outputs_at_once: int
    """How many long outputs are worth asking for at once, where fewer might do."""

    def answer(self, prompts: Sequence[Prompt], deliver: Deliver) -> None:
        """Hand each prompt's answer to `deliver` once, soon after it is finished. Generated text is not graded."""
        ...


class Asker:
    """Turns item ids into prompts for a model, grades its answers, and keeps them."""

    def __init__(
        self, model: Model, prompt_for: Callable[[str], Prompt], grading: Grading, advance: Callable[[int], None]
    ) -> None:
        self._model, self._prompt_for, self._grading, self._advance = model, prompt_for, grading, advance
        self._answers: dict[Trial, Answer] = {}

    @property
    def answers(self) -> list[Answer]:
        """Every answer so far, in the order of asking."""
        return list(self._answers.values())

    def ask(self, item_ids: Sequence[str], trial: int = 0) -> list[Evidence]:
        """Return the evidence on these items in this trial. Nothing is asked twice. This is an `Ask`."""
        return self.ask_trials([(item, trial) for item in item_ids])

    def ask_trials(self, trials: Sequence[Trial]) -> list[Evidence]:
        """Return the evidence in these trials, of any items."""
        self.prefetch(trials)
        return [self._answers[key].evidence for key in trials]

    def prefetch(self, trials: Iterable[Trial]) -> None:
        """Get the answers in these trials in one stream, so that `ask` need not wait for them call by call."""
        self.prefetch_together({self: trials})

    @staticmethod
    def prefetch_together(wanted: Mapping[Asker, Iterable[Trial]]) -> None:
        """Do as `prefetch` in one stream for several askers, which differ only in their prompts."""
        due = [(one, key) for one, keys in wanted.items() for key in dict.fromkeys(keys) if key not in one._answers]
        if due:
            prompts = [replace(asker._prompt_for(item), trial=trial) for asker, (item, trial) in due]
            for (asker, key), answer in zip(due, due[0][0]._graded(prompts), strict=True):
                asker._answers[key] = answer

    def _graded(self, prompts: Sequence[Prompt]) -> list[Answer]:
        with self._grading.of(prompts) as graded:

            def deliver(answers: Mapping[int, Answer]) -> None:
                graded.add(answers)
                self._advance(len(answers))

            self._model.answer(prompts, deliver)
            return graded.all()
