"""Checkpoints are compared on Ray workers, and the comparison is logged to MLflow."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from tinyops.answering.asker import Asker, Model
from tinyops.answering.grading import Grading
from tinyops.bank.bank import Bank
from tinyops.bank.identity import BankIdentity
from tinyops.config import validating
from tinyops.errors import CheckpointError, InputError, UnreachableError
from tinyops.procedures.compare.best import Ranking, Stopping, check_count, find_best
from tinyops.procedures.measure.sampling import FreshTrials
from tinyops.progress import log, task
from tinyops.protocols.catalog import ProtocolRefs
from tinyops.readers.tables import Source as Table
from tinyops.records import Origin
from tinyops.settings import load_settings
from tinyops.tasks.choice import Metrics, TaskChoice, Tasks
from tinyops.tracking.answers import store_answers
from tinyops.tracking.store import LONGEST_TAG
from tinyops.workflows.banks.prepare import BankOptions
from tinyops.workflows.banks.resolve import BankLike
from tinyops.workflows.contenders import Contender, find_contenders, open_bank
from tinyops.workflows.evaluate.diagnostics import diagnose, raised_flags
from tinyops.workflows.models import Models, items_at_once
from tinyops.workflows.services import Services
from tinyops.workflows.sources import find_source


@dataclass(frozen=True)
class Comparison(Ranking):
    """A ranking of checkpoints, with where it came from and where it was logged. Mappings are by checkpoint."""

    origins: Mapping[str, Origin]
    answers: Mapping[str, int]
    """How many answers each checkpoint gave, cached ones included."""
    flags: Mapping[str, tuple[str, ...]]
    """The flags that each checkpoint raised, as keys of `tinyops.results.FLAGS`."""
    left_out: tuple[str, ...]
    """The steps of a run whose checkpoints are gone, or repeat an earlier step's weights."""
    bank: BankIdentity
    weighted_by_subscenario: tuple[str, ...]
    run_id: str

    def to_dict(self) -> dict[str, Any]:
        """Return the comparison as JSON, as `comparison.json` holds it."""
        found = {"finding": self.finding, "best": self.best, "tied": list(self.tied)}
        return found | asdict(self) | {"bank": self.bank.to_dict()}


def compare(
    checkpoints: Sequence[str | Path] | str,
    bank: BankLike | None = None,
    *,
    margin: float = 0.01,
    alpha: float = 0.05,
    budget: int | None = None,
    items: Table | None = None,
    protocol: ProtocolRefs = None,
    fewshot: Table | None = None,
    shots: int | None = None,
    chat: bool = False,
    task: Tasks = None,
    metric: Metrics = None,
    exact_prompts: bool = False,
    confirm_run_unsafe_code: bool = False,
    **settings: Any,
) -> Comparison:
    """Find which checkpoint is better, asking them the same items only until that is clear.

    Args:
        checkpoints: Folders, hub names, URLs, `models:/` versions or runs. `runs:/ID` is the run's last scored
            checkpoint, and `runs:/ID@400` that of step 400. A run alone stands for all its checkpoints that are left.
        bank: A bank or its reference. By default it is the runs' own, or else give `items` and `protocol`.
        margin: A difference that is shown to be smaller than this is a tie. One point is 0.01.
        alpha: The most that the chance of a wrong finding may be.
        budget: The most items to draw for a pair of checkpoints, by default the whole bank.
        items: A file or table of items, or the text of a bank that has none.
        protocol: A protocol's name or file, or one for each scenario, in place of the bank's.
        fewshot: Solved examples to draw shots from.
        shots: The number of shots, in place of the protocol's.
        chat: Whether to ask through the checkpoints' chat templates.
        task: lm-eval tasks, as in `tinyops.evaluate`, with `metric`, `exact_prompts` and `confirm_run_unsafe_code`.
        **settings: Any of `tinyops.settings.Settings`, and `config`, a YAML file of them.

    Returns:
        The `finding` in one sentence, and the `best` checkpoint or those `tied`. Each of the `pairs` has the difference
        of the `mean` and of the `scenarios`, and the items `gained` and `lost`.

    Example:
        comparison = tinyops.compare(["out/checkpoint-500", "other/checkpoint-500"], "arc_challenge")
        print(comparison.finding, comparison.pairs[0].lost)
    """
    given = [checkpoints] if isinstance(checkpoints, str | Path) else checkpoints
    tasks = TaskChoice.of(task, metric, exact_prompts, confirm_run_unsafe_code)
    choice = BankOptions(bank, items, protocol, fewshot, shots, chat, task=tasks)
    with Services(load_settings(**settings)) as services:
        services.expect_models(given)
        return compare_checkpoints(services, given, choice, margin=margin, alpha=alpha, budget=budget)


