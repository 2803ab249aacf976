"""The model in a trainer's memory is scored between two steps, with the prompts, history and records of any other."""

from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from time import perf_counter
from typing import Any

import torch

from tinyops.answering.live import LiveModel
from tinyops.engines.ranks import Ranks
from tinyops.errors import BankError, GradingError, InputError, TinyopsError
from tinyops.progress import log, say, task
from tinyops.tracking.run_log import IN_TRAINING
from tinyops.workflows.evaluate.publish import estimate_metrics
from tinyops.workflows.evaluate.score import Scoring
from tinyops.workflows.evaluate.summarise import Evaluation
from tinyops.workflows.evaluate.transcript import Place
from tinyops.workflows.saves import describe_save
from tinyops.workflows.training.random_state import undisturbed

_MISTAKES = (InputError, BankError, GradingError)
"""At the first step these show a mistake in the options, which would spoil every later step too."""


class LiveScoring:
    """Every rank makes one, and calls `score` at the same steps. Only rank 0 has the `scoring` and the run.

    It never waits for MLflow. A result goes to the outbox on disk, and `tell` has the companion deliver it.
    """

    def __init__(
        self, model: LiveModel, ranks: Ranks, scoring: Scoring | None, run_id: str, tell: Callable[..., None]
    ) -> None:
        self._model, self._ranks, self._scoring, self._run_id, self._tell = model, ranks, scoring, run_id, tell
        self._began, self._spent = perf_counter(), 0.0
        self._evaluation: Evaluation | None = None

    def score(self, step: int, is_first: bool = False) -> dict[str, float]:
        """Return the step's metrics on every rank, or none if it has failed. Only the first step may raise."""
        start, is_open = perf_counter(), False
        try:
            # A loop may call from within its own autocast, which `tinyops eval` does not have.
            with undisturbed(), torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
                try:
                    self._model.open(step)
                    is_open = True
                    metrics = self._ranks.together(lambda: self._model.lead(lambda: self._evaluate(step)))[0]
                finally:
                    self._model.close()
        except TinyopsError as error:
            if is_first and (isinstance(error, _MISTAKES) or not is_open):
                raise
            metrics = None
            if self._scoring:
                log.warning("tinyops could not score step %d: %s Training goes on.", step, error)
                self._tell("failed", step=step, cause=str(error))
        self._spent += (seconds := perf_counter() - start)
        if metrics and self._evaluation:
            headline = replace(self._evaluation, seconds={"total": seconds}).headline
            say(f"tinyops: {headline}" + ("" if is_first else f"; {self.share_of_time} so far"))
        return metrics or {}

    def note_save(self, checkpoint: Path, step: int) -> None:
        """Have the run remember where a step that has just been scored was saved, for comparisons and refits."""
        if (last := self._evaluation) and last.step == step:
            self._tell("saved", save=asdict(describe_save(checkpoint, step, last.origin.fingerprint)))

    @property
    def share_of_time(self) -> str:
        """The part of the time since the start that training has waited for scores, in words."""
        return f"{self._spent / (perf_counter() - self._began):.1%} of the wall time"

    def _evaluate(self, step: int) -> dict[str, float]:
        scoring, model = self._scoring, self._model
        assert scoring
        with task(f"tinyops: step {step}", scoring.most_answers) as advance:
            transcript = scoring.collect_answers(model, Place(self._run_id, step, IN_TRAINING), advance)
        self._evaluation = evaluation = scoring.record(replace(transcript, seconds=model.seconds))
        falls: list[dict[str, Any]] = list(map(asdict, evaluation.falls))
        self._tell("scored", falls=falls)
        return estimate_metrics(evaluation, evaluation.diagnostics)
