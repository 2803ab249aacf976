"""This module decides which prompts go into one call of an engine, and in which order."""

from collections.abc import Sequence
from dataclasses import dataclass

from tinyops.engines.catalog import BATCH_SIZE, STREAM_SIZE
from tinyops.protocols.generation import Generation
from tinyops.protocols.prompts import Prompt


@dataclass
class BatchSizes:
    """These are the most prompts in one call of an engine. Each is halved whenever memory runs out, and stays so."""

    scoring: int = BATCH_SIZE
    generating: int = STREAM_SIZE

    def first_batch(self, prompts: Sequence[Prompt], waiting: Sequence[int]) -> list[int]:
        """Return the first of the `waiting` places among the prompts, which all generate or all do not."""
        generates = _generates(prompts[waiting[0]])
        first = waiting[: self.generating if generates else self.scoring]
        return [place for place in first if _generates(prompts[place]) == generates]

    def halve(self, batch: Sequence[Prompt]) -> None:
        """Make batches like this one half as large."""
        setattr(self, "generating" if _generates(batch[0]) else "scoring", len(batch) // 2)


def longest_first(prompts: Sequence[Prompt]) -> list[int]:
    """Return the prompts' places, with choices first and those with the same shots together.

    Outputs follow from the longest expected, by their limit and then their question, so that none is left to run alone.
    """

    def key(place: int) -> tuple[object, ...]:
        prompt = prompts[place]
        if isinstance(scoring := prompt.protocol.scoring, Generation):
            return 1, -scoring.max_tokens, -len(prompt.question), prompt.question
        return 0, prompt.item.scenario, prompt.preamble, prompt.shots, prompt.question

    return sorted(range(len(prompts)), key=key)


def _generates(prompt: Prompt) -> bool:
    return isinstance(prompt.protocol.scoring, Generation)
