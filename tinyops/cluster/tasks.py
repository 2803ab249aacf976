"""This module runs a function outside this process, as a task on the cluster that it has joined."""

from collections.abc import Callable
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from tinyops.errors import ClusterError, TinyopsError, first_line
from tinyops.privacy import NO_TELEMETRY


def run_as_task[Value](work: Callable[..., Value], *arguments: Any) -> Value:
    """Run `work` as a Ray task and return its result. It reserves nothing, so busy workers cannot keep it waiting."""
    task = ray.remote(num_cpus=0, max_calls=1, max_retries=0, runtime_env={"env_vars": NO_TELEMETRY})(work)
    try:
        return ray.get(task.remote(*arguments))
    except RayError as error:
        cause = error.cause if isinstance(error, RayTaskError) else error
        if isinstance(cause, TinyopsError):
            raise cause from None
        raise ClusterError(f"The Ray task {work.__name__} failed: {first_line(cause)}. Check Ray's logs.") from error
