"""Real MLflow servers and Ray nodes on loopback."""

import contextlib
import os
import secrets
import sys
import tempfile
from pathlib import Path

from tests.processes import end, free_port, start, wait_for_http, wait_until

BIN = Path(sys.executable).parent
TINYOPS = [sys.executable, "-m", "tinyops"]
LOGIN = {"MLFLOW_TRACKING_USERNAME": "admin", "MLFLOW_TRACKING_PASSWORD": secrets.token_hex(12)}


class MlflowServer(contextlib.AbstractContextManager):
    def __init__(self, folder, with_login=False):
        self._folder, self._port, self._with_login = folder, free_port(), with_login
        self.uri = f"http://127.0.0.1:{self._port}"
        folder.mkdir(exist_ok=True)
        self.start()

    def start(self):
        command = [BIN / "mlflow", "server", "--port", self._port, "--workers", 1]
        command += ["--backend-store-uri", f"sqlite:///{self._folder}/server.db"]
        environment = {
            "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
            "MLFLOW_FLASK_SERVER_SECRET_KEY": secrets.token_hex(16),
            "MLFLOW_AUTH_ADMIN_PASSWORD": LOGIN["MLFLOW_TRACKING_PASSWORD"],
        }
        command += ["--app-name", "basic-auth"] * self._with_login
        self.process = start(command, self._folder / "log", environment, cwd=self._folder)

    def wait(self):
        wait_for_http(f"{self.uri}/health", self.process)
        return self

    def __exit__(self, *_):
        end(self.process, patience=0)


class ArtifactStore(contextlib.AbstractContextManager):
    """An S3 server in this process, which keeps its objects through an outage."""

    def __init__(self):
        import boto3

        self._port = free_port()
        url, self.location = f"http://127.0.0.1:{self._port}", f"s3://artifacts-{self._port}"
        self.environment = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test", "AWS_MAX_ATTEMPTS": "1"}
        self.environment |= {"MLFLOW_S3_ENDPOINT_URL": url, "AWS_EC2_METADATA_DISABLED": "true"}
        self.start()
        client = boto3.client("s3", "us-east-1", endpoint_url=url, aws_access_key_id="a", aws_secret_access_key="b")
        client.create_bucket(Bucket=self.location.removeprefix("s3://"))

    def start(self):
        from moto.server import ThreadedMotoServer

        self._server = ThreadedMotoServer("127.0.0.1", self._port, verbose=False)
        self._server.start()

    def stop(self):
        self._server.stop()

    def __exit__(self, *_):
        self.stop()


class RayNodes(contextlib.ExitStack):
    """A cluster whose nodes are 127.0.0.2, .3 and so on."""

    HEAD = "127.0.0.2"

    def __init__(self, environment=None):
        super().__init__()
        # Short, as Ray puts Unix sockets in it.
        self._home = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True)))
        (self._home / "ray_bootstrap_config.yaml").write_text("{}")  # or the head queries cloud metadata addresses
        self.port, self.jobs_port, self.nodes = free_port(), free_port(), []
        self.address, self.jobs_address = f"{self.HEAD}:{self.port}", f"http://127.0.0.1:{self.jobs_port}"
        self.environment = {
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1",
            "RAY_TMPDIR": str(self._home),
            "PATH": f"{BIN}:{os.environ['PATH']}",
        }
        self._nodes_environment = self.environment | {"HOME": str(self._home)} | (environment or {})

    def start_head(self, *options):
        ports = "--port", self.port, "--dashboard-port", self.jobs_port, "--ray-client-server-port", free_port()
        head = self.start("ray", "start", "--block", "--head", *ports, *options)
        wait_for_http(self.jobs_address, head)
        return head

    def join(self, *options):
        return self.start("ray", "start", "--block", "--address", self.address, *options)

    def own_options(self):
        """What keeps the next node apart from the others on this machine."""
        ports = "--dashboard-agent-listen-port", free_port(), "--min-worker-port", 0, "--max-worker-port", 0
        return "--node-ip-address", f"127.0.0.{2 + len(self.nodes)}", "--object-store-memory", 10**8, *ports

    def start(self, *command):
        log = self._home / f"node-{len(self.nodes)}.log"
        node = start([*command, *self.own_options()], log, self._nodes_environment)
        self.nodes.append(node)
        self.callback(end, node)
        wait_until(lambda: "Ray runtime started" in log.read_text(), process=node)
        return node
