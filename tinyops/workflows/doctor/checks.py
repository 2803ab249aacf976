"""Each check tries one part of the set-up, and says what it found."""

import platform
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from tinyops.checkpoints.files import is_url
from tinyops.checkpoints.listing import list_saved
from tinyops.checkpoints.locate import Source
from tinyops.cluster.placement import describe_cluster, nodes_without
from tinyops.cluster.worker import Worker
from tinyops.engines.catalog import REFERENCE_ENGINE, engine_traits
from tinyops.errors import CheckpointError, TinyopsError, first_line
from tinyops.workflows.banks.prepare import BankOptions
from tinyops.workflows.doctor.engine_trial import Trial, compared
from tinyops.workflows.services import Services
from tinyops.workflows.sources import find_source

_LIBRARIES = ("tinyops", "torch", "transformers", "ray", "mlflow")


@dataclass(frozen=True)
class Check:
    """The outcome of one check."""

    name: str
    passed: bool
    found: str


def examine(services: Services, bank: str | None, checkpoints: str | None) -> Iterator[Check]:
    """Yield each check as it is done. `checkpoints` is one checkpoint, or a folder that a trainer saves to."""
    yield _check("versions", _versions)
    yield _check("store", lambda: _store(services))
    if bank:
        yield _check("bank", lambda: _bank(services, bank))
    yield (cluster := _check("cluster", lambda: _cluster(services)))
    if not cluster.passed:
        return
    trial, found = Trial(), list[Source]()
    loads_weights = engine_traits(services.settings).loads_weights
    with services.pool.worker() as worker:
        yield (engine := _check("engine", worker.describe_engine))
        if engine.passed and loads_weights:
            yield (answers := _check("answers", lambda: trial.check_tiny_model(worker, 0)))
            if answers.passed:
                yield _check("swap", lambda: _swap(trial, worker))
        if checkpoints:
            yield _check("checkpoints", lambda: _checkpoints(services, worker, checkpoints, found))
        if engine.passed and (found or loads_weights):
            yield _check("speed", lambda: trial.speed(worker, found[0] if found else trial.tiny_model(0)))
    if found and engine.passed and loads_weights and not engine.found.startswith(REFERENCE_ENGINE):
        yield _check("agreement", lambda: _agreement(services, trial, found[0]))


def _check(name: str, look: Callable[[], str]) -> Check:
    try:
        return Check(name, True, look())
    except TinyopsError as error:
        return Check(name, False, str(error))
    except Exception as error:  # such as a bucket's client without keys
        return Check(name, False, first_line(error))


def _store(services: Services) -> str:
    with services.store.calling("list experiments"):
        services.store.client.search_experiments(max_results=1)
    return services.store.name


def _bank(services: Services, ref: str) -> str:
    prepared = BankOptions(ref).open(services)
    return f"{prepared.ref}: {len(prepared.bank.items)} items in {', '.join(prepared.bank.scenarios)}"


def _cluster(services: Services) -> str:
    workers = services.pool.capacity
    return f"{describe_cluster()}; room for {workers} worker{'s' * (workers > 1)}"


def _versions() -> str:
    """Return the releases on this machine. A worker's own engine is in the check of the engine."""
    installed = [f"{name} {version(name)}" for name in _LIBRARIES]
    return ", ".join([*installed, f"Python {platform.python_version()}"])


def _swap(trial: Trial, worker: Worker) -> str:
    # A worker checks its first swap against a cold start, so only the second is one as a watcher makes them.
    trial.check_tiny_model(worker, 1)
    before = worker.seconds["load"]
    finding = trial.check_tiny_model(worker, 2)
    return f"other weights load in {worker.seconds['load'] - before:.1f} s, and {finding}"


def _agreement(services: Services, trial: Trial, source: Source) -> str:
    """Compare vLLM with transformers on the user's checkpoint. They take turns, since one may fill the devices."""
    with services.pool.worker() as worker:
        given, dtype = trial.log_likelihoods(worker, source), worker.open(source).dtype
    services.pool.release_idle(0)
    settings = services.settings.model_copy(update={"engine": REFERENCE_ENGINE})
    with Services(settings) as other, other.pool.worker() as worker:
        return compared(given, trial.log_likelihoods(worker, source), dtype, REFERENCE_ENGINE)


def _checkpoints(services: Services, worker: Worker, ref: str, found: list[Source]) -> str:
    """Check that workers can read the newest checkpoint, and add it to `found`."""
    folder = Path(ref).expanduser().absolute()
    if folder.is_dir() and (blind := nodes_without(folder, services.settings)):
        raise CheckpointError(f"{', '.join(blind)} cannot see {folder}. Mount it there, or use a URL such as s3://.")
    if folder.is_dir() or is_url(ref):
        if saved := list_saved(ref.rstrip("/") if is_url(ref) else str(folder))[0]:
            ref = max(saved, key=lambda one: one.step).place
        elif folder.is_dir() and not any(folder.glob("*config.json")):
            return f"every worker node sees {folder}, which holds no checkpoint yet"
    origin = worker.open(source := find_source(services, ref))
    found.append(source)
    return f"a worker read {origin.checkpoint}"
