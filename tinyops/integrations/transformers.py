"""This module holds the callback for the Hugging Face Trainer, and so for TRL."""

from pathlib import Path
from typing import Any

from transformers import TrainerCallback

from tinyops.integrations.scorer import Scorer


class TinyopsCallback(TrainerCallback):
    """This callback scores every checkpoint that the Trainer saves, and logs to the active MLflow run.

    Args:
        bank: The name of a built-in or registered bank, or a bank's folder.
        wait: Whether to wait for the last scores when training ends.
        **options: The options of `tinyops.Scorer`, such as `task`, `devices`, `run_id` and any setting.

    Example:
        trainer = Trainer(model, args, callbacks=[TinyopsCallback("arc_challenge", devices=[7])])
    """

    def __init__(self, bank: str | Path | None = None, *, wait: bool = True, **options: Any) -> None:
        self._bank, self._wait, self._options = bank, wait, options
        self._scorer: Scorer | None = None

    def on_train_begin(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        if state.is_world_process_zero:
            found: dict[str, Any] = {"base_model": getattr(parts.get("model"), "name_or_path", None)}
            self._scorer = Scorer(args.output_dir, self._bank, **found | self._options)

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._scorer:
            self._scorer.score(Path(args.output_dir, f"checkpoint-{state.global_step}"), state.global_step)

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._scorer:
            self._scorer.close(self._wait)
