"""This module runs a tinyops command on a cluster, through the Ray Jobs API."""

import asyncio
import logging
import os
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from tinyops.errors import ClusterError, first_line
from tinyops.privacy import without_logins

CHATTY_LOGGERS = ("ray.dashboard.modules.job.sdk", "ray.dashboard.modules.dashboard_sdk", "ray._private")


class Job:
    """A job is one command that has been submitted to a cluster."""

    def __init__(
        self, address: str, arguments: Sequence[str], variables: Mapping[str, str], files: Path | None
    ) -> None:
        """Submit `tinyops ARGUMENTS`. The folder `files` is uploaded as the job's own."""
        from ray.job_submission import JobSubmissionClient

        for name in CHATTY_LOGGERS:
            logging.getLogger(name).setLevel(logging.WARNING)
        self.address = without_logins(address)
        os.environ["RAY_API_SERVER_ADDRESS"] = address  # or the client would prefer RAY_ADDRESS
        environment = {"env_vars": dict(variables)} | ({"working_dir": str(files)} if files else {})
        with self._calling("submit the job"):
            self._client = JobSubmissionClient(address)
            entrypoint = shlex.join(["python", "-m", "tinyops", *arguments])
            self.id: str = self._client.submit_job(entrypoint=entrypoint, runtime_env=environment)

    def follow(self, show: Callable[[str], None]) -> int:
        """Show each line of the job's log, and return its exit status."""

        async def read() -> None:
            rest = ""
            async for text in self._client.tail_job_logs(self.id):
                *lines, rest = (rest + text).split("\n")
                for line in lines:
                    show(line)

        with self._calling(f"follow the job {self.id}"):
            asyncio.run(read())
            info = self._client.get_job_info(self.id)
        if info.driver_exit_code is None or info.driver_exit_code < 0:
            raise ClusterError(f"The job {self.id} is {info.status}: {first_line(Exception(info.message))}.")
        return int(info.driver_exit_code)

    @contextmanager
    def _calling(self, action: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # of two HTTP clients, and of Ray itself
            raise ClusterError(
                f"Ray at {self.address} could not {action}: {first_line(error)}. Check the address and RAY_AUTH_TOKEN."
            ) from error
