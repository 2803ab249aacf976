"""This module holds the callback for the Hugging Face Trainer, and so for TRL."""

import copy
import inspect
import math
import operator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from transformers import EarlyStoppingCallback, PrinterCallback, ProgressCallback, Trainer, TrainerCallback
from transformers.integrations import MLflowCallback, TensorBoardCallback

from tinyops.errors import InputError
from tinyops.integrations.harmless import harmless
from tinyops.integrations.scorer import Scorer, callback_devices

if TYPE_CHECKING:
    from tinyops.workflows.banks.resolve import BankLike

_EVALUATION = "eval_"
"""The Trainer's mark on a metric that is not of the training batches."""
_ALREADY_TOLD = (MLflowCallback, PrinterCallback, ProgressCallback)


class TinyopsCallback(TrainerCallback):
    """This callback scores the model whenever the Trainer saves, and logs to MLflow and to all that it reports to.

    Args:
        bank: A bank or its reference. With None, give `task`, or `items` and `protocol`.
        wait: Whether to wait for the last scores when training ends.
        **options: The options of `tinyops.Scorer`, such as `devices`, `every`, `task`, `run_id` and any setting.

    Example:
        trainer = Trainer(model, args, callbacks=[TinyopsCallback("arc_challenge")])
    """

    def __init__(self, bank: BankLike | None = None, *, wait: bool = True, **options: Any) -> None:
        self._bank, self._wait, self._options = bank, wait, options
        self._scorer: Scorer | None = None
        self._deciding: str | None = None
        """The name of `metric_for_best_model`, if it is one of tinyops'."""

    def on_train_begin(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        if self._scorer:  # the Trainer starts again after an error, as when it searches for a batch size
            self._scorer.close(wait=False)
        self._trainer = trainer = _calling_trainer()
        # Without a tokenizer of its own, the Trainer saves that of its collator.
        processor = parts.get("processing_class") or getattr(trainer.data_collator, "tokenizer", None)
        found = {"model": trainer.model, "tokenizer": getattr(processor, "tokenizer", processor)}
        found |= {"start": state.global_step, "trainer_gpus": range(args.n_gpu)}
        scorer = Scorer(args.output_dir, self._bank, **found | self._options | callback_devices(self._options))
        self._deciding = _deciding_metric(args, scorer)
        if self._deciding:  # early stopping must see the metrics after this callback has added to them
            handler = trainer.callback_handler
            handler.callbacks = sorted(handler.callbacks, key=lambda one: isinstance(one, EarlyStoppingCallback))
        self._scorer = scorer
        self._report()

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._scorer:
            self._scorer.after_step(state.global_step)
        self.on_epoch_end(args, state, control)

    def on_epoch_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        # Before the save, so that its trainer_state.json has the scores.
        is_due = control.should_save or (self._deciding and control.should_evaluate)
        if self._scorer and self._scorer.in_trainer and is_due:
            metrics = self._scorer.score(step=state.global_step)
            if self._deciding and args.eval_strategy == "no":
                _note_best(args, state, metrics.get(self._deciding, math.nan))
        self._report()

    def on_evaluate(self, args: Any, state: Any, control: Any, metrics: Any = None, **_: Any) -> None:
        if self._scorer and self._deciding:
            # The Trainer raises if the metric is missing, and never takes NaN for the best.
            scores = self._scorer.score(step=state.global_step)
            metrics[_EVALUATION + self._deciding] = scores.get(self._deciding, math.nan)

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._scorer:
            self._scorer.score(Path(args.output_dir, f"checkpoint-{state.global_step}"), state.global_step)
            self._report()

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **_: Any) -> None:
        if self._scorer:
            self._scorer.log(state.global_step, logs or {})

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._scorer:
            self._scorer.close(self._wait)
            if self._report():  # they came after the last checkpoint's state was written
                with harmless("save the trainer's state"):
                    self._trainer.save_state()
            self._scorer = None

    def _report(self) -> bool:
        """Give new scores to the Trainer's log and its trackers, each at its own step. Say whether there were any.

        `Trainer.log` would put them at the current step, cancel that step's own entry, and empty TRL's averages.
        """
        if not (self._scorer and (scores := self._scorer.new_scores())):
            return False
        trainer, key = self._trainer, f"{_EVALUATION}{self._scorer.series}/mean/gp_irt"
        told = {entry["step"] for entry in trainer.state.log_history if key in entry}  # as a resumed run's first step
        if not (scores := [score for score in scores if score[0] not in told]):
            return False
        trainer.state.log_history += [_as_logs(metrics) | {"step": step} for step, metrics in scores]
        handler, then = copy.copy(trainer.callback_handler), copy.copy(trainer.state)
        for callback in trainer.callback_handler.callbacks:
            if not isinstance(callback, (*_ALREADY_TOLD, TinyopsCallback)):
                due = self._scorer.scores_from(scores[0][0]) if isinstance(callback, TensorBoardCallback) else scores
                with harmless(f"report to {type(callback).__name__}"):
                    for step, metrics in due:
                        handler.callbacks, then.global_step = [callback], step
                        handler.on_log(trainer.args, then, copy.copy(trainer.control), _as_logs(metrics))
        return True


def _as_logs(metrics: dict[str, float]) -> dict[str, float]:
    return {_EVALUATION + name: value for name, value in metrics.items()}


def _calling_trainer() -> Any:
    """Return the Trainer whose call this is. It does not pass itself to callbacks, nor its other callbacks."""
    frame = inspect.currentframe()
    while frame and not isinstance(frame.f_locals.get("self"), Trainer):
        frame = frame.f_back
    if not frame:
        raise InputError("TinyopsCallback works within a transformers Trainer. In any other loop, use tinyops.Scorer.")
    return frame.f_locals["self"]


def _deciding_metric(args: Any, scorer: Scorer) -> str | None:
    name = (args.metric_for_best_model or "").removeprefix(_EVALUATION)
    return scorer.check_metric(name, "metric_for_best_model") if name.startswith(f"{scorer.series}/") else None


def _note_best(args: Any, state: Any, value: float) -> None:
    """Keep track of the best checkpoint, which the Trainer does only when it has a data set to evaluate."""
    is_better = operator.gt if args.greater_is_better else operator.lt
    if not math.isnan(value) and (state.best_metric is None or is_better(value, state.best_metric)):
        state.best_metric, state.best_global_step = value, state.global_step