def compare_checkpoints(
    services: Services,
    checkpoints: Sequence[str | Path],
    choice: BankOptions,
    *,
    margin: float = 0.01,
    alpha: float = 0.05,
    budget: int | None = None,
) -> Comparison:
    """Compare the checkpoints as `compare` does, with services that are already running."""
    with validating("The comparison"):
        stopping = Stopping(margin=margin, alpha=alpha, budget=budget)
    contenders = find_contenders(services, checkpoints)
    check_count(len(contenders))
    prepared, store = open_bank(services, choice, contenders), services.store
    bank, grading = prepared.bank, Grading(services.settings)
    store.experiment_id()  # a store that is down should say so before any model runs

    with _loaded(services, bank, contenders, of_one_run=len(checkpoints) == 1) as models, task("Answers") as advance:
        askers = {name: Asker(model, prepared.prompt_for, grading, advance) for name, model in models.items()}
        asks = {
            name: FreshTrials(one.ask, one.prefetch) if bank.sampled_scenarios else one.ask
            for name, one in askers.items()
        }
        at_once = items_at_once(services.settings, models.values(), [bank])
        ranking = find_best(bank, asks, stopping, services.settings.seed, at_once)

    comparison = Comparison(
        **vars(ranking),
        origins={name: model.origin for name, model in models.items()},
        answers={name: len(asker.answers) for name, asker in askers.items()},
        flags={name: raised_flags(*diagnose(asker.answers).values()) for name, asker in askers.items()},
        left_out=tuple(one.name for one in contenders if one.name not in models),
        bank=prepared.identity,
        weighted_by_subscenario=bank.weighted_by_subscenario,
        run_id=store.new_run("comparison", {"tinyops.comparison": ranking.finding[:LONGEST_TAG]}),
    )
    with store.calling("store the comparison"):
        store.client.log_dict(comparison.run_id, comparison.to_dict(), "comparison.json")
    for number, asker in enumerate(askers.values()):
        store_answers(store, comparison.run_id, f"checkpoint-{number}", asker.answers, bank.private)
    return comparison


@contextmanager
def _loaded(
    services: Services, bank: Bank, contenders: Sequence[Contender], of_one_run: bool
) -> Iterator[dict[str, Model]]:
    """Open the checkpoints by name, on as many workers as there is room for. Folders are checked before any starts."""
    sources = _usable(contenders, lambda one: find_source(services, one.ref), of_one_run)
    with Models(services, bank.protocols.values()) as models:

        def opened(contender: Contender) -> Model:
            model = models.open(sources[contender])
            contender.check(model.origin)
            return model

        distinct: dict[str, tuple[str, Model]] = {}
        for one, model in _usable(list(sources), opened, of_one_run).items():
            earlier, _ = distinct.setdefault(model.origin.fingerprint, (one.name, model))
            if earlier != one.name and not of_one_run:
                raise InputError(f"{earlier} and {one.name} hold the same weights. Give different checkpoints.")
        if len(distinct) < 2:
            raise InputError("All of the run's checkpoints hold the same weights. Check that training changes them.")
        yield dict(distinct.values())


def _usable[Found](
    contenders: Sequence[Contender], find: Callable[[Contender], Found], of_one_run: bool
) -> dict[Contender, Found]:
    """Apply `find` to each contender. A checkpoint that is gone is an error, unless it is one of a whole run's."""
    found = {}
    for one in contenders:
        try:
            found[one] = find(one)
        except CheckpointError as error:
            if not one.run_id or isinstance(error, UnreachableError):
                raise
            if not of_one_run:
                cause = f"The checkpoint of {one.name} was deleted or changed: {error}"
                raise CheckpointError(f"{cause} Name another step as runs:/{one.run_id}@STEP.") from error
            log.info("Leaving out %s: %s", one.name, error)
    if len(found) < 2:
        raise CheckpointError(
            f"The run {contenders[0].run_id} has {len(found)} of its checkpoints left, and a comparison needs two. "
            "Name another checkpoint beside it."
        )
    return found
