"""This module joins a Ray cluster, or starts a private one. It alone uses the private parts of Ray's API."""

import logging
import os
import secrets
import site
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import ray
from ray._private import ray_constants

from tinyops.errors import ClusterError, first_line
from tinyops.privacy import set_defaults, without_logins
from tinyops.settings import Settings

_QUIET = {"logging_level": logging.ERROR, "log_to_driver": False}
_RAY_HOME = Path(__file__).with_name("ray_home")
"""It holds the file without which a Ray head queries cloud metadata addresses."""
_lock = threading.Lock()
_started_here = False


def is_private() -> bool:
    """Say whether Ray was started by this process, for itself."""
    return _started_here


def connect(settings: Settings) -> None:
    """Join the configured cluster, or start Ray on loopback. A process that has joined one stays with it."""
    global _started_here
    address = settings.ray_address
    if settings.submits_jobs:
        raise ClusterError(
            f"{without_logins(str(address))} is an address of the Jobs API, which only the command line submits to. "
            "From Python, give the cluster's own address, such as HOST:6379."
        )
    if address and address.startswith("ray://"):
        raise ClusterError(
            "Ray Client cannot stream answers. Join this machine to the cluster with "
            "`ray start --address HOST:6379 --num-cpus 0 --num-gpus 0`, and give HOST:6379."
        )

    with _lock, warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        if ray.is_initialized():
            return
        try:
            if address and address != "local":
                ray.init(address, **_QUIET)
            else:
                _start_private()
                _started_here = True
        except Exception as error:  # a start that times out raises no narrower kind
            place = f"reach Ray at {address}" if address else "start Ray"
            raise ClusterError(f"Cannot {place}: {first_line(error)}. Check it with `tinyops doctor`.") from error


def jobs_address(settings: Settings) -> str | None:
    """Return the address of the Jobs API of the cluster that this process has joined, if it has one."""
    if is_private() or not settings.ray_address or "://" in settings.ray_address:
        return None
    dashboard = ray._private.worker.global_worker.node.webui_url  # only `ray.init` gives it in public
    return f"http://{dashboard}" if dashboard else None


def _start_private() -> None:
    set_defaults({"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)})
    # Otherwise Ray finds its own address by connecting towards a public one. The caller may have imported it already.
    ray_constants.ENABLE_RAY_CLUSTER = False
    workers = {"env_vars": {"HOME": str(Path.home())}}
    # PYTHONUSERBASE keeps what `pip install --user` put in the real home importable.
    with _environment(HOME=str(_RAY_HOME), RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", PYTHONUSERBASE=site.getuserbase()):
        ray.init(
            "local",
            include_dashboard=False,
            _node_ip_address="127.0.0.1",
            object_store_memory=256 << 20,
            runtime_env=workers,
            **_QUIET,
        )


@contextmanager
def _environment(**variables: str) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
