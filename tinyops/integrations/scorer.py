"""This module has checkpoints scored from inside a training script, without slowing the script or failing it."""

import contextlib
import os
import secrets
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

from tinyops.checkpoints.holding import Holding, bank_options
from tinyops.checkpoints.saved import describe_saved
from tinyops.errors import InputError, first_line
from tinyops.integrations.process import WatcherProcess
from tinyops.progress import log
from tinyops.settings import Settings, absolute_store, load_settings
from tinyops.tasks.choice import Metrics, TaskChoice, Tasks

Devices = Sequence[int | str] | Literal["cpu"] | None
MOST_WAIT_SECONDS, MOST_WAIT_SECONDS_WITH_RANKS = 600, 240
"""Other ranks wait for rank 0 meanwhile, and NCCL ends them after 600 s."""
# An engine that saw these would try to join the trainer's process group.
_TRAINERS_VARIABLES = ("RANK", "LOCAL_", "WORLD_SIZE", "GROUP_", "ROLE_", "MASTER_", "TORCHELASTIC_", "ACCELERATE_")


@contextlib.contextmanager
def harmless(action: str) -> Iterator[None]:
    """Log any error as a warning that `action` failed, so that training goes on."""
    try:
        yield
    except Exception as error:
        log.warning("tinyops could not %s: %s. Training goes on.", action, first_line(error))


class Scorer:
    """A scorer hands each checkpoint of a training loop to a watcher, which scores it in another process.

    It does nothing on ranks other than 0. If it cannot start, it warns and training goes on.

    Args:
        folder: The folder that the loop saves checkpoints to.
        bank: The name of a built-in or registered bank, or a bank's folder.
        run_id: The MLflow run that gets the scores. By default it is the active run, or else a new one.
        devices: GPUs outside the trainer's CUDA_VISIBLE_DEVICES, or "cpu". None are needed with a cluster
            (`ray_address`), or on a machine without GPUs.
        shots: The number of examples in a prompt, in place of the protocol's own.
        chat: Whether to put prompts in the model's chat template.
        base_model: The model whose tokenizer is used where neither a checkpoint nor the settings give one.
        task: lm-eval tasks, as in `tinyops.evaluate`, with `metric`, `exact_prompts` and `confirm_run_unsafe_code`.
        **settings: Any field of `tinyops.settings.Settings`, or `config`, a YAML file of them.

    Example:
        with tinyops.Scorer("out", "arc_challenge", devices=[7]) as scorer:
            for step in range(1, steps + 1):
                ...
                model.save_pretrained(f"out/step-{step}")
                tokenizer.save_pretrained(f"out/step-{step}")
                scorer.score(f"out/step-{step}", step)
    """

    def __init__(
        self,
        folder: str | Path,
        bank: str | Path | None = None,
        run_id: str | None = None,
        *,
        devices: Devices = None,
        shots: int | None = None,
        chat: bool = False,
        base_model: str | None = None,
        task: Tasks = None,
        metric: Metrics = None,
        exact_prompts: bool = False,
        confirm_run_unsafe_code: bool = False,
        **settings: Any,
    ) -> None:
        self._watcher: WatcherProcess | None = None
        if int(os.getenv("RANK") or os.getenv("LOCAL_RANK") or 0):
            return
        with harmless("start, so no checkpoint will be scored"):
            chosen, folder, run_id = load_settings(**settings), Path(folder).absolute(), run_id or _active_run()
            # So that a resumed run finds what is still held for it.
            owner = f"{chosen.series}-{run_id or secrets.token_hex(8)}"
            environment = {"TINYOPS_TOKENIZER": base_model or ""} | _environment(chosen, devices)
            folder.mkdir(parents=True, exist_ok=True)
            tasks = TaskChoice.of(task, metric, exact_prompts, confirm_run_unsafe_code)
            if bank is None and not tasks:
                raise InputError("it has nothing to ask. Give a bank or a task")
            self._holding = Holding(folder, owner, chosen.held_gb, bank_options(bank, shots, chat, tasks.flags()))
            options = {"bank": bank, "run-id": run_id, "shots": shots, "owner": owner}
            flags = [f"--{name}={value}" for name, value in options.items() if value is not None] + ["--chat"] * chat
            flags += tasks.flags()
            self._watcher = WatcherProcess([sys.executable, "-m", "tinyops", "watch", str(folder), *flags], environment)

    @property
    def active(self) -> bool:
        """Say whether checkpoints are being scored: this is rank 0, the watcher has started, and it is not closed."""
        return self._watcher is not None

    def score(self, checkpoint: str | Path, step: int, *, move: bool = False) -> None:
        """Hand a saved checkpoint to the watcher, and return without waiting for its score.

        It may then be deleted or overwritten, if the disk has room. A folder with the step in its name is kept by hard
        links, at once. Any other, such as `latest`, is copied first.

        Args:
            checkpoint: The folder that the model has been saved to.
            step: The training step at which its scores are logged.
            move: Whether to take the folder away, which needs neither links nor a copy.

        Example:
            scorer.score("out/step-500", 500)
        """
        if self._watcher:
            with harmless(f"hand over {checkpoint}"):
                path = Path(checkpoint).absolute()
                self._holding.hand_over(describe_saved(path, int(step), path.name), move)
                self._watcher.revive()

    def close(self, wait: bool = True) -> None:
        """Tell the watcher that no more checkpoints come. It ends after the last score.

        Args:
            wait: Whether to wait for that, for up to ten minutes, or four if other ranks wait too. The watcher
                finishes either way.

        Example:
            scorer.close(wait=False)
        """
        watcher, self._watcher = self._watcher, None
        seconds = MOST_WAIT_SECONDS_WITH_RANKS if _has_other_ranks() else MOST_WAIT_SECONDS
        if watcher and watcher.finish(seconds if wait else 0) and (held := self._holding.held()):
            log.warning(
                "tinyops could not score %d checkpoints, which stay in %s. "
                "`tinyops watch --once` on the folder scores them.",
                len(held),
                self._holding.folder,
            )

    def __enter__(self) -> Scorer:
        return self

    def __exit__(self, fault: object, *_: object) -> None:
        self.close(wait=fault is None)


