import logging
import os
import re
import shlex
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from tests.processes import free_port, running, wait_for_http
from tinyops.cli import app
from tinyops.cluster.pool import Pool
from tinyops.settings import load_settings
from tinyops.workflows.services import Services

SHARED = Path(os.environ.get("TINYOPS_SHARED", Path(__file__).parents[2] / "shared")).absolute()
SERVED_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="session")
def shared():
    """The folder of real response matrices, benchmark text and logs."""
    if not (SHARED / "data").is_dir():
        pytest.skip(f"no real data in {SHARED}; set TINYOPS_SHARED")
    return SHARED


@pytest.fixture(scope="session", autouse=True)
def own_environment(tmp_path_factory):
    """Tests never touch the user's store, cluster, cache or outbox."""
    folder = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("MLFLOW_TRACKING", "MLFLOW_EXPERIMENT", "RAY_ADDRESS", "TINYOPS_")):
                patch.delenv(name)
        patch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{folder}/mlflow.db")
        patch.setenv("TINYOPS_CACHE_DIR", str(folder / "cache"))
        patch.setenv("TINYOPS_STATE_DIR", str(folder / "state"))
        patch.setenv("TINYOPS_ENGINE", "transformers")
        patch.setenv("OMP_NUM_THREADS", "1")
        patch.setenv("WANDB_MODE", "offline")
        patch.setenv("WANDB_ERROR_REPORTING", "false")
        yield


@pytest.fixture(scope="session")
def warm_pool(own_environment):
    """Real Ray workers, shared because each takes seconds to start."""
    pool = Pool(load_settings())
    yield pool
    pool.close()


@pytest.fixture
def make_services(warm_pool):
    """Services with the given settings on the shared workers, which keep their own engine settings."""

    def make(**settings):
        services = Services(load_settings(**settings))
        vars(services)["pool"] = warm_pool
        return services

    return make


@pytest.fixture
def services(make_services):
    return make_services()


@pytest.fixture
def run_id():
    """A training run in the tests' SQLite store, still running."""
    store = Services(load_settings()).store
    return store.client.create_run(store.experiment_id("training")).info.run_id


@pytest.fixture(scope="session")
def tiny_bank(tmp_path_factory):
    """The folder of a bank with text, which the tiny models can be asked."""
    from tests.banks import fit_tiny_bank

    fit_tiny_bank().save(folder := tmp_path_factory.mktemp("banks") / "tiny")
    return folder


@pytest.fixture
def cli(request, monkeypatch):
    """Runs a command in this process, on the shared workers. The result has `exit_code`, `stdout` and `stderr`."""
    monkeypatch.setattr(Services, "pool", property(lambda _: request.getfixturevalue("warm_pool")))
    logger = logging.getLogger("tinyops")
    for name in ("handlers", "propagate"):  # which a command takes over
        monkeypatch.setattr(logger, name, getattr(logger, name))
    return lambda *arguments: CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def sentence_data(tmp_path, monkeypatch):
    """Give NLTK an untrained sentence splitter, so that IFEval's checkers download none."""
    (folder := tmp_path / "nltk_data/tokenizers/punkt_tab/english").mkdir(parents=True)
    for name in ("collocations.tab", "sent_starters.txt", "abbrev_types.txt", "ortho_context.tab"):
        (folder / name).touch()
    monkeypatch.setattr("nltk.data.path", [str(tmp_path / "nltk_data")])


class Parsed(Exception):
    """A command has read its options and settings, and is about to work."""


@pytest.fixture
def parses(cli, monkeypatch):
    """Say whether a line's options, settings and example files are all valid, without doing its work."""

    def stop(*_):
        raise Parsed

    def parses(line):
        words = shlex.split(re.split(r" [|>] ", line)[0], comments=True)[1:]
        try:
            cli(*words)
        except Parsed:
            return all(Path(word).exists() for word in words if word.startswith("conf/"))
        return False

    monkeypatch.chdir(Path(__file__).parents[1])
    monkeypatch.setattr(Services, "__enter__", stop)
    monkeypatch.setattr("tinyops.cli.job.run_as_job", stop)
    return parses


@pytest.fixture(scope="session")
def vllm_server(tmp_path_factory):
    """The /v1 address of a real `vllm serve` of SmolLM2-135M-Instruct."""
    from tinyops.engines.vllm_options import CPU_ENVIRONMENT

    port = free_port()
    command = [sys.executable, "-m", "vllm.entrypoints.cli.main", "serve", SERVED_MODEL, "--host", "127.0.0.1"]
    command += ["--port", port, "--dtype", "float32", "--max-model-len", 2048, "--enforce-eager", "--block-size", 32]
    command += ["--distributed-executor-backend", "uni"]
    environment = CPU_ENVIRONMENT | {"VLLM_HOST_IP": "127.0.0.1"}
    with running(command, tmp_path_factory.mktemp("vllm") / "log", environment) as server:
        wait_for_http(f"http://127.0.0.1:{port}/health", server, seconds=800)
        yield f"http://127.0.0.1:{port}/v1"
