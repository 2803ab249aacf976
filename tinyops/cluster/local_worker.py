"""On a machine without GPUs, a command's only worker is a plain child process, which saves the start of Ray."""

import os
import pickle
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle

from tinyops.cluster.logs import WorkerLog
from tinyops.cluster.worker import ENVIRONMENT, CallFailedError, ProcessDiedError, Worker
from tinyops.settings import Settings

_GPU_DRIVERS = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")
"""The device files of NVIDIA's driver, of AMD's, and of any GPU under WSL."""


def needs_ray(settings: Settings) -> bool:
    """Say whether there is a cluster to use, or a GPU to place workers on."""
    ray = sys.modules.get("ray")
    has_gpus = os.getenv("CUDA_VISIBLE_DEVICES") != "" and any(Path(driver).exists() for driver in _GPU_DRIVERS)
    wants_gpus = has_gpus if settings.gpus_per_worker is None else settings.gpus_per_worker
    return bool(settings.ray_address or wants_gpus or (ray and ray.is_initialized()))


class _Child(NamedTuple):
    process: subprocess.Popen[bytes]
    connection: Connection
    log: Path


class LocalWorker(Worker):
    """A worker in a child process, which runs `local_actor.py`."""

    def __init__(self, settings: Settings) -> None:
        threads = settings.cpus_per_worker or int(os.getenv("OMP_NUM_THREADS") or 0)
        super().__init__(settings, 0, threads or _usable_cpus(), {}, Path.cwd())
        self._is_log_quoted = False
        self._is_busy = False

    def _launch(self, *arguments: Any) -> _Child:
        own, childs = Pipe()
        environment = ENVIRONMENT | {"CUDA_VISIBLE_DEVICES": "", "PYTHONPATH": os.pathsep.join(map(str, sys.path))}
        with childs, tempfile.NamedTemporaryFile(prefix="tinyops-worker-", suffix=".log", delete=False) as log:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "tinyops.cluster.local_actor", str(childs.fileno())],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                pass_fds=[childs.fileno()],
                env=os.environ | environment,
                start_new_session=True,
            )
        own.send(arguments)
        self._is_log_quoted = self._is_busy = False
        return _Child(process, own, Path(log.name))

    def _find_log(self) -> WorkerLog:
        return WorkerLog("", socket.gethostname(), self._actor.log)

    def _describe_log(self) -> str:
        self._is_log_quoted = True
        return super()._describe_log()

    def _call(self, method: str, *arguments: Any, seconds: float | None = None) -> Any:
        (value,) = self._stream(method, *arguments)
        return value

    def _stream(self, method: str, *arguments: Any) -> Iterator[Any]:
        child: _Child = self._actor
        request = cloudpickle.dumps((method, arguments))
        try:
            while self._is_busy:  # with a call whose caller stopped listening
                self._is_busy = pickle.loads(child.connection.recv_bytes())[0] == "value"
            child.connection.send_bytes(request)
            self._is_busy = True
            while (reply := pickle.loads(child.connection.recv_bytes()))[0] == "value":
                yield reply[1]
        except (EOFError, OSError) as error:
            raise ProcessDiedError(f"its process ended with status {child.process.wait()}") from error
        self._is_busy = False
        if reply[0] == "error":
            raise CallFailedError(reply[1])

    def _kill(self, actor: _Child) -> None:
        with actor.process, actor.connection, suppress(ProcessLookupError):
            os.killpg(actor.process.pid, signal.SIGKILL)
        if not self._is_log_quoted:
            actor.log.unlink(missing_ok=True)


def _usable_cpus() -> int:
    """Return the CPUs that this process may run on, within a container's quota."""
    count = os.process_cpu_count() or 1
    with suppress(OSError, ValueError):  # there is no quota
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        count = min(count, max(1, quota // period))
    return count


class LocalPool:
    """A pool of one `LocalWorker`."""

    capacity = 1

    def __init__(self, settings: Settings) -> None:
        self._worker = LocalWorker(settings)

    def warm_up(self) -> None:
        """Start the worker in the background, ahead of its first checkpoint."""
        self._worker.start()

    @contextmanager
    def worker(self) -> Iterator[Worker]:
        """Lend the worker."""
        try:
            yield self._worker
        except KeyboardInterrupt:
            self.close()
            raise
        finally:
            self._worker.forget()

    def release_idle(self, seconds: float | None = None) -> None:
        """Keep the worker, which holds no device that another could wait for."""

    def close(self) -> None:
        """End the worker."""
        self._worker.close()