def _has_other_ranks() -> bool:
    distributed = sys.modules.get("torch.distributed")
    return int(os.getenv("WORLD_SIZE") or 1) > 1 or bool(distributed and distributed.is_initialized())


def _active_run() -> str | None:
    mlflow = sys.modules.get("mlflow")
    run = mlflow and mlflow.active_run()
    return run.info.run_id if run else os.getenv("MLFLOW_RUN_ID")


def _environment(settings: Settings, devices: Devices) -> dict[str, str]:
    """Return the watcher's environment. It carries the settings, since a command line shows secrets to every user."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith(_TRAINERS_VARIABLES)}
    if "LOCAL_RANK" in os.environ:  # a launcher has given each rank its share of the cores, by default one
        environment.pop("OMP_NUM_THREADS", None)
    environment = {"TINYOPS_LOG_LEVEL": "WARNING"} | environment | settings.as_variables() | {"TTY_COMPATIBLE": "0"}
    if not settings.tracking_uri and (mlflow := sys.modules.get("mlflow")):
        environment["TINYOPS_TRACKING_URI"] = absolute_store(mlflow.get_tracking_uri())
    if settings.submits_jobs:
        raise InputError("a callback joins the cluster itself, so give ray_address as HOST:6379")
    return environment | {"CUDA_VISIBLE_DEVICES": _spare_devices(settings, devices)}


def _spare_devices(settings: Settings, devices: Devices) -> str:
    if devices == "cpu" or settings.ray_address not in (None, "local"):
        return ""
    import torch

    visible = os.getenv("CUDA_VISIBLE_DEVICES")
    trainers = set(visible.replace(" ", "").split(",")) - {"", "-1"} if visible is not None else None
    has_gpus = torch.cuda.is_available() if trainers is None else bool(trainers)
    if not devices and has_gpus:
        raise InputError(
            'it has no GPU of its own. Give ray_address, or spare GPUs such as devices=[7], or devices="cpu"'
        )
    spare = [str(device) for device in devices or ()]
    if has_gpus and (trainers is None or trainers.intersection(spare)):
        raise InputError("the trainer can use the GPUs in `devices`. Leave them out of its CUDA_VISIBLE_DEVICES")
    return ",".join(spare)
