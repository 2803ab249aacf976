"""Grading what a model wrote. It runs beside the caller, where graders and keys are, and needs no model."""

from collections.abc import Sequence
from dataclasses import replace

from tinyops.protocols.generation import Generation
from tinyops.protocols.prompts import Prompt
from tinyops.records import Answer
from tinyops.settings import Settings


class Grading:
    """Serves one evaluation."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def grade(self, prompts: Sequence[Prompt], answers: Sequence[Answer]) -> list[Answer]:
        """The answers with their scores. Those of likelihood protocols come scored."""
        return [self._grade(prompt, answer) for prompt, answer in zip(prompts, answers, strict=True)]

    def _grade(self, prompt: Prompt, answer: Answer) -> Answer:
        scoring = prompt.protocol.scoring
        if not isinstance(scoring, Generation):
            return answer
        given = scoring.extract(answer.output)
        return replace(answer, score=float(given == prompt.expected), unparsed=given is None)
