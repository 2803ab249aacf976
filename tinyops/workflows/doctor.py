"""Checking a set-up before a long run depends on it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from tinyops.checkpoints.files import is_url
from tinyops.checkpoints.listing import list_saved
from tinyops.cluster.placement import describe_cluster, nodes_without
from tinyops.errors import CheckpointError, TinyopsError, first_line
from tinyops.workflows.asking import BankChoice
from tinyops.workflows.services import Services
from tinyops.workflows.sources import find_source


@dataclass(frozen=True)
class Check:
    name: str
    passed: bool
    found: str


def examine(services: Services, bank: str | None, checkpoints: str | None) -> Iterator[Check]:
    """`checkpoints` is one checkpoint, or a folder that a trainer saves to."""
    yield _check("store", lambda: _store(services))
    if bank:
        yield _check("bank", lambda: _bank(services, bank))
    yield (cluster := _check("cluster", lambda: _cluster(services)))
    if cluster.passed:
        yield _check("engine", lambda: _engine(services))
        if checkpoints:
            yield _check("checkpoints", lambda: _checkpoints(services, checkpoints))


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
    askable = BankChoice(ref).open(services)
    return f"{askable.ref}: {len(askable.bank.items)} items in {', '.join(askable.bank.scenarios)}"


def _cluster(services: Services) -> str:
    workers = services.pool.capacity
    return f"{describe_cluster()}; room for {workers} worker{'s' * (workers > 1)}"


def _engine(services: Services) -> str:
    with services.pool.worker() as worker:
        return worker.describe_engine()


def _checkpoints(services: Services, ref: str) -> str:
    folder = Path(ref).expanduser().absolute()
    if folder.is_dir() and (blind := nodes_without(folder, services.settings)):
        raise CheckpointError(f"{', '.join(blind)} cannot see {folder}. Mount it there, or use a URL such as s3://.")
    if folder.is_dir() or is_url(ref):
        if saved := list_saved(ref.rstrip("/") if is_url(ref) else str(folder))[0]:
            ref = max(saved, key=lambda one: one.step).place
        elif folder.is_dir() and not any(folder.glob("*config.json")):
            return f"every worker node sees {folder}, which holds no checkpoint yet"
    with services.pool.worker() as worker:
        origin = worker.open(find_source(services, ref))
    return f"a worker read {origin.checkpoint}"
