"""This module grades generated text. It runs in the calling process, where graders and keys are, and needs no model."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, partial

from tinyops.answering.judge import JudgeClient
from tinyops.answering.task_grading import scored_by_tasks
from tinyops.errors import EndpointError, GradingError, UnreachableError
from tinyops.procedures.measure.observations import MOST_MISSING
from tinyops.progress import log
from tinyops.protocols.generation import Generation
from tinyops.protocols.marking import Mark, Marker, graded_text, score_of
from tinyops.protocols.prompts import Prompt
from tinyops.protocols.protocol import Protocol
from tinyops.records import WITHHELD, Answer
from tinyops.settings import Settings


@dataclass
class Graded:
    """These are the answers to some prompts, which are graded while the model is still writing others."""

    _prompts: Sequence[Prompt]
    _judges: Executor
    _grade: Callable[[Prompt, Answer], Answer]
    _missing: Callable[[Answer, Exception], Answer]
    _done: dict[int, Answer] = field(default_factory=dict)
    _judging: dict[int, tuple[Answer, Future[Answer]]] = field(default_factory=dict)

    def add(self, answers: Mapping[int, Answer]) -> None:
        """Grade these answers, or send them to their judge. This is a `Deliver`."""
        prompts = [self._prompts[place] for place in answers]
        given = [replace(one, prompt_digest=own.digest) for own, one in zip(prompts, answers.values(), strict=True)]
        pairs = dict(zip(answers, scored_by_tasks(list(zip(prompts, given, strict=True))), strict=True))
        for place, (prompt, answer) in pairs.items():
            # Only judges get threads: a user's grader may not be safe in one.
            if getattr(prompt.protocol.scoring, "judge", None):
                self._judging[place] = answer, self._judges.submit(self._grade, prompt, answer)
            else:
                self._settle(place, answer, partial(self._grade, prompt, answer))
        self._collect([place for place, (_, call) in self._judging.items() if call.done()])

    def all(self) -> list[Answer]:
        """Wait for the judges, and return the answers in their prompts' order."""
        self._collect(list(self._judging))
        return [self._done[place] for place in range(len(self._prompts))]

    def _collect(self, places: Sequence[int]) -> None:
        for place in places:
            answer, call = self._judging.pop(place)
            self._settle(place, answer, call.result)

    def _settle(self, place: int, answer: Answer, grade: Callable[[], Answer]) -> None:
        try:
            self._done[place] = grade()
        except (GradingError, EndpointError, UnreachableError) as error:
            self._done[place] = self._missing(answer, error)


class Grading:
    """This class grades the answers of one evaluation, and counts its failures and its calls of a judge."""

    def __init__(self, settings: Settings) -> None:
        self.counts = counts = Counter[str]()
        """Of `judge_calls`, `judge_cached` and `judge_tokens`."""
        self._threads = settings.judge_concurrency
        self._judge = cache(lambda: JudgeClient(settings, counts))
        self._marker = Marker()
        self._given: Counter[str] = Counter()
        self._failed: Counter[str] = Counter()

    def prepare(self, protocols: Iterable[Protocol]) -> None:
        """Refuse a task, a grader or a judge that is not at hand, before a model runs in vain."""
        for protocol in protocols:
            if protocol.task:
                protocol.task.loaded()
            elif isinstance(scoring := protocol.scoring, Generation):
                if scoring.grader:
                    self._marker.function(scoring.grader)
                if scoring.judge:
                    self._judge()

    def grade(self, prompts: Sequence[Prompt], answers: Sequence[Answer]) -> list[Answer]:
        """Return the answers with their scores, NaN where grading failed. Likelihood answers come scored already."""
        with self.of(prompts) as graded:
            graded.add(dict(enumerate(answers)))
            return graded.all()

    @contextmanager
    def of(self, prompts: Sequence[Prompt]) -> Iterator[Graded]:
        """Grade the answers to these prompts as they arrive. Judges' calls that still wait at the exit are dropped."""
        self.prepare(prompt.protocol for prompt in prompts)
        self._given.update(prompt.item.scenario for prompt in prompts)
        judges = ThreadPoolExecutor(self._threads)
        try:
            yield Graded(prompts, judges, self._grade, self._missing)
        finally:
            judges.shutdown(cancel_futures=True)

    def _missing(self, answer: Answer, error: Exception) -> Answer:
        """Return the answer without a score, or raise once the failures are too many to be chance.

        A procedure applies the exact limit at its end.
        """
        scenario, cause = answer.scenario, str(error).rstrip(".")
        kept = cause.partition(": ")[0]  # for MLflow, as a server's own words may quote a private item
        self._failed[scenario] += 1
        failed, allowed = self._failed[scenario], MOST_MISSING * self._given[scenario]
        if failed > allowed + 3 * math.sqrt(allowed):
            fault = UnreachableError if isinstance(error, UnreachableError) else GradingError
            raise fault(f"Grading failed for {failed} answers of {scenario!r}, too many for a score: {kept}.")
        if failed == 1:
            log.warning("Grading failed for %r, so it counts as unanswered: %s.", answer.item_id, cause)
        return replace(answer, score=math.nan, unparsed=False, category=None, failure=kept)

    def _grade(self, prompt: Prompt, answer: Answer) -> Answer:
        scoring = prompt.protocol.scoring
        if prompt.protocol.task and answer.failure:
            raise GradingError(answer.failure)
        if prompt.protocol.task or not isinstance(scoring, Generation):
            return answer
        if answer.failure == WITHHELD:
            raise GradingError(WITHHELD)
        text, stopped = graded_text(scoring, answer.output, answer.prompt)
        grade = None if text is None else self._mark(prompt, scoring, text)
        category = grade if isinstance(grade, str) else None
        return replace(
            answer,
            score=score_of(grade, scoring),
            category=category,
            unparsed=grade is None,
            cut_off=answer.cut_off and not stopped,
            failure=None,
        )

    def _mark(self, prompt: Prompt, scoring: Generation, text: str) -> Mark:
        if scoring.judge and scoring.judge.pairwise:
            return self._judge().win_probability(scoring.judge, prompt, text)
        if scoring.judge:
            return self._judge().category(scoring.judge, prompt, text, scoring.categories)
        return self._marker.mark(scoring, prompt.item, prompt.expected, text)
