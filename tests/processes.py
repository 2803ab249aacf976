"""Real servers and commands as child processes, on loopback, ended by their ids."""

import contextlib
import os
import random
import signal
import socket
import subprocess
import time

import requests

# Between Ray's ports for workers and the system's for clients, either of which may be taken while a server starts.
_PORTS = iter(random.Random().sample(range(20000, 32000), 12000))


def free_port():
    for port in _PORTS:
        with contextlib.suppress(OSError), socket.socket() as probe:
            probe.bind(("127.0.0.1", port))
            return port
    raise OSError("no port is free")


def start(command, log, environment=None, **options):
    with log.open("a") as output:
        process = subprocess.Popen(
            list(map(str, command)),
            stdout=output,
            stderr=subprocess.STDOUT,
            env=os.environ | (environment or {}),
            start_new_session=True,
            **options,
        )
    process.log = log
    return process


def end(process, patience=20):
    """Ask the process to end, then kill what is left of its group. No patience is a crash."""
    with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
        if patience:
            process.terminate()
            process.wait(patience)
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


@contextlib.contextmanager
def running(command, log, environment=None, **options):
    process = start(command, log, environment, **options)
    try:
        yield process
    finally:
        end(process)


def wait_until(condition, seconds=120, process=None):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        said = process.log.read_text()[-4000:] if process else ""
        assert time.monotonic() < deadline, f"not within {seconds} s\n{said}"
        assert not process or process.poll() is None or condition(), f"the process ended\n{said}"
        time.sleep(0.1)
    return value


def wait_for_http(url, process, seconds=120):
    def answers():
        with contextlib.suppress(requests.RequestException):
            return requests.get(url, timeout=5).status_code < 500

    wait_until(answers, seconds, process)
