"""This module has a model scored from inside its training script. Once training has begun, nothing here raises."""

import math
import operator
import os
import re
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, SupportsFloat

from tinyops.errors import InputError
from tinyops.integrations.devices import Devices, resolve_devices
from tinyops.integrations.harmless import harmless
from tinyops.settings import DEFAULT_STORE, Settings, absolute_store, load_settings
from tinyops.tasks.choice import Metrics, TaskChoice, Tasks

if TYPE_CHECKING:
    from tinyops.integrations.places import BesideTrainer, InTrainer
    from tinyops.protocols.catalog import ProtocolRefs
    from tinyops.readers.tables import Source
    from tinyops.workflows.banks.resolve import BankLike

MOST_WAIT_SECONDS, MOST_WAIT_SECONDS_WITH_RANKS = 600, 240
"""Other ranks wait for rank 0 meanwhile, and NCCL ends them after 600 s."""


class Scorer:
    """A scorer scores the model of a training loop: on the trainer's own devices, or in another process.

    To score in the trainer, give it the `model`, and make it and call it on every rank alike. Otherwise a watcher
    scores the saved checkpoints, and ranks other than 0 do nothing. A mistake in the arguments raises at once.

    Args:
        folder: The folder that the loop saves checkpoints to.
        bank: A bank or its reference. With None, give `task`, or `items` and `protocol`.
        run_id: The MLflow run that gets the scores. By default it is the active run, or else a new one.
        devices: "trainer", spare GPUs such as [7], or "cpu". None are needed with a `model`, with a cluster
            (`ray_address`), or on a machine without GPUs.
        model: The model in training, in any wrappers. In the trainer, it is scored at once, as step `start`.
        tokenizer: The model's tokenizer, or its name. By default it is that of the model that training began from.
        start: The step at which training begins or resumes.
        every: In the trainer, the number of steps from one score of `after_step` to the next.
        trainer_gpus: The trainer's GPUs, by position among the visible ones. By default they are those of a
            launcher's ranks, or else all.
        items: As in `tinyops.evaluate`, and so are `protocol`, `fewshot`, `shots`, `chat`, `anchors`, `task`,
            `metric`, `exact_prompts` and `confirm_run_unsafe_code`.
        **settings: Any field of `tinyops.settings.Settings`, or `config`, a YAML file of them.

    Example:
        with tinyops.Scorer("out", "arc_challenge", model=model, tokenizer=tokenizer, every=100) as scorer:
            for step in range(1, steps + 1):
                ...
                scorer.after_step(step, loss=loss)
    """

    def __init__(
        self,
        folder: str | Path,
        bank: BankLike | None = None,
        run_id: str | None = None,
        *,
        devices: Devices = None,
        model: Any = None,
        tokenizer: Any = None,
        start: int = 0,
        every: int | None = None,
        trainer_gpus: Sequence[int] | None = None,
        items: Source | None = None,
        protocol: ProtocolRefs = None,
        fewshot: Source | None = None,
        shots: int | None = None,
        chat: bool = False,
        anchors: int | None = None,
        task: Tasks = None,
        metric: Metrics = None,
        exact_prompts: bool = False,
        confirm_run_unsafe_code: bool = False,
        **settings: Any,
    ) -> None:
        from tinyops.workflows.training.random_state import undisturbed

        if isinstance(tokenizer, str | Path):
            settings, tokenizer = settings | {"tokenizer": str(tokenizer)}, None
        chosen, tasks = load_settings(**settings), TaskChoice.of(task, metric, exact_prompts, confirm_run_unsafe_code)
        devices = resolve_devices(devices, chosen, prefers_trainer=model is not None and devices is None)
        _check(devices, model, every, chosen)
        if bank is None and items is None and not tasks:
            raise InputError("There is nothing to ask. Give a bank, a task, or items with a protocol.")
        self.in_trainer, self.series, self._every = devices == "trainer", chosen.series, every
        self._scores: dict[int, dict[str, float]] = {}
        self._place: InTrainer | BesideTrainer | None = None
        with undisturbed():  # even an import may draw a random number
            from tinyops.integrations.places import BesideTrainer, InTrainer, Training
            from tinyops.workflows.banks.prepare import BankOptions

            choice = BankOptions(bank, items, protocol, fewshot, shots, chat, anchors, task=tasks)
            run_id, chosen = run_id or _active_run(), _with_active_store(chosen)
            training = Training(Path(folder).absolute(), choice, run_id, chosen, model, tokenizer, start)
            if self.in_trainer:
                self._place = InTrainer(training)
            elif not _rank():
                self._place = BesideTrainer(training, devices, trainer_gpus)
        self._is_open, self._logs_loss = True, not run_id

    @property
    def active(self) -> bool:
        """Say whether this rank takes part in the scoring, and the scorer is not closed."""
        return self._is_open and self._place is not None

    def score(
        self, checkpoint: str | Path | None = None, step: int | None = None, *, move: bool = False
    ) -> dict[str, float]:
        """Score the model in the trainer, or hand its saved checkpoint to the watcher and return at once.

        That may then be deleted or overwritten, if the disk has room. A folder with the step in its name is kept by
        hard links. Any other, such as `latest`, is copied first.

        Args:
            checkpoint: The folder that the model has been saved to. In the trainer it is optional, and lets
                `tinyops compare` and refits find the step.
            step: The training step at which the scores are logged.
            move: Whether the watcher may take the folder away, which needs neither links nor a copy.

        Returns:
            In the trainer, the step's metrics by their names in MLflow, on every rank. There are none after a failure.

        Example:
            scorer.score("out/step-500", 500)
        """
        if self._place and self._is_open:
            with harmless(f"score {checkpoint or f'step {step}'}"):
                if step is None:
                    raise InputError("it has no step. Call `scorer.score(step=...)`")
                return self._named(self._place.score(checkpoint, int(step), move))
        return {}

    def after_step(self, step: int, **losses: SupportsFloat) -> dict[str, float]:
        """Log any `losses` as `log` does, and `score` the model if `every` calls for it at this step.

        Example:
            scorer.after_step(step, loss=loss)
        """
        self.log(step, losses)
        return self.score(step=step) if self._every and step % self._every == 0 else {}

    def log(self, step: int, metrics: Mapping[str, Any]) -> None:
        """Log the trainer's own numbers, if tinyops has made the run. To any other run the trainer logs by itself.

        Example:
            scorer.log(500, {"train/loss": 1.9})
        """
        if self._place and self._is_open and self._logs_loss:
            with harmless("log the loss"):
                numbers = {name: _number(value) for name, value in metrics.items()}
                named = {re.sub(r"[^\w./ -]", "_", name): x for name, x in numbers.items() if math.isfinite(x)}
                if named:
                    self._place.tell("log", step=int(step), time=time.time_ns() // 10**6, metrics=named)

    def new_scores(self) -> list[tuple[int, dict[str, float]]]:
        """Return the step and metrics of each score that has come since the last call, for the trainer's own log.

        Example:
            for step, metrics in scorer.new_scores():
                writer.add_scalar("arc", metrics["tinyops/mean/gp_irt"], step)
        """
        new = {step: self._named(metrics) for step, metrics in self._place.new_scores()} if self._place else {}
        self._scores |= new
        return sorted(new.items())

    def scores_from(self, step: int) -> list[tuple[int, dict[str, float]]]:
        """Return all that `new_scores` has given of this step and later ones.

        A watcher that is behind scores the newest step first, and TensorBoard drops a chart's later points when an
        earlier one comes. So it needs those again.
        """
        return sorted(score for score in self._scores.items() if score[0] >= step)

    def check_metric(self, name: str, option: str) -> str:
        """Return the name of a metric that a trainer's `option` decides by. If it cannot get it, close and raise."""
        known = self._named(getattr(self._place, "metrics_at_start", {}))
        if self.in_trainer and (name in known or not known):
            return name
        self.close(wait=False)
        if not self.in_trainer:
            raise InputError(f'{option} is {name!r}, but a watcher\'s scores come too late. Give devices="trainer".')
        scores = ", ".join(one for one in known if one.endswith("/gp_irt"))
        raise InputError(f"{option} is {name!r}, which not every step has. Use one such as {scores}.")

    def close(self, wait: bool = True) -> None:
        """Say that no more steps come. The companion process ends once MLflow has the last score.

        Args:
            wait: Whether to wait for that, for up to ten minutes, or four if other ranks wait too. It finishes
                either way.

        Example:
            scorer.close(wait=False)
        """
        if self._place and self._is_open:
            self._is_open = False
            with harmless("finish"):
                self._place.close((MOST_WAIT_SECONDS_WITH_RANKS if _has_other_ranks() else MOST_WAIT_SECONDS) * wait)

    def __enter__(self) -> Scorer:
        return self

    def __exit__(self, fault: object, *_: object) -> None:
        self.close(wait=fault is None)

    def _named(self, metrics: Mapping[str, float]) -> dict[str, float]:
        return {f"{self.series}/{name}": value for name, value in metrics.items()}


def callback_devices(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return a callback's `devices`. It always has the model, which so is no sign of where the user wants it scored."""
    given = {name: options.get(name) for name in ("config", "ray_address")}
    devices = resolve_devices(
        options.get("devices"), load_settings(**given), prefers_trainer=bool(options.get("every"))
    )
    return {"devices": devices or ()}


def _check(devices: Devices, model: Any, every: int | None, settings: Settings) -> None:
    if every is not None and (not hasattr(every, "__index__") or operator.index(every) < 1):
        raise InputError(f"every is {every!r}. Give a whole number of steps, from 1.")
    if devices == "trainer" and model is None:
        raise InputError(
            "To score on the trainer's devices, give the Scorer the `model`. Or have saved checkpoints scored, with "
            'ray_address, spare GPUs such as devices=[7], or devices="cpu".'
        )
    if devices != "trainer" and every:
        raise InputError('A step that is not saved can be scored only in the trainer. Give devices="trainer".')
    if devices != "trainer" and settings.submits_jobs:
        raise InputError("A callback joins the cluster itself, so give ray_address as HOST:6379.")


def _number(value: Any) -> float:
    """Return a number or a tensor of one as a float, and anything else as NaN."""
    try:
        return math.nan if isinstance(value, str) else float(value.item() if hasattr(value, "item") else value)
    except TypeError, ValueError, RuntimeError:
        return math.nan


def _rank() -> int:
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_initialized():  # Slurm sets neither variable
        return distributed.get_rank()
    return int(os.getenv("RANK") or os.getenv("LOCAL_RANK") or 0)


def _has_other_ranks() -> bool:
    distributed = sys.modules.get("torch.distributed")
    return int(os.getenv("WORLD_SIZE") or 1) > 1 or bool(distributed and distributed.is_initialized())


def _active_run() -> str | None:
    mlflow = sys.modules.get("mlflow")
    run = mlflow and mlflow.active_run()
    return run.info.run_id if run else os.getenv("MLFLOW_RUN_ID")


def _with_active_store(settings: Settings) -> Settings:
    """Return the settings with the store that the script uses, by a name that holds in any folder."""
    mlflow, uri = sys.modules.get("mlflow"), settings.tracking_uri
    if not uri and mlflow and (mlflow.is_tracking_uri_set() or mlflow.active_run()):
        uri = mlflow.get_tracking_uri()
    return settings.model_copy(update={"tracking_uri": absolute_store(uri or f"sqlite:///{DEFAULT_STORE}")})
