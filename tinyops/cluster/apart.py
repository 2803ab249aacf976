"""Running work outside this process, on the cluster that it has joined."""

from collections.abc import Callable
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from tinyops.cluster.runtime import is_private
from tinyops.errors import ClusterError, TinyopsError, first_line
from tinyops.privacy import NO_TELEMETRY
from tinyops.settings import Settings


def jobs_address(settings: Settings) -> str | None:
    """That of the Jobs API, if the cluster has one."""
    if is_private() or not settings.ray_address or "://" in settings.ray_address:
        return None
    dashboard = ray._private.worker.global_worker.node.webui_url  # only `ray.init` gives it in public
    return f"http://{dashboard}" if dashboard else None


def run_as_task[Value](work: Callable[..., Value], *arguments: Any) -> Value:
    """It reserves nothing, so workers that fill the cluster cannot keep it waiting."""
    task = ray.remote(num_cpus=0, max_calls=1, max_retries=0, runtime_env={"env_vars": NO_TELEMETRY})(work)
    try:
        return ray.get(task.remote(*arguments))
    except RayError as error:
        cause = error.cause if isinstance(error, RayTaskError) else error
        if isinstance(cause, TinyopsError):
            raise cause from None
        raise ClusterError(f"The Ray task {work.__name__} failed: {first_line(cause)}. Check Ray's logs.") from error
