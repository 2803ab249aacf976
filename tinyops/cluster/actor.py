"""This module holds what runs in a worker's own process. `worker.py` is the caller's side."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from tinyops.checkpoints.checkpoint import Checkpoint
from tinyops.checkpoints.locate import HOSTED_SCHEME, Source, open_checkpoint, open_served
from tinyops.cluster.logs import WorkerLog
from tinyops.engines.catalog import engine_traits
from tinyops.engines.engine import Change
from tinyops.errors import CheckpointError, TinyopsError, first_line
from tinyops.protocols.prompts import Prompt
from tinyops.records import Answer, Origin
from tinyops.scratch import Scratch
from tinyops.settings import Settings

if TYPE_CHECKING:
    from tinyops.answering.loading import CheckpointAnswerer


class Actor:
    """This Ray actor fetches checkpoints to its node, and answers prompts for them with one engine."""

    def __init__(self, settings: Settings, gpu_share: float, threads: int, scratch: Path, longest_request: int) -> None:
        self._longest_request = longest_request
        self._settings, self._gpu_share, self._threads = settings, gpu_share, threads
        self._scratch = Scratch(scratch)
        self._opened: dict[str, Checkpoint] = {}
        self._downloads = contextlib.ExitStack()

    @cached_property
    def _answerer(self) -> CheckpointAnswerer:
        # Imported here, as the process that starts workers needs none of it.
        import torch

        from tinyops.answering.loading import CheckpointAnswerer

        torch.set_num_threads(self._threads)
        return CheckpointAnswerer(self._settings, self._gpu_share, self._scratch, self._longest_request)

    def placed(self) -> WorkerLog:
        """Return the worker's node and log. A reply shows that Ray has found the process a place."""
        return WorkerLog.of_this_process()

    def longest_request(self) -> int:
        return self._answerer.longest_request

    def describe_engine(self) -> str:
        return self._answerer.describe_engine()

    def open(self, source: Source, callers_folder: Path) -> tuple[Origin, Change, str]:
        """Open a checkpoint, and return its origin, what it takes to run it, and its architecture."""
        if source.name not in self._opened:
            # Checkpoints and adapters' base models may be named by relative paths.
            working_folder = contextlib.chdir(callers_folder) if callers_folder.is_dir() else contextlib.nullcontext()
            with working_folder, contextlib.ExitStack() as folders:
                self._opened[source.name] = self._locate(source, lambda: folders.enter_context(self._scratch.folder()))
                self._downloads.push(folders.pop_all())  # only now, so that a failure leaves nothing behind
        checkpoint = self._opened[source.name]
        return *self._answerer.open(checkpoint), checkpoint.architecture

    def answer(
        self, prompts: Sequence[Prompt], seed: int
    ) -> Iterator[tuple[dict[int, Answer], dict[str, float], dict[str, int]]]:
        """Yield answers by their prompts' places, with the seconds and the engine's work that went into them."""
        for answers in self._answerer.stream(prompts, seed):
            yield answers, self._answerer.take_seconds(), self._answerer.take_work()

    def probe(self) -> float:
        return self._answerer.probe()

    def forget(self) -> None:
        """Drop the opened checkpoints, and delete what was downloaded, gathered or converted for them."""
        self._opened.clear()
        self._downloads.close()

    def _locate(self, source: Source, new_folder: Callable[[], Path]) -> Checkpoint:
        if source.name.startswith(HOSTED_SCHEME):
            raise CheckpointError(f"{source.name} is hosted, so no worker can open it. Try it with `tinyops eval`.")
        try:
            place = Path(source.place) if source.place else None
            if source.fetch:
                place = source.fetch(new_folder())
            elif place and not place.exists():
                raise CheckpointError(
                    f"The worker cannot see {source.place}. Put checkpoints on storage that every node mounts."
                )
            if not engine_traits(self._settings).loads_weights:
                return open_served(source.name, self._settings)
            return open_checkpoint(source.name, self._settings, place, bool(source.fetch), new_folder)
        except TinyopsError:
            raise
        except OSError as error:
            raise CheckpointError(f"Cannot read {source.name}: {first_line(error)}. Check that it exists.") from error
