"""The checkpoints that a user names are scored on Ray workers, and their scores are logged to MLflow."""

import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from tinyops.checkpoints.locate import Source
from tinyops.checkpoints.steps import parse_step
from tinyops.errors import InputError, TinyopsError
from tinyops.protocols.catalog import ProtocolRefs
from tinyops.readers.tables import Source as Table
from tinyops.records import Origin
from tinyops.settings import load_settings
from tinyops.tasks.choice import Metrics, TaskChoice, Tasks
from tinyops.workflows.banks.prepare import BankOptions
from tinyops.workflows.banks.resolve import BankLike
from tinyops.workflows.evaluate.score import Effort, Scoring
from tinyops.workflows.evaluate.summarise import Evaluation
from tinyops.workflows.evaluate.transcript import Place
from tinyops.workflows.models import Models
from tinyops.workflows.services import Services
from tinyops.workflows.sources import find_source, step_of


def evaluate(
    checkpoint: str | Path,
    bank: BankLike | None = None,
    run_id: str | None = None,
    step: int | None = None,
    *,
    items: Table | None = None,
    protocol: ProtocolRefs = None,
    fewshot: Table | None = None,
    shots: int | None = None,
    chat: bool = False,
    anchors: int | None = None,
    full: bool = False,
    samples: int = 1,
    width: float | None = None,
    task: Tasks = None,
    metric: Metrics = None,
    exact_prompts: bool = False,
    confirm_run_unsafe_code: bool = False,
    **settings: Any,
) -> Evaluation:
    """Estimate a checkpoint's scores, and log them to MLflow.

    Args:
        checkpoint: A folder, hub name, URL, `runs:/` or `models:/` URI, or `served:/NAME` for a hosted model.
        bank: A bank or its reference. With None, give `items` and `protocol`.
        run_id: The run to log to, such as the training run. By default a new one is made.
        step: By default it is read from `trainer_state.json` or the folder's name.
        items: A file or table of items, or the text of a bank that has none.
        protocol: A protocol's name or file, or one for each scenario, in place of the bank's.
        fewshot: Solved examples to draw shots from.
        shots: The number of shots, in place of the protocol's.
        chat: Whether to ask through the checkpoint's chat template.
        anchors: The number of items to ask per scenario. By default it is the bank's own, or 100.
        full: Whether to ask every item too, for the true scores.
        samples: The number of trials per item, under a protocol that samples.
        width: The width of the interval at which to stop asking or sampling.
        task: lm-eval tasks or groups, by name or file, in place of `items`, or those that the bank was fitted from.
        metric: The task's metric, filter, or `metric,filter`. By default it is the first that can be estimated.
        exact_prompts: Whether each item gets the shots that lm-eval would give it, in place of one fixed set.
        confirm_run_unsafe_code: Whether to allow a task that runs code which the model writes.
        **settings: Any of `tinyops.settings.Settings`, and `config`, a YAML file of them.

    Returns:
        An estimate for each scenario and their `mean`, with `run_id`, `step`, `origin` and `full`.

    Example:
        result = tinyops.evaluate("out/checkpoint-500", "arc_challenge", run_id=run_id)
        print(result.mean.score, result.mean.low, result.mean.high)
    """
    tasks = TaskChoice.of(task, metric, exact_prompts, confirm_run_unsafe_code)
    choice = BankOptions(bank, items, protocol, fewshot, shots, chat, anchors, task=tasks)
    with Services(load_settings(**settings)) as services:
        services.expect_models([checkpoint])
        (outcome,) = evaluate_all(services, [checkpoint], choice, run_id, step, Effort(full, samples, width))
    if isinstance(outcome, TinyopsError):
        raise outcome
    return outcome


def evaluate_all(
    services: Services,
    checkpoints: Sequence[str | Path],
    choice: BankOptions,
    run_id: str | None = None,
    step: int | None = None,
    effort: Effort = Effort(),  # noqa: B008
) -> Iterator[Evaluation | TinyopsError]:
    """Spread the checkpoints over the workers. One that fails gives its error, and the others go on."""
    sources = [find_source(services, ref) for ref in checkpoints]
    places = _Places(services, sources, run_id, step)
    scoring = Scoring(services, choice.open(services, services.run_log(run_id) if run_id else None), effort)
    services.outbox.send_leftovers()

    def score(source: Source) -> Evaluation | TinyopsError:
        try:
            evaluation = scoring.score(source, places)
        except TinyopsError as error:
            return error
        try:
            services.outbox.send(evaluation.run_id)
        except TinyopsError as error:
            fate = f"waits in {services.outbox.folder}, and the next `tinyops eval` or `tinyops watch` logs it"
            return type(error)(
                f"{error} The result for {source.name} {fate if services.outbox.is_on_disk else 'is lost'}."
            )
        return evaluation

    threads = ThreadPoolExecutor(Models(services, scoring.prepared.bank.protocols.values()).capacity(sources))
    try:
        yield from threads.map(score, sources)
    finally:
        threads.shutdown(wait=False, cancel_futures=True)


class _Places:
    """A function that gives each checkpoint its run and step.

    With no run given, checkpoints whose names differ only in their step share a new run.
    """

    def __init__(self, services: Services, sources: Sequence[Source], run_id: str | None, step: int | None) -> None:
        if step is not None and (step < 0 or len(sources) > 1):
            raise InputError("--step takes a number from 0, for one checkpoint. Several bring their own steps.")
        self._store, self._run_id, self._step = services.store, run_id, step
        self._new_runs: dict[str, str] = {}
        self._lock, self._sizes = threading.Lock(), Counter(_run_name(source.name) for source in sources)
        if run_id and step is None:
            steps = Counter(self._known(s.name, step_of(s)) for s in sources if not s.fetch or step_of(s) is not None)
            if twice := [step for step, count in steps.items() if count > 1]:
                raise InputError(f"Two of the checkpoints are at step {twice[0]}. Log them to different runs.")

    def __call__(self, origin: Origin) -> Place:
        step = origin.step if self._step is None else self._step
        if self._run_id:
            return Place(self._run_id, self._known(origin.checkpoint, step))
        name = _run_name(origin.checkpoint)
        with self._lock:
            if name not in self._new_runs:
                self._new_runs[name] = self._store.new_run("/".join(name.split("/")[-2:]))
        return Place(self._new_runs[name], step or 0, is_alone=self._sizes[name] < 2)

    @staticmethod
    def _known(name: str, step: int | None) -> int:
        if step is None:
            raise InputError(f"Neither the name of {name} nor a trainer_state.json tells its step. Give --step.")
        return step


def _run_name(checkpoint: str) -> str:
    return named.pattern if (named := parse_step(checkpoint)) else checkpoint
