"""This module finds a worker's log, which is a file on the worker's node, and quotes it in errors."""

import os
import re
import socket
from dataclasses import dataclass
from pathlib import Path

from tinyops.privacy import NO_TELEMETRY, without_logins

TAIL_BYTES = 64_000
QUOTED_CHARACTERS = 400
SECONDS_TO_FETCH = 15
_EXCEPTION = re.compile(r"\b[\w.]*(?:Error|Exception): \S.*")
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")


@dataclass(frozen=True)
class WorkerLog:
    """A worker's log is known by its node and its path there."""

    node: str
    """Ray's id of the node, which is empty for a worker without Ray."""
    host: str
    path: Path

    @classmethod
    def of_this_process(cls) -> WorkerLog:
        """Return the file that takes the standard error of this worker, and of the processes that it starts."""
        import ray

        node = str(ray.get_runtime_context().get_node_id())
        return cls(node, socket.gethostname(), Path("/proc/self/fd/2").resolve())

    def describe(self) -> str:
        """Return a sentence that says where the log is, with the last exception in it.

        That is often the only trace of the cause: vLLM's tensor-parallel processes log theirs, and raise another.
        """
        place = f"The worker's log is {self.path} on {self.host}"
        if not (exceptions := _EXCEPTION.findall(_COLOURS.sub("", self._fetch_tail()))):
            return f"{place}."
        return f'{place}, where the last exception is "{without_logins(exceptions[-1].strip())[:QUOTED_CHARACTERS]}".'

    def _fetch_tail(self) -> str:
        if not self.node or self.path.is_file():  # its name holds the worker's id, so it is no other node's
            return _read_tail(self.path)
        import ray
        from ray.exceptions import RayError
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        task = ray.remote(num_cpus=0, max_retries=0, runtime_env={"env_vars": NO_TELEMETRY})(_read_tail)
        there = NodeAffinitySchedulingStrategy(self.node, soft=False)
        try:
            return str(ray.get(task.options(scheduling_strategy=there).remote(self.path), timeout=SECONDS_TO_FETCH))
        except RayError:  # the node may be gone
            return ""


def _read_tail(path: Path) -> str:
    try:
        with path.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - TAIL_BYTES))
            return file.read().decode(errors="replace")
    except OSError:
        return ""
