"""This module holds the callback for Lightning."""

import shutil
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback
from lightning.pytorch.loggers import MLFlowLogger
from transformers import GenerationMixin

from tinyops.errors import InputError
from tinyops.integrations.scorer import Scorer, harmless


class TinyopsCallback(Callback):
    """This callback scores the language model inside a Lightning module whenever Lightning saves.

    Only the module's own class can read a `.ckpt` file, so the model is written out once more for the engine. Scores
    go to the run of the trainer's `MLFlowLogger`, if it has one.

    Args:
        bank: The name of a built-in or registered bank, or a bank's folder.
        wait: Whether to wait for the last scores when training ends.
        **options: The options of `tinyops.Scorer`, such as `task`, `devices`, `run_id` and any setting.

    Example:
        trainer = lightning.Trainer(callbacks=[TinyopsCallback("arc_challenge", devices=[7])])
    """

    def __init__(self, bank: str | Path | None = None, *, wait: bool = True, **options: Any) -> None:
        self._bank, self._wait, self._options = bank, wait, options
        self._scorer: Scorer | None = None
        self._last_step: int | None = None

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        if trainer.is_global_zero:
            with harmless("start, so no checkpoint will be scored"):
                found: dict[str, Any] = {"base_model": _language_model(pl_module)[1].name_or_path}
                for logger in trainer.loggers:
                    if isinstance(logger, MLFlowLogger):
                        found |= {"run_id": logger.run_id, "tracking_uri": logger.experiment.tracking_uri}
                self._folder = Path(trainer.default_root_dir)
                self._scorer = Scorer(self._folder, self._bank, **found | self._options)

    def on_save_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        # Lightning saves a step once for each of its best and last checkpoints.
        if not (self._scorer and self._scorer.active) or trainer.global_step == self._last_step:
            return
        self._last_step = step = trainer.global_step
        with harmless(f"write out step {step}"):
            name, model = _language_model(pl_module)
            # From the checkpoint, which the strategy has gathered from all ranks.
            prefix, state = f"{name}.", checkpoint["state_dict"]
            own = {key.removeprefix(prefix): tensor for key, tensor in state.items() if key.startswith(prefix)}
            model.save_pretrained(export := self._folder / f"_tinyops_step-{step}", state_dict=own)
            self._scorer.score(export, step, move=True)
            shutil.rmtree(export, ignore_errors=True)  # still there if there was no room to hold it

    def teardown(self, trainer: Any, pl_module: Any, stage: str) -> None:
        if self._scorer:
            self._scorer.close(self._wait)


def _language_model(module: Any) -> tuple[str, Any]:
    for name, part in module.named_modules():
        if name and (isinstance(part, GenerationMixin) or hasattr(part, "peft_config")):
            return name, part
    raise InputError(f"{type(module).__name__} holds no transformers language model")
