"""Grading what a model wrote. It runs beside the caller, where graders and keys are, and needs no model."""

import math
import traceback
from collections import Counter
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache
from numbers import Real
from pathlib import PurePath

import numpy as np

from tinyops.answering.judge import JudgeClient
from tinyops.engines.engine import before_stop
from tinyops.errors import EndpointError, GradingError, UnreachableError
from tinyops.procedures.measure import MOST_MISSING
from tinyops.progress import log
from tinyops.protocols.equivalence import Equivalence
from tinyops.protocols.extractors import token_f1
from tinyops.protocols.generation import Generation
from tinyops.protocols.graders import Grader
from tinyops.protocols.prompts import Prompt
from tinyops.protocols.protocol import Protocol
from tinyops.protocols.thinking import without_thinking
from tinyops.records import Answer
from tinyops.settings import Settings


class Grading:
    """Serves one evaluation."""

    def __init__(self, settings: Settings) -> None:
        counts: Counter[str] = Counter()
        self.counts = counts
        """Of `judge_calls`, `judge_cached` and `judge_tokens`."""
        self._threads = settings.judge_concurrency
        self._judge = cache(lambda: JudgeClient(settings, counts))
        self._function = cache(Grader.function)
        self._equivalent = Equivalence()
        self._given: Counter[str] = Counter()
        self._failed: Counter[str] = Counter()

    def prepare(self, protocols: Iterable[Protocol]) -> None:
        """Refuse a grader or a judge that is not at hand, before a model runs in vain."""
        for scoring in (protocol.scoring for protocol in protocols if isinstance(protocol.scoring, Generation)):
            if scoring.grader:
                self._function(scoring.grader)
            if scoring.judge:
                self._judge()

    def grade(self, prompts: Sequence[Prompt], answers: Sequence[Answer]) -> list[Answer]:
        """The answers with their scores, NaN where grading failed. Those of likelihood protocols come scored."""
        self.prepare(prompt.protocol for prompt in prompts)
        self._given.update(answer.scenario for answer in answers)
        pairs = [(one, replace(answer, prompt_digest=one.digest)) for one, answer in zip(prompts, answers, strict=True)]
        graded = []
        pool = ThreadPoolExecutor(self._threads)
        try:
            # Only judges get threads: a user's grader may not be safe in one.
            judged = [getattr(prompt.protocol.scoring, "judge", None) for prompt in prompts]
            calls = [judge and pool.submit(self._grade, *pair) for judge, pair in zip(judged, pairs, strict=True)]
            for call, (prompt, answer) in zip(calls, pairs, strict=True):
                try:
                    graded.append(call.result() if call else self._grade(prompt, answer))
                except (GradingError, EndpointError, UnreachableError) as error:
                    graded.append(self._missing(answer, error))
        finally:
            pool.shutdown(cancel_futures=True)
        return graded

    def _missing(self, answer: Answer, error: Exception) -> Answer:
        """Stop once the failures are too many to be chance. A procedure applies the exact limit at its end."""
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
        if not isinstance(scoring, Generation):
            return answer
        outside = without_thinking(answer.output, scoring.thinking, answer.prompt)
        # An engine is given no stop strings for a model that thinks, so they apply here.
        reply = before_stop(outside, scoring.stop)
        text = scoring.narrow(reply)
        grade = None if text is None else self._grade_text(prompt, scoring, text)
        category = grade if isinstance(grade, str) else None
        return replace(
            answer,
            score=scoring.categories[grade] if isinstance(grade, str) else float(grade or 0),
            category=category,
            unparsed=grade is None,
            cut_off=answer.cut_off and reply == outside,
            failure=None,
        )

    def _grade_text(self, prompt: Prompt, scoring: Generation, text: str) -> float | str | None:
        """A score, a category, or None where the text holds no answer."""
        if scoring.grader:
            return self._by_grader(prompt, scoring, scoring.grader, text)
        if scoring.judge and scoring.judge.pairwise:
            return self._judge().win_probability(scoring.judge, prompt, text)
        if scoring.judge:
            return self._judge().category(scoring.judge, prompt, text, scoring.categories)
        if scoring.compare == "math":
            return self._equivalent(text, prompt.expected)
        if (given := scoring.read(text, prompt.item.fields)) is None:
            return None
        targets = [scoring.read_target(target) for target in prompt.expected]
        return max(token_f1(given, target) for target in targets) if scoring.compare == "f1" else given in targets

    def _by_grader(self, prompt: Prompt, scoring: Generation, grader: Grader, text: str) -> float | str:
        try:
            grade = self._function(grader)(prompt.item, text)
        except (Exception, SystemExit) as error:  # its message may quote a private item
            place = traceback.extract_tb(error.__traceback__)[-1]
            where = f"line {place.lineno} of {PurePath(place.filename).name}"
            raise GradingError(f"the grader {grader.name!r} raised {type(error).__name__} in {where}") from error
        if isinstance(grade, str) and grade in scoring.categories:
            return grade
        if isinstance(grade, Real | np.bool_) and 0 <= float(grade) <= 1:
            return float(grade)
        raise GradingError(f"the grader {grader.name!r} returned neither a score from 0 to 1 nor a listed category")
