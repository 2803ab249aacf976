"""A training run's model is scored in one of two places: in the trainer, or beside it by a watcher."""

import contextlib
import os
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from transformers import AutoTokenizer, GenerationConfig

from tinyops.answering.live import LiveModel, encoder_for
from tinyops.checkpoints.files import DESCRIPTION
from tinyops.checkpoints.holding import Holding
from tinyops.checkpoints.saved import describe_saved
from tinyops.engines.ranks import Ranks
from tinyops.engines.twin import adapter_configs, is_sharded, language_model
from tinyops.errors import InputError, UnreachableError
from tinyops.integrations.devices import Devices, spare_gpus
from tinyops.integrations.harmless import harmless
from tinyops.integrations.process import Companion
from tinyops.progress import log, say
from tinyops.settings import Settings
from tinyops.workflows.banks.prepare import BankOptions, PreparedBank
from tinyops.workflows.evaluate.score import Scoring
from tinyops.workflows.services import Services
from tinyops.workflows.training.live import LiveScoring
from tinyops.workflows.training.plan import Plan, Watching, checked, graders_of, open_training, owner_for

Scores = list[tuple[int, dict[str, float]]]
# An engine that saw these would try to join the trainer's process group.
_TRAINERS_VARIABLES = ("RANK", "LOCAL_", "WORLD_SIZE", "GROUP_", "ROLE_", "MASTER_", "TORCHELASTIC_", "ACCELERATE_")


@dataclass(frozen=True)
class Training:
    """This is what a training script has told its scorer."""

    folder: Path
    choice: BankOptions
    run_id: str | None
    settings: Settings
    model: Any
    tokenizer: Any
    start: int

    def open(self, services: Services) -> tuple[PreparedBank, str]:
        """Return the checked bank and the run."""
        return open_training(services, self.choice, self.folder, self.run_id, is_resumed=self.start > 0)

    @property
    def origin(self) -> str:
        """The name of the model that training began from, if it is known."""
        return self.settings.base_model or ("" if self.model is None else language_model(self.model).name_or_path)


class InTrainer:
    """Every rank makes this and calls it alike. It scores the starting model at once."""

    def __init__(self, training: Training) -> None:
        self._companion: Companion | None = None
        self._scoring: Scoring | None = None
        self._services, self._run_id = Services(training.settings), ""
        self._new: Scores = []
        self._last: tuple[int, dict[str, float]]
        ranks, models = Ranks(), []
        name, settings = str(training.folder), training.settings
        ranks.together(lambda: models.append(LiveModel(training.model, _tokenizer(training), name, settings, ranks)))
        ranks.together(lambda: None if ranks.rank else self._start(training))
        self._live = LiveScoring(models[0], ranks, self._scoring, self._run_id, self.tell)
        try:
            self.metrics_at_start = self._live.score(training.start, is_first=True)
        except BaseException:
            if self._companion:
                self._companion.finish(0)
            raise
        self._keep(training.start, self.metrics_at_start)

    def score(self, checkpoint: str | Path | None, step: int, move: bool) -> dict[str, float]:
        """Return the metrics of the model as it is now. A step is scored once, however often a trainer saves it."""
        if step != self._last[0]:
            self._last = step, {}  # so that this rank does not try again alone
            self._keep(step, self._live.score(step))
        if checkpoint is not None:
            with harmless(f"note where step {step} is saved"):
                self._live.note_save(Path(checkpoint).absolute(), step)
        return self._last[1]

    def tell(self, kind: str, **content: Any) -> None:
        """Leave the companion a message. Only rank 0 has one."""
        if self._companion:
            with harmless("reach its companion process"):
                self._companion.inbox.send(kind, **content)

    def new_scores(self) -> Scores:
        new, self._new = self._new, []
        return new

    def close(self, seconds: float) -> None:
        if self._companion:
            say(f"tinyops: scoring took {self._live.share_of_time}.")
            self._companion.finish(seconds)
            if not (outbox := self._services.outbox).is_on_disk:  # the disk is full, so only this process has them
                outbox.send(self._run_id)

    def _start(self, training: Training) -> None:
        prepared, self._run_id = training.open(self._services)
        if is_sharded(training.model):
            _write_description(training)
        self._scoring = Scoring(self._services, prepared)
        self._scoring.history(self._run_id).take_over(training.start)
        self._companion = _companion(Plan(self._run_id, prepared.bank), training.settings, CUDA_VISIBLE_DEVICES="")
        _announce(self._services, self._run_id, f"in the trainer, from step {training.start}")

    def _keep(self, step: int, metrics: dict[str, float]) -> None:
        self._last = step, metrics
        self._new += [self._last] if metrics else []


