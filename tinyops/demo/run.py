"""The demo fine-tunes a small real model, and scores its checkpoints as any training run's would be."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tinyops.checkpoints.locate import open_checkpoint
from tinyops.demo.items import PROTOCOLS, training_items
from tinyops.errors import TinyopsError
from tinyops.progress import log, task
from tinyops.workflows.banks.prepare import BankOptions
from tinyops.workflows.evaluate.checkpoints import evaluate_all
from tinyops.workflows.evaluate.score import Effort
from tinyops.workflows.evaluate.summarise import Evaluation
from tinyops.workflows.services import Services

MODEL = "HuggingFaceTB/SmolLM2-135M"
BANK = "starter"


@dataclass(frozen=True)
class Recipe:
    """One run of fine-tuning."""

    name: str
    learning_rate: float
    saved_steps: tuple[int, ...]


MAIN = Recipe("fine-tuning", 2e-4, (0, 4, 8, 12))
RIVAL = Recipe("slow-fine-tuning", 1e-5, (0, 2))


def train_and_score(
    services: Services, recipe: Recipe, folder: Path, model: str, full: bool = False
) -> list[Evaluation]:
    """Fine-tune the model in a new run, and return the evaluations of its checkpoints."""
    log.info("Starting the run %s.", recipe.name)
    store = services.store
    with store.calling("create the run"):
        run_id = store.client.create_run(store.experiment_id(), run_name=recipe.name).info.run_id
    status = "FAILED"
    try:
        services.pool.warm_up()
        checkpoints = _train(services, recipe, run_id, model, folder / recipe.name)
        log.info("Scoring the checkpoints on the %s bank.", BANK)
        evaluations = []
        for outcome in evaluate_all(services, checkpoints, BankOptions(BANK), run_id, effort=Effort(full=full)):
            if isinstance(outcome, TinyopsError):
                raise outcome
            change = f", {outcome.since_previous}" if outcome.since_previous else ""
            log.info("Step %d: mean score %.1f%s", outcome.step, 100 * outcome.mean.score, change)
            evaluations.append(outcome)
        status = "FINISHED"
    finally:
        store.client.set_terminated(run_id, status)
    return evaluations


def _train(services: Services, recipe: Recipe, run_id: str, model: str, folder: Path) -> Sequence[Path]:
    log.info("Loading %s.", model)
    with task("Loading"):
        from tinyops.demo.training import FineTuning

        tuning = FineTuning(
            open_checkpoint(model, services.settings).folder, training_items(PROTOCOLS, 0), recipe.learning_rate
        )
    checkpoints = {step: folder / f"checkpoint-{step}" for step in recipe.saved_steps}
    if 0 in checkpoints:
        tuning.save(checkpoints[0])
    with task("Fine-tuning", recipe.saved_steps[-1]) as advance:
        for step in range(1, recipe.saved_steps[-1] + 1):
            loss = tuning.step()
            with services.store.calling("log the loss"):
                services.store.client.log_metric(run_id, "loss", loss, step=step)
            if step in checkpoints:
                tuning.save(checkpoints[step])
                log.info("Saved step %d, loss %.2f", step, loss)
            advance(1)
    return list(checkpoints.values())
