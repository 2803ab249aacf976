"""This module holds the callback for Lightning."""

import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
import torch.distributed.checkpoint as dcp
from lightning.pytorch import Callback
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.loggers import MLFlowLogger, TensorBoardLogger
from torch.distributed._shard.sharded_tensor import ShardedTensor
from torch.distributed.tensor import DTensor

from tinyops.engines.twin import language_model
from tinyops.errors import CheckpointError, InputError
from tinyops.integrations.harmless import harmless
from tinyops.integrations.scorer import Scorer, callback_devices

if TYPE_CHECKING:
    from tinyops.workflows.banks.resolve import BankLike

_WORST = torch.finfo(torch.float32).max
"""Lightning ends a run whose monitored metric is missing, NaN or infinite."""


class TinyopsCallback(Callback):
    """This callback scores the language model inside a Lightning module whenever Lightning saves.

    Scores go to the run of the trainer's `MLFlowLogger`, if it has one, and to its other loggers. For a watcher, the
    model is written out once more, since only the module's own class can read a `.ckpt` file.

    Args:
        bank: A bank or its reference. With None, give `task`, or `items` and `protocol`.
        wait: Whether to wait for the last scores when training ends.
        **options: The options of `tinyops.Scorer`, such as `devices`, `every`, `task`, `run_id` and any setting.

    Example:
        trainer = lightning.Trainer(callbacks=[TinyopsCallback("arc_challenge")])
    """

    def __init__(self, bank: BankLike | None = None, *, wait: bool = True, **options: Any) -> None:
        self._bank, self._wait, self._options = bank, wait, options
        self._scorer: Scorer | None = None
        self._monitored: dict[str, float] = {}
        """Those of tinyops' metrics that another callback decides by, each with the value of a step that has failed."""
        self._exported: int | None = None

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        self._model = language_model(self._options.get("model", pl_module))
        found: dict[str, Any] = {"model": pl_module}
        found["tokenizer"] = getattr(pl_module, "tokenizer", getattr(trainer.datamodule, "tokenizer", None))
        found |= {"start": trainer.global_step, "trainer_gpus": trainer.device_ids}
        for logger in trainer.loggers if trainer.is_global_zero else ():
            if isinstance(logger, MLFlowLogger):
                found |= {"run_id": logger.run_id, "tracking_uri": logger.experiment.tracking_uri}
        self._folder, self._step = Path(trainer.default_root_dir), trainer.global_step
        scorer = Scorer(self._folder, self._bank, **found | self._options | callback_devices(self._options))
        deciders = (one for one in trainer.callbacks if isinstance(one, EarlyStopping | ModelCheckpoint))
        for decider in (one for one in deciders if (one.monitor or "").startswith(f"{scorer.series}/")):
            if getattr(decider, "_train_time_interval", None):
                scorer.close(wait=False)
                raise InputError("A save by the clock cannot monitor a score of tinyops'. Use every_n_train_steps.")
            worst = -_WORST if decider.mode == "max" else _WORST
            self._monitored[scorer.check_metric(decider.monitor, "monitor")] = worst
        self._scorer = scorer
        self._report(trainer)

    def on_train_batch_end(self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        if not self._scorer or trainer.global_step == self._step:  # gradients are still being accumulated
            return
        self._step = step = trainer.global_step
        if outputs and "loss" in outputs and step % max(1, trainer.log_every_n_steps) == 0:
            self._scorer.log(step, {"loss": outputs["loss"] * trainer.accumulate_grad_batches})
        self._scorer.after_step(step)
        if any(step % steps == 0 for steps in _steps_between_saves(trainer)):
            self._score_for_monitors(trainer)
        self._report(trainer)

    def on_validation_start(self, trainer: Any, pl_module: Any) -> None:
        self._score_for_monitors(trainer)

    def on_train_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        self._score_for_monitors(trainer)

    def on_save_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        if self._scorer and self._scorer.in_trainer:
            self._scorer.score(step=trainer.global_step)
            self._report(trainer)
        # Lightning saves a step once for each of its best and last checkpoints.
        elif self._scorer and trainer.global_step != self._exported:
            self._exported = step = trainer.global_step
            export = self._folder / f"_tinyops_step-{step}"
            with harmless(f"write out step {step}"):
                _export(pl_module, self._model, checkpoint["state_dict"], export, trainer.is_global_zero)
                if trainer.is_global_zero:
                    self._scorer.score(export, step, move=True)
                    shutil.rmtree(export, ignore_errors=True)  # still there if there was no room to hold it

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        # Only some ranks may have failed, so a checkpoint that is saved now must not make them wait for the others.
        if self._scorer and self._scorer.in_trainer:
            self._scorer.close(wait=False)

    def teardown(self, trainer: Any, pl_module: Any, stage: str) -> None:
        if self._scorer:
            self._scorer.close(self._wait)
            self._report(trainer)
            self._scorer = None

    def _score_for_monitors(self, trainer: Any) -> None:
        """Score the model wherever Lightning's own callbacks are about to look at a metric of tinyops'."""
        if self._scorer and self._monitored:
            metrics = self._scorer.score(step=trainer.global_step)
            for name, worst in self._monitored.items():
                trainer.callback_metrics[name] = torch.tensor(metrics.get(name, worst))
            self._report(trainer)

    def _report(self, trainer: Any) -> None:
        """Give new scores to the trainer's loggers, each at its own step."""
        if not (self._scorer and (scores := self._scorer.new_scores())):
            return
        for logger in trainer.loggers:
            if not isinstance(logger, MLFlowLogger):
                due = self._scorer.scores_from(scores[0][0]) if isinstance(logger, TensorBoardLogger) else scores
                with harmless(f"report to {type(logger).__name__}"):
                    for step, metrics in due:
                        logger.log_metrics(metrics, step)
                    logger.save()


def _steps_between_saves(trainer: Any) -> list[int]:
    return [steps for saver in trainer.checkpoint_callbacks if (steps := getattr(saver, "_every_n_train_steps", 0))]


def _export(module: Any, model: Any, state: dict[str, Any], folder: Path, is_first_rank: bool) -> None:
    """Write out the language model from a checkpoint's state. If that is sharded, every rank writes its part."""
    # An adapter is saved by the outermost PEFT wrapper around the model.
    holders = (pair for pair in module.named_modules() if pair[1] is model or hasattr(pair[1], "peft_config"))
    name, holder = next((name, part) for name, part in holders if model in part.modules())
    own = {key.removeprefix(f"{name}."): tensor for key, tensor in state.items() if key.startswith(f"{name}.")}
    if any(isinstance(tensor, DTensor | ShardedTensor) for tensor in own.values()):
        try:
            dcp.save({"model": own}, checkpoint_id=folder)
        except dcp.CheckpointException as error:  # it is no `Exception`, and is raised on every rank
            raise CheckpointError(str(next(iter(error.failures.values()))[0])) from None
    elif is_first_rank:
        holder.save_pretrained(folder, state_dict=own)