class BesideTrainer:
    """Rank 0 makes this. It holds each saved checkpoint for a watcher in the companion process."""

    def __init__(self, training: Training, devices: Devices, trainer_gpus: Sequence[int] | None) -> None:
        settings, services = training.settings, Services(training.settings)
        gpus, prepared, run_id = spare_gpus(devices, settings, trainer_gpus), None, training.run_id
        try:
            prepared, run_id = training.open(services)
            _announce(services, run_id, "saved checkpoints in another process")
        except UnreachableError as error:
            log.warning("%s Checkpoints are held meanwhile.", error)
            with contextlib.suppress(UnreachableError):  # a registered bank cannot be checked now
                prepared = checked(training.choice.open(services))
        if prepared and training.model is not None and training.tokenizer is not None:
            _try_prompts(prepared, training)
        training.folder.mkdir(parents=True, exist_ok=True)
        owner = owner_for(settings.series, run_id)
        self._holding = Holding(training.folder, owner, settings.held_gb, training.choice.as_flags())
        graders = graders_of(prepared.bank.protocols.values() if prepared else None)
        plan = Plan(run_id, Watching(training.folder, owner, training.choice, graders))
        saves_shards = training.model is not None and is_sharded(training.model)
        base_model = _write_description(training) if saves_shards else training.origin
        self._companion = _companion(plan, settings, CUDA_VISIBLE_DEVICES=gpus, TINYOPS_BASE_MODEL=base_model)

    def score(self, checkpoint: str | Path | None, step: int, move: bool) -> dict[str, float]:
        """Hand the checkpoint over. Its metrics come later, through `new_scores`."""
        if checkpoint is None:
            raise InputError("outside the trainer it needs the folder of the saved checkpoint")
        path = Path(checkpoint).absolute()
        self._holding.hand_over(describe_saved(path, step, path.name), move)
        self._companion.revive()
        return {}

    def tell(self, kind: str, **content: Any) -> None:
        self._companion.inbox.send(kind, **content)

    def new_scores(self) -> Scores:
        return [(reply["step"], reply["metrics"]) for reply in self._companion.replies.receive()]

    def close(self, seconds: float) -> None:
        if self._companion.finish(seconds) and (held := self._holding.held()):
            log.warning(
                "tinyops could not score %d checkpoints, which stay in %s. "
                "`tinyops watch --once` on the folder scores them.",
                len(held),
                self._holding.folder,
            )


def _announce(services: Services, run_id: str, what: str) -> None:
    say(f"tinyops: scoring {what}. Scores go to the MLflow run {run_id}: {services.store.where_to_look(run_id)}")


def _tokenizer(training: Training) -> Any:
    if training.tokenizer is not None:
        return training.tokenizer
    name = training.settings.tokenizer or training.origin
    try:
        return AutoTokenizer.from_pretrained(name, trust_remote_code=training.settings.trust_remote_code)
    except (OSError, ValueError) as error:
        raise InputError(f"No tokenizer is known for the model {name!r}. Give it as `tokenizer`.") from error


def _try_prompts(prepared: PreparedBank, training: Training) -> None:
    """Encode a prompt of each scenario, which shows such faults as a missing chat template."""
    one_each = {item.scenario: item.item_id for item in prepared.bank.items}.values()
    encoder_for(training.model, training.tokenizer, training.settings).encode(list(map(prepared.prompt_for, one_each)))


def _write_description(training: Training) -> str:
    """Write what shards lack, the model's configuration and tokenizer, beside the checkpoints. Return the folder."""
    folder, model = str(training.folder / DESCRIPTION), language_model(training.model)
    shutil.rmtree(folder, ignore_errors=True)  # an earlier training's
    ending = GenerationConfig(eos_token_id=model.generation_config.eos_token_id)
    for part in (model.config, ending, _tokenizer(training), *adapter_configs(training.model)[:1]):
        part.save_pretrained(folder)
    return folder


def _companion(plan: Plan, settings: Settings, **variables: str) -> Companion:
    """Start the companion. Its environment carries the settings, since a command line shows secrets to every user."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith(_TRAINERS_VARIABLES)}
    if "LOCAL_RANK" in os.environ:  # a launcher has given each rank its share of the cores, by default one
        environment.pop("OMP_NUM_THREADS", None)
    # A grader in a module of the script's is imported by name.
    variables |= {"TTY_COMPATIBLE": "0", "PYTHONPATH": os.pathsep.join(map(str, sys.path))}
    return Companion(
        plan.as_text(), {"TINYOPS_LOG_LEVEL": "WARNING"} | environment | settings.as_variables() | variables
    )
