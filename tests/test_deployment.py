"""docker/, jobs/ and the example settings. No container is built or run here."""

import os
import re
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

import kubernetes_validate
import pytest
import yaml

from tests.banks import steps
from tests.models import save_tiny
from tests.processes import free_port, running, wait_for_http, wait_until
from tests.servers import RayNodes
from tinyops.settings import load_settings
from tinyops.workflows.services import Services

ROOT = Path(__file__).parents[1]
SERVICES = yaml.safe_load((ROOT / "docker/compose.yaml").read_text())["services"]


def tool(name, path=None):
    return shutil.which(name, path=path) or pytest.skip(f"{name} is not installed")


@pytest.mark.parametrize(("name", "gpus"), [("settings", 1), ("70b", 4)])
def test_the_example_settings_load(name, gpus):
    assert load_settings(ROOT / f"conf/{name}.yaml").gpus_per_worker == gpus


def test_the_compose_file_is_valid_and_publishes_on_loopback_only():
    needed = dict.fromkeys(("RAY_AUTH_TOKEN", "POSTGRES_PASSWORD", "BANK", "CHECKPOINTS"), "/x")
    command = [tool("docker-compose"), "--file", ROOT / "docker/compose.yaml", "config"]
    services = yaml.safe_load(subprocess.check_output(command, env=os.environ | needed))["services"]
    assert [port["host_ip"] for service in services.values() for port in service.get("ports", ())] == ["127.0.0.1"] * 2


def test_the_services_that_read_checkpoints_run_as_their_owner_and_get_the_secrets():
    given = dict.fromkeys(("RAY_AUTH_TOKEN", "POSTGRES_PASSWORD", "BANK", "CHECKPOINTS"), "/x")
    secrets = {"HF_TOKEN": "token", "TINYOPS_WEBHOOK_URL": "https://hooks.example/x"}
    command = [tool("docker-compose"), "--file", ROOT / "docker/compose.yaml", "config"]
    config = subprocess.check_output(command, env=os.environ | given | secrets | {"CHECKPOINT_OWNER": "1234:99"})
    for service in map(yaml.safe_load(config)["services"].get, ("worker", "watcher")):
        assert (service["user"], secrets.items() <= service["environment"].items()) == ("1234:99", True)


def test_the_dockerfile_passes_its_linter():
    linted = subprocess.run(
        [tool("dockerfile-utils"), "lint", ROOT / "docker/Dockerfile"], capture_output=True, text=True
    )
    assert (linted.returncode, linted.stdout) == (0, "")


def test_the_kuberay_manifest_has_valid_pods_and_a_command_that_parses(parses):
    job = yaml.safe_load((ROOT / "jobs/kuberay-watch.yaml").read_text())["spec"]
    for group in (job["rayClusterSpec"]["headGroupSpec"], *job["rayClusterSpec"]["workerGroupSpecs"]):
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod"}} | group["template"]
        kubernetes_validate.validate(pod, "1.33", strict=True)
    assert parses(shlex.join(shlex.split(job["entrypoint"])[1:]))


@pytest.mark.servers
def test_the_compose_services_score_a_checkpoint_as_plain_processes(tiny_bank, tmp_path):
    programs = Path(tool("initdb", os.pathsep.join(map(str, Path("/usr/lib/postgresql").glob("*/bin"))))).parent
    user = {"user": "nobody", "cwd": "/"} if os.geteuid() == 0 else {}  # PostgreSQL refuses to run as root
    save_tiny(tmp_path / "run" / "checkpoint-5")
    database_port, mlflow_port = free_port(), free_port()
    uri = f"http://127.0.0.1:{mlflow_port}"

    with RayNodes({"MLFLOW_TRACKING_URI": uri}) as cluster:
        places = {
            "0.0.0.0": "127.0.0.1",
            "postgres:5432": f"127.0.0.1:{database_port}",
            "head:6379": cluster.address,
            "/data": tmp_path / "artifacts",
            "/checkpoints": tmp_path / "run",
            "$$": "$",
            "5000": mlflow_port,
            "6379": cluster.port,
            "8265": cluster.jobs_port,
        }

        def here(text):
            return re.sub("|".join(map(re.escape, places)), lambda match: str(places[match[0]]), text)

        (data := Path(cluster.enter_context(tempfile.TemporaryDirectory()))).chmod(0o777)
        subprocess.run([programs / "initdb", data / "db", "--username=mlflow"], check=True, capture_output=True, **user)
        postgres = [programs / "postgres", "-D", data / "db", "-p", database_port, "-h", "127.0.0.1", "-k", data]
        database = cluster.enter_context(running(postgres, tmp_path / "postgres.log", **user))
        create = [programs / "createdb", "--host=127.0.0.1", f"--port={database_port}", "--username=mlflow", "mlflow"]
        wait_until(lambda: subprocess.run(create, capture_output=True).returncode == 0, process=database)

        environment = cluster.environment | SERVICES["mlflow"]["environment"]
        server = cluster.enter_context(
            running(here(SERVICES["mlflow"]["command"]).split(), tmp_path / "mlflow.log", environment)
        )
        cluster.start(*here(SERVICES["head"]["command"]).split(), "--ray-client-server-port", free_port())
        cluster.start(*here(SERVICES["worker"]["command"]).split(), "--num-gpus", 1)
        wait_for_http(f"{uri}/health", server)

        services = Services(load_settings(tracking_uri=uri))
        run_id = services.store.new_run("training")
        node, watch = here(SERVICES["watcher"]["command"][-1]).split("&&")
        cluster.start(*node.split(), "--block")
        environment = cluster.environment | {"MLFLOW_TRACKING_URI": uri, "BANK": str(tiny_bank), "RUN_ID": run_id}
        watcher = cluster.enter_context(running(["sh", "-c", watch], tmp_path / "watcher.log", environment))
        assert wait_until(lambda: steps(services, run_id), 300, watcher) == [5]
